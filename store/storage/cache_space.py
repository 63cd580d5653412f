"""Holds a cache folder to its size, among all the processes that use it."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from batchwell.store.errors import OptionError
from batchwell.store.storage.local import full_path

MARK_BYTES = 8 << 10
"""What one byte of the tally stands for."""
EVICTED_SHARE = 0.1
"""This much of the cap is freed at once, so that the files are seldom counted."""
STALE_S = 24 * 3600
_CLOCK_TICK_S = 0.01
"""Files are stamped by a clock that lags this much."""


class CacheSpace:
    """One location's folder in the cache.

    The file `used` is a tally for all locations. Appending to it is atomic, so writers need not
    take turns. It may run ahead of the truth, as after a kill, until the files are next counted.

    When the cache is full, other locations' files go, longest unused first. This location's stay
    while it goes on reading them: a shuffled epoch that evicted its own would get few hits.
    """

    def __init__(self, parent: Path, cap_bytes: int, name: str) -> None:
        # Nothing else is in the root, so eviction cannot touch the user's own files.
        self._root = full_path(parent) / f"batchwell-{os.getuid()}"
        self.folder, self._cap_bytes = self._root / name, cap_bytes
        self._opened, self._read_bytes, self._next_count = time.time(), 0, 0.0
        try:
            self._make_folder()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OptionError(f"Cannot keep a cache in {parent}: {error.strerror}.") from error

    def note_read(self, size: int) -> None:
        self._read_bytes += size

    @contextmanager
    def reserved(self, size: int) -> Iterator[bool]:
        """Whether the block may write `size` more bytes."""
        if not self.folder.is_dir():  # It may be deleted at any time.
            self._make_folder()
        marks, cap = -(-size // MARK_BYTES), self._cap_bytes // MARK_BYTES
        with (self._root / "used").open("ab", buffering=0) as tally:
            try:
                has_room = 0 < tally.tell() <= cap - marks
                # Writers share the lock, so a count never misses bytes that are on their way.
                due = not has_room and time.time() >= self._next_count
                if due and _locked(tally, fcntl.LOCK_EX):
                    tally.truncate(self._evict(size) // MARK_BYTES + 1)
                    has_room = tally.seek(0, os.SEEK_END) <= cap - marks
                yield (
                    has_room
                    and _locked(tally, fcntl.LOCK_SH)
                    and tally.write(bytes(marks)) == marks
                    and tally.tell() <= cap
                )
            finally:
                fcntl.flock(tally, fcntl.LOCK_UN)  # A child forked meanwhile would keep it locked.

    def _make_folder(self) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        status = self._root.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise OptionError(f"The cache {self._root} is not yours alone. Use another folder.")
        self.folder.mkdir(0o700, exist_ok=True)

    def _evict(self, wanted: int) -> int:
        """Makes room where it may, and gives the bytes that are left in use."""
        began, cpu_began, files = time.time(), time.thread_time(), []
        for path in self._root.glob("*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((path.parent == self.folder, status.st_mtime, status.st_blocks, path))
        used = sum(blocks for _, _, blocks, _ in files) * 512
        # What a cacheful of reads has not touched is likely of another version or view.
        unused_since = self._opened if self._read_bytes > self._cap_bytes else began - STALE_S
        unused_since = max(unused_since - _CLOCK_TICK_S, began - STALE_S)
        over_cap = used > self._cap_bytes  # The cap was lowered.
        if used + wanted + 2 * MARK_BYTES > self._cap_bytes:
            for own, used_at, blocks, path in sorted(files):
                if used + wanted <= self._cap_bytes * (1 - EVICTED_SHARE):
                    break
                if over_cap or not own or used_at < unused_since:
                    path.unlink(missing_ok=True)
                    used -= blocks * 512
        if used + wanted > self._cap_bytes * (1 - EVICTED_SHARE):
            # It stays full, so counting again may take only a fiftieth of the time.
            self._next_count = time.time() + 50 * (time.thread_time() - cpu_began)
        return used


def _locked(file: FileIO, kind: int) -> bool:
    """Takes the lock, unless a process that is stopped or slow keeps it."""
    for _ in range(500):
        with suppress(BlockingIOError):
            fcntl.flock(file, kind | fcntl.LOCK_NB)
            return True
        time.sleep(0.002)
    return False
