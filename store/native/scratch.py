"""Working memory that a thread reuses. Fresh memory would cost a page fault for every 4 KB."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import SLACK, Bytes

CACHE_LINE = 64


def aligned(size: int) -> Bytes:
    """Uninitialised bytes that start a cache line, as vectors prefer and as JAX needs."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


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
