"""Builds the seek index: every so many MCUs, the bit position and the DC predictors."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import SLACK, Bytes, Ints, allocate
from batchwell.store.images.jpeg.header import HEADER, channel_of, parse
from batchwell.store.images.jpeg.huffman import (
    CODES,
    TABLE_SIZE,
    next_symbol,
    peek,
    prepare,
    unstuff,
)
from batchwell.store.native.jit import helper, kernel, quick
from batchwell.store.native.simd import rarely

POINT_WORDS = 5
"""In 16-bit words: the position's low and high halves, and three predictors."""
INDEX_SHARE = 0.04
ROW_OVERHEAD_BYTES = 64
MAX_STRIDE = 1024
MAX_FILE_BYTES = 1 << 29  # Bit positions have 32 bits.
BLOCK_BITS = 64 * 31


class Indexed(NamedTuple):
    height: int
    width: int
    channels: int
    has_metadata: bool
    """Whether there is a segment that may hold an orientation."""
    index: bytes  # type: ignore[assignment]


def build_index(file: bytes) -> Indexed | None:
    """The index of a JPEG whose whole scan is sound. None if it takes a full decode."""
    padded, headers = np.frombuffer(file + bytes(SLACK), np.uint8), np.empty(1, HEADER)
    if len(file) >= MAX_FILE_BYTES or not _header(padded[: len(file)], headers):
        return None
    height, width, channels, _, has_metadata, restart_mcus, _, _, columns, rows, *_ = headers[
        0
    ].item()
    mcus = rows * columns
    affordable = max(int(len(file) * INDEX_SHARE - ROW_OVERHEAD_BYTES) // (2 * POINT_WORDS), 0)
    stride = min(-(-mcus // (affordable + 1)), MAX_STRIDE)
    index = np.empty(1 + (mcus - 1) // stride * POINT_WORDS, "<u2")
    index[0] = stride
    ends = np.full(-(-mcus // (restart_mcus or mcus)), -1)
    stream = allocate(len(file) + BLOCK_BITS // 8)
    if not _walk(padded, len(file), headers, np.empty(1, CODES), stream, ends, index):
        return None
    return Indexed(height, width, channels, has_metadata, index.tobytes())


@quick
def _header(file: Bytes, headers: Any) -> bool:
    return parse(file, headers[0])


@kernel
def _walk(
    padded: Bytes, size: int, headers: Any, tables: Any, stream: Bytes, ends: Ints, index: Any
) -> bool:
    header, codes = headers[0], tables[0]
    stream_bytes = unstuff(padded, header.scan_at, size, stream, ends)
    if stream_bytes != ends[-1] or stream_bytes < 0:
        return False
    prepare(padded, header, codes)
    mcus, interval = (
        header.rows * header.columns,
        header.restart_mcus or header.rows * header.columns,
    )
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
                position, step = _skip_block(
                    stream, position, codes, header.dc_of[channel], header.ac_of[channel]
                )
                luma += step * (channel == 0)
                blue += step * (channel == 1)
                red += step * (channel == 2)
                if position > 8 * stream_bytes:
                    return False
        position = position + 7 & ~7
        if position != 8 * ends[first // interval]:
            return False
    return not codes.invalid


@helper
def _skip_block(stream: Bytes, position: int, codes: Any, dc: int, ac: int) -> tuple[int, int]:
    """The position after a block, and how its DC differs from the last one."""
    used, _, step = next_symbol(codes, dc * TABLE_SIZE, peek(stream, position))
    position, filled = position + used, 1
    while filled < 64:
        bits, start = peek(stream, position), position
        for _ in range(5):
            used, zeros, _ = next_symbol(codes, ac * TABLE_SIZE, bits)
            position, filled, bits = (
                position + used,
                filled + zeros + 1,
                bits << np.uint64(used & 63),
            )
            if filled >= 64 or rarely(position - start > 57 - 17):
                break
    return position, step
