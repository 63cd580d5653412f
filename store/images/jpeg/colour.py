"""Chroma upsampling and YCbCr to RGB, with the rounding of libjpeg's defaults."""

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import Vector, convert, join, load, shuffler, store, to_bytes

_alternate = shuffler(np.arange(64).reshape(2, 32).T.ravel())


@routine
def upsample_row(
    data: Bytes, near: int, far: int, to: int, width: int, across: int, down: int, y: int
) -> None:
    """Writes `width` chroma values at `data[to]`, each 3/4 its own sample and 1/4 the next nearest.

    `near` and `far` are the two rows. Halves round up and down in turn, so that they do not drift.
    """
    if across == 1:
        for x in range(0, width, 32):
            store(data, to + x, to_bytes(_blend(data, near + x, far + x) + (1 + y % 2) >> 2))
        return
    even_bias, odd_bias = (8, 7) if down == 2 else (4, 8)
    for x in range(0, (width + 1) // 2, 32):
        own = _blend(data, near + x, far + x) * 3
        even = own + _blend(data, near + x - 1, far + x - 1) + even_bias >> 4
        odd = own + _blend(data, near + x + 1, far + x + 1) + odd_bias >> 4
        store(data, to + 2 * x, _alternate(convert(join((even, odd)), np.uint8)))


@helper
def _blend(data: Bytes, near: int, far: int) -> Vector:
    return convert(load(data, near, 32), np.int16) * 3 + convert(load(data, far, 32), np.int16)


@routine
def convert_row(
    data: Bytes, luma: int, blue: int, red: int, width: int, out: Bytes, to: int, plane: int
) -> None:
    """Writes a row of each RGB plane, in whole vectors of 64."""
    for x in range(0, width, 64):
        y = convert(load(data, luma + x, 64), np.int16)
        cb = convert(load(data, blue + x, 64), np.int32) - 128
        cr = convert(load(data, red + x, 64), np.int32) - 128
        store(out, to + x, to_bytes(y + _rounded(cr * 91881)))
        store(out, to + x + plane, to_bytes(y + _rounded(cb * -22554 + cr * -46802)))
        store(out, to + x + 2 * plane, to_bytes(y + _rounded(cb * 116130)))


@helper
def _rounded(fixed: Vector) -> Vector:
    return convert(fixed + (1 << 15) >> 16, np.int16)
