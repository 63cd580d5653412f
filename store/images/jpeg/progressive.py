"""Decodes the scans of a progressive JPEG, as far down as a window of MCUs needs.

A later scan can be read only by knowing which coefficients the earlier ones made non-zero. So each
block has a mask of those, and only the blocks inside the window have their values too.
"""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.entropy import LANE_SIZE
from batchwell.store.images.jpeg.header import EOI, Window, is_complete, parse_next
from batchwell.store.images.jpeg.huffman import (
    END_OF_BLOCK,
    TABLE_SIZE,
    next_symbol,
    peek,
    prepare_table,
    unstuff,
)
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import count_ones, get, load, lowest_one, rarely, store

_ONES = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint8
).ravel()
"""For each byte, eight places, which begin with those of its ones."""


class Spectra(NamedTuple):
    """Blocks lie MCU by MCU, as in a sequential scan."""

    mcus: Window
    values: Any
    """A block that takes what is not wanted, and then the window's."""
    masks: Any
    """For every block down to the window's bottom, bit k tells if coefficient k is non-zero."""
    zeros: Bytes
    """Where one block's zeros are."""


@helper
def spectra_bytes(height: int, width: int, window: Window) -> int:
    """Enough for any sampling, whichever way up the image is."""
    wanted = 3 * (window.height // 8 + 6) * (window.width // 8 + 6)
    return 128 * (wanted + 2) + 24 * (height // 8 + 2) * (width // 8 + 2)


@helper
def blank_spectra(header: Any, mcus: Window, work: Bytes) -> Spectra:
    masks_at = 128 * (mcus.height * mcus.width * header.blocks + 1)
    end = masks_at + 8 * (mcus.top + mcus.height) * header.columns * header.blocks
    work[:end] = 0
    values, masks = work[:masks_at].view(np.int16), work[masks_at:end].view(np.int64)
    return Spectra(mcus, values, masks, work[end : end + 128])


@routine
def decode_scans(cell: Bytes, file_bytes: int, stream: Bytes, decoder: Any, to: Spectra) -> bool:
    """Goes on from a parsed header to the end of the file. False on anything unusual."""
    header, codes, first_end = decoder.header, decoder.codes, decoder.rows.stop[:1]
    codes.invalid = False
    while True:
        size, end = unstuff(cell, header.scan_at, file_bytes, stream, first_end)
        if size < 0 or first_end[0] != size:  # A restart marker has no place here.
            return False
        if header.first == 0:
            fine = _dc_scan(cell, stream, 8 * size, decoder, to)
        else:
            fine = _ac_scan(cell, stream, 8 * size, decoder, to)
        if codes.invalid or not fine:
            return False
        if cell[end + 1] == EOI:
            return is_complete(header)
        if not parse_next(cell[:file_bytes], end, header):
            return False


@helper
def copy_rows(header: Any, spectra: Spectra, band: Window, rows: Any) -> None:
    """Leaves some rows of the window as `decode_rows` would."""
    size = 64 * header.blocks * band.width
    for lane in range(band.height):
        rows.first_mcu[lane] = (band.top + lane) * header.columns + band.left
        start = 64 + (band.top + lane - spectra.mcus.top) * size
        for at in range(0, size, 64):
            store(rows.coefficients, lane * LANE_SIZE + at, load(spectra.values, start + at, 64))


@helper
def _sampling(header: Any, channel: int) -> tuple[int, int]:
    """A channel's blocks down and across an MCU."""
    return (header.down, header.across) if channel == 0 else (1, 1)


@helper
def _grid(header: Any, channel: int, mcus: Window) -> tuple[int, int]:
    """The rows needed of a scan of one channel, and its columns. It has no blocks of padding."""
    down, across = _sampling(header, channel)
    rows = min(-(-header.height * down // (8 * header.down)), (mcus.top + mcus.height) * down)
    return rows, -(-header.width * across // (8 * header.across))


@helper
def _places(header: Any, mcus: Window, channel: int, y: int, x: int) -> tuple[int, int]:
    """Where a channel's block is among the masks, and among the values."""
    down, across = _sampling(header, channel)
    row, column = y >> down - 1, x >> across - 1
    block = (y & down - 1) * across + (x & across - 1)
    block += channel and header.blocks - 3 + channel
    inside = (row >= mcus.top) & (column >= mcus.left) & (column < mcus.left + mcus.width)
    wanted = ((row - mcus.top) * mcus.width + column - mcus.left) * header.blocks + block
    return (row * header.columns + column) * header.blocks + block, 64 * (wanted + 1) * inside


@helper
def _bits(stream: Bytes, position: int, count: int) -> Any:
    """Up to 63 bits, as a number."""
    word = peek(stream, position) | peek(stream, position + 32) >> np.uint64(32)
    return np.int64(word >> np.uint64(1) >> np.uint64(63 - count))


@routine
def _dc_scan(cell: Bytes, stream: Bytes, bits: int, decoder: Any, to: Spectra) -> bool:
    header, codes, predictors = decoder.header, decoder.codes, decoder.rows.predictors
    rows, columns, alone = to.mcus.top + to.mcus.height, header.columns, header.scanned[1] < 0
    if alone:
        rows, columns = _grid(header, header.scanned[0], to.mcus)
    for channel in header.scanned:
        if channel >= 0 and not header.refines:
            prepare_table(cell, header, codes, header.dc_of[channel])
    position = predictors[:] = 0
    for y in range(rows):
        for x in range(columns):
            for channel in header.scanned:
                if channel < 0:
                    break
                down, across = (1, 1) if alone else _sampling(header, channel)
                for block in range(down * across):
                    place = y * down + (block >> across - 1), x * across + (block & across - 1)
                    at = _places(header, to.mcus, channel, place[0], place[1])[1]
                    if header.refines:
                        used, value = 1, _bits(stream, position, 1)
                    else:
                        table_at = header.dc_of[channel] * TABLE_SIZE
                        used, _, step = next_symbol(codes, table_at, peek(stream, position))
                        value = predictors[channel] = predictors[channel] + step
                    store(to.values, at, get(to.values, at) | value << header.shift)
                    position += used
            if position > bits:
                return False
    return True


@routine
def _ac_scan(cell: Bytes, stream: Bytes, bits: int, decoder: Any, to: Spectra) -> bool:
    header, channel = decoder.header, decoder.header.scanned[0]
    prepare_table(cell, header, decoder.codes, header.ac_of[channel])
    rows, columns = _grid(header, channel, to.mcus)
    position = ended = 0  # How many more blocks have no new coefficients.
    for y in range(rows):
        for x in range(columns):
            block, at = _places(header, to.mcus, channel, y, x)
            if header.refines:
                position, ended = _refine(stream, position, ended, decoder, to, block, at)
            elif not ended:
                position, ended = _begin(stream, position, decoder, to, block, at)
            ended -= ended > 0
            if position > bits:
                return False
    return True


@helper
def _end_of_band(stream: Bytes, position: int, zeros: int) -> tuple[int, int]:
    """The position after the count of blocks that end here, and that count."""
    size = zeros - END_OF_BLOCK
    return position + size, (1 << size) + _bits(stream, position, size)


@helper
def _begin(
    stream: Bytes, position: int, decoder: Any, to: Spectra, block: int, at: int
) -> tuple[int, int]:
    """Reads the highest bits of a band of one block."""
    header, codes = decoder.header, decoder.codes
    k, last, shift, mask, ended = header.first, header.last, header.shift, 0, 0
    table_at = header.ac_of[header.scanned[0]] * TABLE_SIZE
    while k <= last:
        used, zeros, value = next_symbol(codes, table_at, peek(stream, position))
        position, k = position + used, k + zeros
        if k > last:
            codes.invalid |= zeros < END_OF_BLOCK
            position, ended = _end_of_band(stream, position, max(zeros, END_OF_BLOCK))
            break
        store(to.values, at + k, value << shift)
        mask, k = mask | np.int64(np.int16(value << shift) != 0) << k, k + 1
    store(to.masks, block, get(to.masks, block) | mask)
    return position, ended


@helper
def _refine(
    stream: Bytes, position: int, ended: int, decoder: Any, to: Spectra, block: int, at: int
) -> tuple[int, int]:
    """Reads one more bit of a band of one block.

    A run counts only zeros, and each non-zero coefficient that it passes has a bit of its own after
    the symbol. With a list of the zeros, all those bits are taken at once.
    """
    header, codes = decoder.header, decoder.codes
    k, last, shift, mask = header.first, header.last, header.shift, get(to.masks, block)
    band = (2 << last) - (1 << k)
    known, corrections = mask & band, 0
    if not ended:
        table_at = header.ac_of[header.scanned[0]] * TABLE_SIZE
        count, passed = _list_ones(band ^ known, to.zeros), 0
        while k <= last:
            used, zeros, value = next_symbol(codes, table_at, peek(stream, position))
            position, passed = position + used, passed + zeros + 1
            if passed > count or rarely(np.uint16(value + 1) > 2):
                codes.invalid |= zeros < END_OF_BLOCK
                position, ended = _end_of_band(stream, position, max(zeros, END_OF_BLOCK))
                break
            place: Any = np.int64(get(to.zeros, passed - 1))
            size = place - k - zeros
            corrections = corrections << size | _bits(stream, position, size)
            store(to.values, at + place, value << shift)
            position, mask, k = position + size, mask | (value & 1) << place, place + 1
        store(to.masks, block, mask)
    size = count_ones(known & -2 << k - 1)
    corrections = corrections << size | _bits(stream, position, size)
    if at:
        for bit in range(count_ones(known) - 1, -1, -1):
            place, known = at + lowest_one(known), known & known - 1
            value = np.int64(get(to.values, place))
            store(to.values, place, value + (value >> 15 | 1) * ((corrections >> bit & 1) << shift))
    return position + size, ended


@helper
def _list_ones(mask: int, places: Bytes) -> int:
    count = 0
    for low in range(0, 64, 8):
        byte = mask >> low & 0xFF
        store(places, count, load(_ONES, 8 * byte, 8) + low)
        count += count_ones(byte)
    return count
