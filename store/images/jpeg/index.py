"""Builds the seek index: every so many MCUs, the bit position and the DC predictors."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import SLACK, Bytes, Ints, allocate
from batchwell.store.images.jpeg.header import (
    EOI,
    HEADER,
    channel_of,
    is_complete,
    parse,
    parse_next,
)
from batchwell.store.images.jpeg.huffman import CODES, prepare, unstuff
from batchwell.store.images.jpeg.skip import SKIP_ITEMS, fill_skips, skip_block
from batchwell.store.native.jit import kernel, quick

POINT_WORDS = 5
"""In 16-bit words: the position's low and high halves, and three predictors."""
INDEX_SHARE = 0.04
"""How much a file may grow when stored. More seek points would waste less work on each row."""
ROW_OVERHEAD_BYTES = 64  # What the store adds to a file, apart from its index.
MAX_STRIDE = 1024
MAX_FILE_BYTES = 1 << 29  # Bit positions have 32 bits.
MAX_BLOCK_BITS = 64 * 31
_TABLES = np.dtype([("codes", CODES), ("skips", "u2", SKIP_ITEMS)])


class Indexed(NamedTuple):
    height: int
    width: int
    channels: int
    has_metadata: bool
    """Whether there is a segment that may hold an orientation."""
    index: bytes  # type: ignore[assignment]


def build_index(file: bytes) -> Indexed | None:
    """The index of a JPEG whose scan is sound, or an empty one if it is progressive and whole.

    None if it takes a full decode.
    """
    if len(file) >= MAX_FILE_BYTES:
        return None
    # It is writable, as cells are, so that numba compiles the shared functions only once.
    padded = np.frombuffer(bytearray().join([file, bytes(SLACK)]), np.uint8)
    headers = np.empty(1, HEADER)
    if not _header(padded[: len(file)], headers):
        return None
    header = dict(zip(HEADER.names or (), headers.item(), strict=True))
    about = header["height"], header["width"], header["channels"], bool(header["has_metadata"])
    ends = np.full(-(-header["mcus"] // header["interval"]), -1)
    stream = allocate(len(file) + MAX_BLOCK_BITS // 8)
    if header["progressive"]:
        is_whole = _has_all_scans(padded, len(file), headers, stream, ends)
        return Indexed(*about, b"") if is_whole else None
    index = _blank_index(header["mcus"], len(file))
    if not _walk(padded, len(file), headers, np.empty(1, _TABLES), stream, ends, index):
        return None
    return Indexed(*about, index.tobytes())


def _blank_index(mcus: int, file_bytes: int) -> Any:
    """The least stride that the file can afford, then room for its points."""
    affordable = max(int(file_bytes * INDEX_SHARE - ROW_OVERHEAD_BYTES) // (2 * POINT_WORDS), 0)
    stride = min(-(-mcus // (affordable + 1)), MAX_STRIDE)
    index = np.empty(1 + (mcus - 1) // stride * POINT_WORDS, "<u2")
    index[0] = stride
    return index


@quick
def _header(file: Bytes, headers: Any) -> bool:
    return parse(file, headers[0])


@quick
def _has_all_scans(padded: Bytes, size: int, headers: Any, stream: Bytes, ends: Ints) -> bool:
    """libjpeg makes an image of whatever is inside them, so they need no decoding."""
    header = headers[0]
    while True:
        stream_bytes, end = unstuff(padded, header.scan_at, size, stream, ends)
        if stream_bytes < 0 or padded[end + 1] == EOI:
            return stream_bytes >= 0 and is_complete(header)
        if not parse_next(padded[:size], end, header):
            return False


@kernel
def _walk(
    padded: Bytes, size: int, headers: Any, tables: Any, stream: Bytes, ends: Ints, index: Any
) -> bool:
    """Fills in the index. False unless each interval's codes are valid, and fill it exactly."""
    header, codes, skips = headers[0], tables[0].codes, tables[0].skips
    stream_bytes, end = unstuff(padded, header.scan_at, size, stream, ends)
    if stream_bytes != ends[-1] or stream_bytes < 0 or padded[end + 1] != EOI:
        return False
    prepare(padded, header, codes)
    fill_skips(header, codes, stream_bytes, skips)
    mcus, interval = header.mcus, header.interval
    position, point, next_point = 0, 1, np.int64(index[0])
    for first in range(0, mcus, interval):
        luma = blue = red = 0
        for mcu in range(first, min(first + interval, mcus)):
            if mcu == next_point:
                for word in (position, position >> 16, luma, blue, red):
                    index[point] = word
                    point += 1
                next_point += index[0]
            for block in range(header.blocks):
                channel = channel_of(header, block)
                position, step = skip_block(
                    stream, position, codes, skips, header.dc_of[channel], header.ac_of[channel]
                )
                luma += step * (channel == 0)
                blue += step * (channel == 1)
                red += step * (channel == 2)
                if position > 8 * stream_bytes:
                    return False
        position = (position + 7) & ~7
        if position != 8 * ends[first // interval]:
            return False
    return not codes.invalid
