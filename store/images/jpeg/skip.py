"""Passes over blocks without their AC values, several symbols to a look-up."""

from typing import Any

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.header import AC
from batchwell.store.images.jpeg.huffman import LOOKUP_BITS, TABLE_SIZE, fields, next_symbol, peek
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import get, rarely, store

SKIP_BITS = 12
SKIP_ITEMS = 4 << SKIP_BITS
"""By AC table and next bits: `coefficients passed << 8 | bits used`, or 0 for a long symbol.
The end of a block passes 64."""
LONGEST_SKIP = 15  # Then one `peek` serves four look-ups.
WORTH_IT_BYTES = 4096


@routine
def fill_skips(header: Any, codes: Any, stream_bytes: int, skips: Any) -> None:
    """A scan that is too short to repay the work goes a symbol at a time."""
    if stream_bytes < WORTH_IT_BYTES:
        skips[:] = 0
        return
    for table in range(AC, 8):
        for pattern in range(1 << SKIP_BITS if header.huffman_at[table] else 0):
            used = passed = 0
            for symbol in range(3):
                rest = pattern << min(used, SKIP_BITS) & (1 << SKIP_BITS) - 1
                entry = get(codes.entries, table * TABLE_SIZE + (rest >> SKIP_BITS - LOOKUP_BITS))
                bits, zeros = fields(entry)
                # Past the first symbol, `rest` ends in made-up bits, which must not have counted.
                fits = used + bits <= (SKIP_BITS if symbol else LONGEST_SKIP)
                takes = (entry != 0) & fits & (passed < 64)
                used, passed = used + bits * takes, passed + (zeros + 1) * takes
            store(skips, (table - AC << SKIP_BITS) + pattern, passed << 8 | used)


@helper
def skip_block(
    stream: Bytes, position: int, codes: Any, skips: Any, dc: int, ac: int
) -> tuple[int, int]:
    """The position after a block, and how its DC differs from the last one."""
    used, _, step = next_symbol(codes, dc * TABLE_SIZE, peek(stream, position))
    position, filled, table = position + used, 1, skips[ac - AC << SKIP_BITS :]
    while filled < 64:
        bits = peek(stream, position)
        for _ in range(4):
            skip: Any = np.int64(get(table, np.int64(bits >> np.uint64(64 - SKIP_BITS))))
            # A full block has no end code, so near its end the symbols may be the next block's.
            if rarely(skip == 0) or rarely(filled + (skip >> 8 & 63) >= 64):
                used, zeros, _ = next_symbol(codes, ac * TABLE_SIZE, peek(stream, position))
                position, filled = position + used, filled + zeros + 1
                break
            position, filled = position + (skip & 0xFF), filled + (skip >> 8)
            bits <<= np.uint64(skip & 63)
            if filled >= 64:
                break
    return position, step
