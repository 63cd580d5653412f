"""Reading remote WebDataset shards from end to end."""

import os
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from batchwell.store.cells import Ints, starts_of
from batchwell.store.sources.tar import REMOTE_WINDOW_BYTES
from batchwell.store.storage import Storage
from batchwell.store.storage.runtime import in_background
from batchwell.store.threads import ProcessLock, usable_cores

WINDOWS_AHEAD = 6

_lock = ProcessLock()


class Stream:
    """Reads remote shards in large windows, ahead of readers that go through them in order."""

    def __init__(self, storage: Storage, names: Sequence[str], sizes: Ints) -> None:
        self._storage, self._names = storage, names
        self._kept = WINDOWS_AHEAD + 2 * usable_cores()
        self._firsts = starts_of(-(-sizes // REMOTE_WINDOW_BYTES))
        # A forked child would wait for ever on the reads that its parent began.
        self._windows: OrderedDict[tuple[int, int], Future[bytes]] = OrderedDict()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_windows": OrderedDict()}

    def read(self, shard: int, offset: int, size: int) -> bytes:
        """Short where the shard ends."""
        pieces = []
        while size:
            index, start = divmod(offset, REMOTE_WINDOW_BYTES)
            piece = self._window(int(self._firsts[shard]) + index)[start : start + size]
            if not piece:
                break
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def _window(self, number: int) -> bytes:
        process = os.getpid()
        with _lock:
            for ahead in range(number, min(number + WINDOWS_AHEAD + 1, self._firsts[-1])):
                if (process, ahead) not in self._windows:
                    self._windows[process, ahead] = in_background(partial(self._fetch, ahead))
                self._windows.move_to_end((process, ahead))
            window = self._windows[process, number]
            while len(self._windows) > self._kept:
                self._windows.popitem(last=False)
        if window.exception():
            with _lock:
                self._windows.clear()  # The next read tries again.
        return window.result()

    def _fetch(self, number: int) -> bytes:
        shard = int(self._firsts.searchsorted(number, "right")) - 1
        offset = int(number - self._firsts[shard]) * REMOTE_WINDOW_BYTES
        return self._storage.require(self._names[shard], offset, REMOTE_WINDOW_BYTES)
