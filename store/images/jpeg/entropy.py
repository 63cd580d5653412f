"""Decodes parts of four MCU rows into coefficients, a symbol of each in turn."""

from typing import Any

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.header import MAX_WIDTH, Window, channel_of
from batchwell.store.images.jpeg.huffman import TABLE_SIZE, next_symbol, peek
from batchwell.store.images.jpeg.index import MAX_STRIDE, POINT_WORDS
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import get, rarely, splat, store

LANES = 4
LANE_SIZE = 64 * (MAX_WIDTH // 8 * 4 + MAX_STRIDE * 6 + 7)
"""Coefficients in the widest row, and in the MCUs between a seek point and the window."""
UNCHECKED_SYMBOLS = 16
"""Symbols between checks of the position. At 31 bits each, they stay inside a buffer's slack."""

ROWS = np.dtype(
    [
        ("coefficients", "i2", LANES * LANE_SIZE),  # In zigzag order.
        ("table_at", "u2", LANE_SIZE),  # Where the Huffman table starts, for each place in a lane.
        # By lane: the MCU that it starts at, its next bit, and the coefficients done and due.
        ("first_mcu", "i8", LANES),
        ("position", "i8", LANES),
        ("filled", "i8", LANES),
        ("stop", "i8", LANES),
        ("predictors", "i8", 8),  # Three, and room to the end of a cache line.
    ]
)


@routine
def lay_out_tables(header: Any, rows: Any, mcus: int) -> None:
    """Notes each coefficient's table beforehand, so that the end of a block needs no branch."""
    for mcu in range(mcus):
        for block in range(header.blocks):
            at, channel = 64 * (mcu * header.blocks + block), channel_of(header, block)
            store(rows.table_at, at, splat(np.uint16(header.ac_of[channel] * TABLE_SIZE), 64))
            store(rows.table_at, at, header.dc_of[channel] * TABLE_SIZE)


@routine
def decode_rows(stream: Bytes, size: int, index: Any, decoder: Any, mcus: Window) -> bool:
    """Decodes a window of MCUs, one row to a lane. False on bad data.

    A lane starts at the seek point before the window, which `first_mcu` notes.
    """
    header, rows = decoder.header, decoder.rows
    mcu_size, interval = 64 * header.blocks, header.interval
    rows.filled[:] = rows.stop[:] = rows.position[:] = 0
    for lane in range(mcus.height):
        start = (mcus.top + lane) * header.columns + mcus.left
        _seek(index, rows, lane, start)
        for at in range(0, (start + mcus.width - rows.first_mcu[lane]) * mcu_size, 64):
            store(rows.coefficients, lane * LANE_SIZE + at, splat(np.int16(0), 64))
    while True:  # Each turn takes every lane to its next restart, or to the end of its row.
        unfinished = False
        for lane in range(mcus.height):
            first = rows.first_mcu[lane]
            end = (mcus.top + lane) * header.columns + mcus.left + mcus.width
            restart = ((first + rows.filled[lane] // mcu_size) // interval + 1) * interval
            rows.stop[lane] = (min(restart, end) - first) * mcu_size
            unfinished |= rows.filled[lane] < rows.stop[lane]
        if not unfinished:
            break
        if not _decode_to_stops(stream, 8 * size, decoder):
            return False
        for lane in range(mcus.height):  # An interval starts on a whole byte.
            rows.position[lane] = (rows.position[lane] + 7) & ~7
    for lane in range(mcus.height):
        _predict(header, index, rows, lane)
    return not decoder.codes.invalid


@helper
def _seek(index: Any, rows: Any, lane: int, mcu: int) -> None:
    """Puts a lane at the last seek point up to `mcu`. Point 0 is all zeros, and is not stored."""
    stride = np.int64(index[0])
    point = mcu // stride
    rows.first_mcu[lane] = point * stride
    if point:
        at = 1 + (point - 1) * POINT_WORDS
        rows.position[lane] = index[at] | index[at + 1] << 16


@routine
def _decode_to_stops(stream: Bytes, bits: int, decoder: Any) -> bool:
    codes, rows = decoder.codes, decoder.rows
    position, filled, stop = rows.position, rows.filled, rows.stop
    a, b = (position[0], filled[0]), (position[1], filled[1])
    c, d = (position[2], filled[2]), (position[3], filled[3])
    while a[1] < stop[0] or b[1] < stop[1] or c[1] < stop[2] or d[1] < stop[3]:
        if max(a[0], b[0], c[0], d[0]) > bits:
            return False
        for _ in range(UNCHECKED_SYMBOLS):
            a = _decode_symbol(stream, codes, rows, 0, a[0], a[1])
            b = _decode_symbol(stream, codes, rows, 1, b[0], b[1])
            c = _decode_symbol(stream, codes, rows, 2, c[0], c[1])
            d = _decode_symbol(stream, codes, rows, 3, d[0], d[1])
    for lane, state in enumerate((a, b, c, d)):
        position[lane], filled[lane] = state
    return True


@helper
def _decode_symbol(
    stream: Bytes, codes: Any, rows: Any, lane: int, position: int, at: int
) -> tuple[int, int]:
    if rarely(at >= rows.stop[lane]):
        return position, at
    table_at: Any = np.int64(get(rows.table_at, at))
    used, zeros, value = next_symbol(codes, table_at, peek(stream, position))
    at = min(at + zeros, at | 63)  # As in libjpeg, a run that is too long ends with its block.
    store(rows.coefficients, lane * LANE_SIZE + at, value)
    return position + used, at + 1


@helper
def _predict(header: Any, index: Any, rows: Any, lane: int) -> None:
    """Turns a lane's DC differences into values."""
    mcu, mcu_size, predictors = rows.first_mcu[lane], 64 * header.blocks, rows.predictors
    for channel in range(3):
        predictors[channel] = index[mcu // index[0] * POINT_WORDS - 2 + channel] if mcu else 0
    until_restart = -mcu % header.interval
    for start in range(lane * LANE_SIZE, lane * LANE_SIZE + rows.filled[lane], mcu_size):
        if until_restart == 0:
            predictors[:], until_restart = 0, header.interval
        until_restart -= 1
        for block in range(header.blocks):
            channel = channel_of(header, block)
            predictors[channel] += get(rows.coefficients, start + 64 * block)
            store(rows.coefficients, start + 64 * block, predictors[channel])
