"""Large buffers, reused once nothing refers to them. New ones cost a page fault every 4 KB."""

import ctypes
import math
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import SLACK, Bytes, allocate
from batchwell.store.native.scratch import aligned
from batchwell.store.threads import usable_cores

POOLED_BYTES = range(1 << 18, 17 << 20)
"""Up to a chunk of the usual size."""

destination = ContextVar[Callable[[int], Bytes | None] | None]("destination", default=None)
"""Gives memory for stored files, where the caller would otherwise copy them once they are read."""


def keep_freed_pages(size: int) -> None:
    """Freeing one buffer of this size tells glibc to keep as much, and not fault it in again."""
    np.empty(min(size, 16 << 20), np.uint8)


def return_freed_pages() -> None:
    """glibc keeps what a thread freed in that thread's arena, where new threads seldom find it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _Lease:
    """Every array, view or tensor of a buffer keeps its lease alive. The last one returns it."""

    def __init__(self, buffer: Bytes, free: deque[Bytes]) -> None:
        self.__array_interface__ = buffer.__array_interface__
        self._buffer, self._free = buffer, free

    def __del__(self) -> None:
        self._free.append(self._buffer)


class BufferPool:
    """Never waits: if callers keep their arrays, new buffers are made. Safe across threads."""

    def __init__(self, spare: int, allocate: Callable[[int], Bytes]) -> None:
        """It keeps at most `spare` unused buffers under each name."""
        self._spare, self._allocate = spare, allocate
        self._free: dict[str, deque[Bytes]] = {}

    def take(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised array."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        free = self._free.setdefault(name, deque(maxlen=self._spare))
        try:
            buffer = free.pop()
        except IndexError:
            buffer = None
        if buffer is None or len(buffer) < size:
            buffer = self._allocate(max(size, 1))
        return np.asarray(_Lease(buffer, free))[:size].view(dtype).reshape(shape)


_reads = BufferPool(usable_cores(), aligned)


def read_buffer(size: int) -> Bytes:
    """Like `allocate`. malloc would map a large one afresh, or else keep it for each thread."""
    if size not in POOLED_BYTES:
        return allocate(size)
    # Every buffer has the largest size, and takes memory only as far as it has been used.
    return _reads.take("read", (POOLED_BYTES.stop + SLACK,), np.uint8)[: size + SLACK]
