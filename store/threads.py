"""Small tools for threads, shared by the writer and the loader."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cgroup_limit(name: str) -> list[int]:
    """The numbers in a limit file of this container, or none where it has no such limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def usable_memory() -> int:
    """The bytes of this machine, or of its container."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        [machine, *cgroup_limit("memory.max"), *cgroup_limit("memory/memory.limit_in_bytes")]
    )


def usable_cores() -> int:
    """How many cores this process may keep busy, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if quota := cgroup_limit("cpu.max"):
        return min(cores or 1, math.ceil(quota[0] / quota[1]))
    return cores or 1


def map_in_order(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Like `map`, on all cores. It runs only a little ahead, so memory stays bounded."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:  # Not worth a thread.
        yield from map(function, first)
        return
    threads = usable_cores()
    running: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads, "batchwell-encode")
    try:
        for item in chain(first, items):
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class ProcessLock:
    """A reentrant lock that a forked child finds open, even if a thread of its parent held it."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()
