"""Blocks: the unit that is checksummed, compressed and read."""

import threading

import xxhash
import zstandard

WORTH = 7 / 8
MAX_RATIO = 1 << 15
"""No zstandard frame expands more: its largest block, of 128 KiB, takes at least 4 bytes."""
_GIL_KEPT_BYTES = 1 << 16
_GIL_WORTH_BYTES = 1 << 20


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def checksum(data: bytes | memoryview) -> int:
    """The 64-bit XXH3 of `data`."""
    if not _GIL_KEPT_BYTES < len(data) < _GIL_WORTH_BYTES:
        return xxhash.xxh3_64_intdigest(data)
    # xxhash releases the GIL above 64 KB. For a photograph that saves 2 us and can cost 5 ms.
    state = xxhash.xxh3_64()
    for at in range(0, len(data), _GIL_KEPT_BYTES):
        state.update(data[at : at + _GIL_KEPT_BYTES])
    return state.intdigest()


def compress(data: bytes | memoryview, worth: float = WORTH) -> bytes:
    """A zstandard frame if under `worth` times the size, or else `data`. The size tells which."""
    frame = _codecs.compressor.compress(data)
    # A copy, since blocks wait for their pack to fill, and a frame has room for its worst case.
    return memoryview(frame if len(frame) < worth * len(data) else data).tobytes()


def decompress(frame: bytes | memoryview, size: int | None = None) -> bytes | None:
    """What the frame holds, or None if it is malformed or does not state `size`."""
    try:
        stated = zstandard.frame_content_size(frame)  # It is allocated before anything is read.
        if size in (None, stated) and 0 <= stated <= MAX_RATIO * len(frame):
            return _codecs.decompressor.decompress(frame)
    except zstandard.ZstdError:
        pass
    return None


def expand(stored: bytes | memoryview, expected: int, size: int) -> bytes | memoryview | None:
    """The `size` bytes that `stored` stands for, or None if it is damaged."""
    if checksum(stored) != expected:
        return None
    return stored if len(stored) == size else decompress(stored, size)
