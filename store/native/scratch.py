"""Working memory that a thread reuses. Fresh memory would cost a page fault for every 4 KB."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import SLACK, Bytes

CACHE_LINE = 64
MAPPED_BYTES = 1 << 20
"""A larger buffer has its own mapping. From malloc, it would stay with the process once freed."""


def aligned(size: int) -> Bytes:
    """Uninitialised bytes that start a cache line, as vectors prefer and as JAX needs."""
    if size < MAPPED_BYTES:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        return memory[-memory.ctypes.data % CACHE_LINE :][:size]
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"There is no room for {size:,} more bytes.") from error
    with suppress(AttributeError, OSError):  # Only Linux has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class Scratch:
    """Named buffers that only grow. Each is valid until its name is asked for again."""

    def __init__(self) -> None:
        self._buffers: dict[object, NDArray[Any]] = {}

    def take(self, name: object, items: int, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """`items` uninitialised items, and the slack that vectors need.

        It gives no more than that, so that `NUMBA_BOUNDSCHECK=1` catches a size that is too small.
        """
        item_bytes = np.dtype(dtype).itemsize
        count = items + -(-SLACK // item_bytes)
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < count:
            buffer = self._buffers[name] = aligned((count + items // 4) * item_bytes).view(dtype)
        return buffer[:count]
