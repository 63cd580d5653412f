"""Turns a scan's bits into symbols."""

from typing import Any

import numpy as np

from batchwell.store.cells import Bytes, Ints
from batchwell.store.images.jpeg.header import AC, EOI, RST0
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import count_before, get, get_bits, load, splat, store

LOOKUP_BITS = 11
END_OF_BLOCK = 63
"""A run that reaches the last coefficient from anywhere."""

CODES = np.dtype(
    [
        # By table and next bits: value << 16 | zeros before it << 8 | bits used. 0 if not known.
        ("lookup", "i4", 8 << LOOKUP_BITS),
        # By table and code length: the first 16-bit pattern of the longer codes,
        ("limits", "u2", 8 * 16),
        # and what to add to a code to find its symbol.
        ("offsets", "i4", 8 * 16),
        ("symbols", "u1", 8 * 256),
        ("invalid", "i8", ()),  # Whether a pattern turned up that is no code.
        ("_", "u1", 56),
    ]
)


@routine
def prepare(file: Bytes, header: Any, codes: Any) -> None:
    """Loads the file's tables. Most photographs bring their own, so this has to be cheap."""
    codes.invalid = False
    for table in range(8):
        at = header.huffman_at[table]
        if at == 0:
            continue
        for entry in range(table << LOOKUP_BITS, table + 1 << LOOKUP_BITS, 16):
            store(codes.lookup, entry, splat(np.int32(0), 16))
        code = symbols = 0
        for length in range(16):
            codes.offsets[16 * table + length] = 256 * table + symbols - code
            code, symbols = code + file[at + 1 + length], symbols + file[at + 1 + length]
            codes.limits[16 * table + length] = code << 15 - length
            code <<= 1
        for symbol in range(symbols):
            codes.symbols[256 * table + symbol] = file[at + 17 + symbol]


@helper
def peek(stream: Bytes, position: int) -> Any:
    """At least 57 bits from bit `position` on, at the top of a word."""
    return get_bits(stream, position >> 3) << np.uint64(position & 7)


@helper
def look_up(codes: Any, table: int, bits: Any) -> int:
    """The entry for the symbol at the top of `bits`, or 0 if it takes `work_out`."""
    return int(
        get(codes.lookup, (table << LOOKUP_BITS) + np.int64(bits >> np.uint64(64 - LOOKUP_BITS)))
    )


@helper
def work_out(codes: Any, table: int, bits: Any) -> int:
    """The entry for the symbol at the top of `bits`. Short ones are kept for `look_up`."""
    word = np.int64(bits >> np.uint64(32))
    if word >> 16 >= get(codes.limits, 16 * table + 15):
        codes.invalid = True
        return END_OF_BLOCK << 8 | 1
    length = count_before(load(codes.limits, 16 * table, 16), (word >> 16) + 1) + 1
    symbol = get(codes.symbols, get(codes.offsets, 16 * table + length - 1) + (word >> 32 - length))
    zeros, size = np.int64(symbol) >> 4, np.int64(symbol) & 15
    if table >= AC and size == 0 and zeros != 15:
        zeros = END_OF_BLOCK
    used, ones = length + size, (1 << size) - 1
    value = word >> 32 - used & ones
    entry = (value if 2 * value > ones else value - ones) << 16 | zeros << 8 | used
    if used <= LOOKUP_BITS:
        store(codes.lookup, (table << LOOKUP_BITS) + (word >> 32 - LOOKUP_BITS), entry)
    return int(entry)


@routine
def unstuff(padded: Bytes, at: int, end: int, stream: Bytes, restarts: Ints) -> int:
    """Copies the scan at `padded[at:end]` without its stuffed zeros and restart markers.

    Returns its size, or -1 unless it ends with the image. `restarts` gets the byte at which each
    interval ends, as far as it has room. Both buffers need slack.
    """
    size = intervals = 0
    while at + 1 < end:
        piece = load(padded, at, 64)
        store(stream, size, piece)
        plain = count_before(piece, 0xFF)
        if plain == 64:
            at, size = at + 64, size + 64
            continue
        at, size = at + plain + 2, size + plain
        marker = get(padded, at - 1)
        if marker == 0:
            size += 1
            continue
        if intervals < len(restarts):
            restarts[intervals] = size
        if marker != RST0 + intervals % 8:
            return size if marker == EOI and at <= end else -1
        intervals += 1
    return -1
