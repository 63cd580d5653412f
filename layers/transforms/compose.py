"""Normalises, erases, mixes and rounds to half precision, in one pass from planes to the batch.

It works on bands of a few rows, which stay in the first-level cache as float32.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys, derive
from batchwell.store.cells import Ints
from batchwell.store.images.planes import Arrays
from batchwell.store.native.jit import helper, kernel, routine
from batchwell.store.native.simd import get, store

f32, u32 = np.float32, np.uint32
Singles = NDArray[np.float32]
BAND_PIXELS = 1024


class Erased(NamedTuple):
    """For each `RandomErasing`, every image's box and key, and a value for each channel."""

    boxes: Ints
    keys: Keys
    values: Singles
    noise: Singles


class Mixed(NamedTuple):
    """For each image, its partner, what it keeps of its own pixels, and the box that it loses."""

    partners: Ints
    shares: NDArray[np.float64]
    boxes: Ints


@cache
def normal_quantiles() -> Singles:
    """A look-up among these is many times as fast as drawing a normal value afresh."""
    middles = (np.arange(1 << 16) + 0.5) / (1 << 16)
    return np.array(list(map(NormalDist().inv_cdf, middles.tolist())), f32)


@kernel
def compose(
    images: Arrays,
    scaling: Singles,
    erased: Erased,
    mixed: Mixed,
    target: tuple[NDArray[Any], Ints, Any, bool],
    is_bfloat16: bool | None,
    work: Singles,
) -> None:
    """`target` is the flat batch, the slots, one slot's (channels, height, width), and whether it
    is planar. `is_bfloat16` is None unless the batch holds the bits of half-precision floats.
    """
    (out, slots, (channels, height, pitch), planar), facts = target, images[2]
    for i in range(len(facts)):
        width = facts[i].width
        rows = max(BAND_PIXELS // width, 1) if facts[i].pitch == width == pitch else 1
        for top in range(0, facts[i].height, rows):
            band = top, min(top + rows, facts[i].height)
            count, image = (band[1] - top) * width, slots[i] * channels * height * pitch
            _fill(images, i, band, scaling, erased, work)
            if len(mixed.partners):
                _mix(images, i, band, scaling, erased, mixed, work)
            if planar:
                for channel in range(channels):
                    at, to = channel * count, image + (channel * height + top) * pitch
                    for x in range(count):
                        store(out, to + x, _narrowed(get(work, at + x), is_bfloat16))
            else:
                for x in range(count):
                    for channel in range(3):
                        value = _narrowed(get(work, channel * count + x), is_bfloat16)
                        store(out, image + 3 * (top * pitch + x) + channel, value)


@routine
def _fill(
    images: Arrays, i: int, band: Any, scaling: Singles, erased: Erased, work: Singles
) -> None:
    """One band of image i, normalised and erased, a channel after the other."""
    (data, starts, facts), (top, bottom) = images, band
    layout = facts[i]
    width, count = layout.width, (bottom - top) * layout.width
    for channel in range(scaling.shape[1]):
        at = starts[i] + min(channel, layout.channels - 1) * layout.plane + top * layout.pitch
        a, b, to = scaling[0, channel], scaling[1, channel], channel * count
        for x in range(count):
            store(work, to + x, (f32(get(data, at + x)) - a) * b)
        for turn in range(len(erased.values)):
            box, value = erased.boxes[turn, i], erased.values[turn, channel]
            for y in range(max(box[0], top), min(box[1], bottom)):
                span = work[to + (y - top) * width :][box[2] : box[3]]
                if math.isnan(value):
                    # Apart from the numbers that drew the box, which count up from 0.
                    _fill_noise(
                        span, derive(erased.keys[turn, i], ~(3 * y + channel)), erased.noise
                    )
                else:
                    span[:] = value


@helper
def _fill_noise(span: Singles, key: np.uint64, quantiles: Singles) -> None:
    for x in range(len(span)):
        store(span, x, get(quantiles, np.int64(derive(key, x) >> np.uint64(48))))


@routine
def _mix(
    images: Arrays, i: int, band: Any, scaling: Singles, erased: Erased, mixed: Mixed, work: Singles
) -> None:
    (top, bottom), box, width = band, mixed.boxes[i], images[2][i].width
    count, rows = (bottom - top) * width, range(max(box[0], top), min(box[1], bottom))
    total, own, lent = scaling.shape[1] * count, f32(mixed.shares[i]), f32(1 - mixed.shares[i])
    other = work[total:]
    if lent or len(rows):
        _fill(images, mixed.partners[i], band, scaling, erased, other)
    if lent:
        for x in range(total):
            store(work, x, get(other, x) * lent + get(work, x) * own)
    for start in range(0, total, count):
        for y in rows:
            at = start + (y - top) * width + box[2]
            for x in range(box[3] - box[2]):
                store(work, at + x, get(other, at + x))


@helper
def _narrowed(value: np.float32, is_bfloat16: bool | None) -> Any:
    """A finite number, or its bits in half precision, rounded to the nearest and to even."""
    if is_bfloat16 is None:
        return value
    bits = f32(value).view(u32)
    return u32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if is_bfloat16 else _float16(value)


@helper
def _float16(value: np.float32) -> Any:
    """In integers, since not every CPU has an instruction for it."""
    size = f32(abs(value)).view(u32)
    normal = min(u32(u32(size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13), u32(0x7C00))
    # Adding a half leaves a subnormal's bits, rounded, at the low end.
    small = u32(f32(abs(value) + f32(0.5)).view(u32) - 0x3F000000)
    return u32(f32(value).view(u32) >> 16 & 0x8000 | (small if size < 0x38800000 else normal))
