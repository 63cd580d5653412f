"""Makes `fork` wait for the native calls that it must not cut through.

hnswlib takes a mutex in every query, which a child would find held for ever. OpenBLAS ends its
threads before a fork, even under a product that is waiting for them.
"""

import os
import threading
from weakref import WeakSet

_joining = threading.Lock()
_locks: WeakSet[threading.Lock] = WeakSet()
_held: list[threading.Lock] = []


class _Thread(threading.local):
    def __init__(self) -> None:
        self.no_fork = threading.Lock()
        """Each thread has its own, so they never wait for each other."""
        with _joining:
            _locks.add(self.no_fork)


this_thread = _Thread()


def _hold_all() -> None:
    _joining.acquire()
    for lock in _locks:
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _joining.release()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
