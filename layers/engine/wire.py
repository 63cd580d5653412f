"""Messages between a producer and its worker process. They need a socket, and no shared memory."""

import pickle
import socket
import struct
from itertools import accumulate
from typing import Any

import numpy as np

from batchwell.store.native.scratch import CACHE_LINE, aligned
from batchwell.store.pool import BufferPool

LARGE_BYTES = 64 << 10
"""An array of this size goes straight from its own memory, and is not copied into the pickle."""

_COUNT = struct.Struct("Q")


class Wire:
    """One end, for one thread. Once the other is gone, calls raise `EOFError` or `OSError`."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        self._socket, self._pool = end, BufferPool(4, aligned)

    def send(self, message: object) -> None:
        large: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= LARGE_BYTES:
                large.append(raw)
            return raw.nbytes < LARGE_BYTES

        body = pickle.dumps(message, 5, buffer_callback=is_small)
        sizes = [len(body), *(raw.nbytes for raw in large)]
        head = struct.pack(f"{len(sizes) + 1}Q", len(sizes), *sizes)
        for piece in (memoryview(head), memoryview(body), *large):
            self._socket.sendall(piece, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> Any:
        """The next message. Its large arrays lie in a buffer that is reused once they are gone."""
        (count,) = _COUNT.unpack(self._filled(bytearray(_COUNT.size)))
        sizes = struct.unpack(f"{count}Q", self._filled(bytearray(count * _COUNT.size)))
        starts = [0, *accumulate(size + -size % CACHE_LINE for size in sizes)]
        memory = self._pool.take("message", (starts[-1],), np.uint8).data
        body, *large = (self._filled(memory[at:][:n]) for at, n in zip(starts, sizes, strict=False))
        return pickle.loads(body, buffers=large)

    def _filled(self, buffer: bytearray | memoryview) -> memoryview:
        rest = whole = memoryview(buffer)
        while rest:
            if not (count := self._socket.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return whole
