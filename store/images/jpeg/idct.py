"""The inverse DCT of two blocks side by side, with the rounding of libjpeg's default one."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.header import number
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import (
    Vector,
    convert,
    count_before,
    join,
    load,
    shuffler,
    splat,
    split,
    store_rows,
    to_bytes,
)

SAFE = 1 << 14
"""Past this, libjpeg-turbo's 16-bit sums overflow. No real picture comes near it."""

_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda p: (sum(p), p[0] if sum(p) % 2 else p[1]))
_LANES = list(np.ndindex(8, 2, 8))  # A pair's 128 lanes, as (row, block, column).
_PLACE = np.array([_ZIGZAG.index((row, column)) for row, _, column in _LANES])
_from_zigzag = shuffler(_PLACE + [64 * block for _, block, _ in _LANES])
_transposed = shuffler([_LANES.index(lane[::-1]) for lane in _LANES])


class Blocks(NamedTuple):
    """A row of blocks among coefficients: `across` adjacent ones in every `mcu_size` places."""

    at: int
    length: int
    across: int
    mcu_size: int


@routine
def load_steps(file: Bytes, at: int, steps: Any) -> None:
    """Lays out the quantisation table at `file[at]` as the 128 lanes of a pair."""
    size = 1 + (file[at] >> 4)
    for lane in range(128):
        steps[lane] = number(file, at + 1 + size * _PLACE[lane], size)


@routine
def inverse_row(
    coefficients: Any, row: Blocks, steps: Any, out: Bytes, to: int, pitch: int
) -> bool:
    """Writes 8 rows of pixels from `out[to]`, in whole pairs of blocks. False if out of range."""
    at, blocks, across, mcu_size = row
    seen = splat(np.int32(0), 16)
    for block in range(0, blocks, 2):
        first = at + block // across * mcu_size if across == 2 else at + block * mcu_size
        second = first + (64 if across == 2 else mcu_size if block + 1 < blocks else 0)
        pair = _from_zigzag(join((load(coefficients, first, 64), load(coefficients, second, 64))))
        pair = convert(pair, np.int32) * load(steps, 0, 128)
        half_done = _inverse(pair, 1 << 10) >> 11
        a, b, c, d, e, f, g, h = split((pair + SAFE) | (half_done + SAFE), 8)
        seen = seen | a | b | c | d | e | f | g | h
        half_done = convert(_transposed(convert(half_done, np.int16)), np.int32)
        pixels = _transposed(to_bytes(_inverse(half_done, (128 << 18) + (1 << 17)) >> 18))
        store_rows(out, to + 8 * block, pitch, split(pixels, 8))
    return bool(count_before(seen, 2 * SAFE) == 16)


@helper
def _inverse(pair: Vector, bias: int) -> Vector:
    """Down each column: the factorisation of Loeffler, Ligtenberg and Moschytz, in 13 bits."""
    x0, x1, x2, x3, x4, x5, x6, x7 = split(pair, 8)
    rotated = (x2 + x6) * 4433
    wide, narrow = rotated + x2 * 6270, rotated - x6 * 15137
    level = (x0 << 13) + bias
    plus, minus = level + (x4 << 13), level - (x4 << 13)
    e0, e1, e2, e3 = plus + wide, minus + narrow, minus - narrow, plus - wide

    shared = (x7 + x3 + x5 + x1) * 9633
    p71, p53 = (x7 + x1) * 7373, (x5 + x3) * 20995
    p73, p51 = shared - (x7 + x3) * 16069, shared - (x5 + x1) * 3196
    o0, o1 = x1 * 12299 - p71 + p51, x3 * 25172 - p53 + p73
    o2, o3 = x5 * 16819 - p53 + p51, x7 * 2446 - p71 + p73
    return join((e0 + o0, e1 + o1, e2 + o2, e3 + o3, e3 - o3, e2 - o2, e1 - o1, e0 - o0))
