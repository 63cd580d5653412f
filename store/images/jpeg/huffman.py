"""Turns a scan's bits into symbols."""

from typing import Any

import numpy as np

from batchwell.store.cells import Bytes, Ints
from batchwell.store.images.jpeg.header import AC, RST0
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import count_before, get, get_bits, load, rarely, splat, store

LOOKUP_BITS = 11
"""Over 99% of a photograph's codes fit in this, together with the sign of their value."""
TABLE_SIZE = (1 << LOOKUP_BITS) + 16  # With room for the overshoot of a vector.
END_OF_BLOCK = 63
"""A run of zeros that reaches the last coefficient from anywhere. A longer one ends more blocks."""

CODES = np.dtype(
    [
        ("entries", "i4", 8 * TABLE_SIZE),  # By table and next bits. 0 for a longer code.
        # By table and code length: the first 16-bit pattern of the longer codes,
        ("limits", "u2", 8 * 16),
        # and what to add to a code to find its symbol.
        ("offsets", "i4", 8 * 16),
        ("symbols", "u1", 8 * 256),
        ("invalid", "i8"),  # Whether a pattern turned up that is no code.
    ]
)


@helper
def prepare(file: Bytes, header: Any, codes: Any) -> None:
    """Loads all the file's tables."""
    for table in range(8):
        if header.huffman_at[table]:
            prepare_table(file, header, codes, table)


@routine
def prepare_table(file: Bytes, header: Any, codes: Any, table: int) -> None:
    """Most photographs bring their own tables, so this has to be cheap."""
    at, code, symbols = header.huffman_at[table], 0, 0
    for length in range(16):
        codes.offsets[16 * table + length] = 256 * table + symbols - code
        code, symbols = code + file[at + 1 + length], symbols + file[at + 1 + length]
        codes.limits[16 * table + length] = code << 15 - length
        code <<= 1
    for symbol in range(symbols):
        codes.symbols[256 * table + symbol] = file[at + 17 + symbol]
    pattern = 0
    while pattern < 1 << LOOKUP_BITS:
        entry, deciding = _work_out(codes, table, np.uint64(pattern << 64 - LOOKUP_BITS))
        end = pattern + (1 << LOOKUP_BITS - deciding if deciding <= LOOKUP_BITS else 1)
        for start in range(table * TABLE_SIZE + pattern, table * TABLE_SIZE + end, 16):
            store(codes.entries, start, splat(np.int32(entry * (deciding <= LOOKUP_BITS)), 16))
        pattern = end
    codes.invalid = False


@helper
def peek(stream: Bytes, position: Any) -> Any:
    """At least 57 bits from bit `position` on, at the top of a word."""
    return get_bits(stream, position >> 3) << np.uint64(position & 7)


@helper
def fields(entry: Any) -> tuple[Any, Any]:
    """The bits that an entry's symbol uses, and its zeros."""
    return -np.int64(np.int8(entry)), entry >> 8 & 0xFF


@helper
def next_symbol(codes: Any, table_at: int, bits: Any) -> tuple[Any, Any, Any]:
    """For the symbol at the top of `bits`: how many it uses, its zeros, and its value's 16 bits."""
    pattern = np.int64(bits >> np.uint64(64 - LOOKUP_BITS))
    entry = np.int64(get(codes.entries, table_at + pattern))
    if rarely(entry == 0):
        entry = _work_out(codes, table_at // TABLE_SIZE, bits)[0]
    (used, zeros), bias = fields(entry), entry >> 16
    return used, zeros, np.int64(bits >> np.uint64(entry & 63)) + bias  # 63 & -used is 64 - used.


@helper
def _work_out(codes: Any, table: int, bits: Any) -> tuple[Any, int]:
    """The entry for the symbol at the top of `bits`, and how many of them decide it.

    An entry is `bias << 16 | zeros << 8 | 256 - bits used`. The used bits, as a number, plus the
    bias are the value: the bias takes away the code, and makes up the sign.
    """
    word = np.int64(bits >> np.uint64(32))
    if word >> 16 >= get(codes.limits, 16 * table + 15):
        codes.invalid = True
        return END_OF_BLOCK << 8 | 0xFF, 17
    length = count_before(load(codes.limits, 16 * table, 16), (word >> 16) + 1) + 1
    code = word >> 32 - length
    symbol = np.int64(get(codes.symbols, get(codes.offsets, 16 * table + length - 1) + code))
    zeros, size = int(symbol >> 4), symbol & 15
    if table >= AC and size == 0 and zeros != 15:
        zeros += END_OF_BLOCK
    bias = -(code << size) - (0 if word >> 31 - length & 1 else (1 << size) - 1)
    return bias << 16 | zeros << 8 | 256 - length - size, length + (size > 0)


@routine
def unstuff(padded: Bytes, at: int, end: int, stream: Bytes, restarts: Ints) -> tuple[int, int]:
    """Copies the scan at `padded[at:end]` without its stuffed zeros and restart markers.

    Returns its size, or -1 if no marker ends it, and where that marker is. `restarts` gets the byte
    at which each interval ends, as far as it has room. Both buffers need slack.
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
            return size if at <= end else -1, at - 2
        intervals += 1
    return -1, 0
