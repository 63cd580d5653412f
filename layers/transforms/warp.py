"""Affine maps of pixels, sampled as torchvision samples tensors."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.layers.draws import Floats
from batchwell.store.cells import Blobs, Bytes
from batchwell.store.images.planes import Arrays, arrays_of
from batchwell.store.native.jit import helper, kernel, routine
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import get, load, store, whole_vectors

f32, i32 = np.float32, np.int32
_INSIDE = 1 << 24
"""A pixel is one word, so that it is one fetch: red, green, blue, and 1 if it is in the image."""

Matrix: TypeAlias = Any
"""Six numbers (a, b, c, d, e, f) that take the point (x, y) to (ax + by + c, dx + ey + f)."""
Fill: TypeAlias = tuple[int, int, int] | None
Manner: TypeAlias = tuple[bool, int, int]
"""Whether it is bilinear, and as words the fill and what is sampled outside the image."""
Memory: TypeAlias = tuple[Any, Any, Any, Any]
"""For the image with its border, for the result, and for a row's places and fractions."""


class Warp(NamedTuple):
    """A matrix for each image."""

    matrices: Floats
    bilinear: bool
    fill: Fill

    def apply(self, images: Blobs, scratch: Scratch) -> None:
        """Works in place, on images whose rows and planes lie end to end."""
        manner = manner_of(self.bilinear, self.fill)
        _warp_all(arrays_of(images), self.matrices, manner, memory_for(images, scratch))


def manner_of(bilinear: bool, fill: Fill) -> Manner:
    """At the edge torchvision blends with black, and then with the fill if there is one."""
    return bilinear, int.from_bytes(bytes(fill or (0,)), "little"), 0 if fill else _INSIDE


def memory_for(images: Blobs, scratch: Scratch) -> Memory:
    heights, widths = images.facts["height"], images.facts["width"]
    words, row = int(((heights + 3) * (widths + 3)).max()), int(widths.max()) + 64
    return (
        scratch.take("bordered", words, i32),
        scratch.take("warped", words, i32),
        scratch.take("places", 5 * row, i32),
        scratch.take("fractions", 2 * row, f32),
    )


@helper
def affine(center: Any, degrees: float, shift: Any, scale: float, shear: Any) -> Matrix:
    """Shears, turns clockwise and scales about `center`, then shifts. Each pair is (x, y)."""
    turn, lean, slope = math.radians(degrees), math.radians(shear[1]), math.radians(shear[0])
    a, d = math.cos(turn - lean) / math.cos(lean), math.sin(turn - lean) / math.cos(lean)
    b, e = -a * math.tan(slope) - math.sin(turn), math.cos(turn) - d * math.tan(slope)
    a, b, d, e, (x, y) = scale * a, scale * b, scale * d, scale * e, center
    return a, b, x + shift[0] - a * x - b * y, d, e, y + shift[1] - d * x - e * y


@kernel
def _warp_all(images: Arrays, matrices: Floats, manner: Manner, memory: Memory) -> None:
    data, starts, facts = images
    for i in range(len(starts)):
        warp(data[starts[i] :], facts[i], matrices[i], manner, memory)


@routine
def warp(image: Bytes, layout: Any, matrix: Matrix, manner: Manner, memory: Memory) -> None:
    """Moves one image in place."""
    (bilinear, fill, outside), (bordered, warped, places, fractions) = manner, memory
    _pack(image, layout, outside if bilinear else fill, bordered)
    a, b, c, d, e, f = matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5]
    area, size = a * e - b * d, (layout.width, layout.height)
    step = f32(e / area), f32(-d / area)
    for y in range(layout.height):
        # Where the middle of the row's first pixel comes from, with pixels at whole numbers.
        across, down = 0.5 - c, y + 0.5 - f
        first = f32((e * across - b * down) / area - 0.5), f32((a * down - d * across) / area - 0.5)
        row = warped[y * layout.width :]
        if bilinear:
            _bilinear_row(bordered, size, first, step, fill, row, places, fractions)
        else:
            _nearest_row(bordered, size, first, step, row, places)
    pixels = layout.plane
    for channel in range(layout.channels):
        for x in range(pixels):
            store(image, channel * pixels + x, np.uint8(get(warped, x) >> i32(8 * channel)))


@helper
def _pack(image: Bytes, layout: Any, border: int, bordered: Any) -> None:
    """The border is one pixel before and two after, which is all that a clamped place reaches."""
    width, pitch = layout.width, layout.width + 3
    green, blue = min(layout.channels - 1, 1) * layout.plane, (layout.channels - 1) * layout.plane
    for x in range((layout.height + 3) * pitch):
        store(bordered, x, border)
    for y in range(layout.height):
        at, to = y * width, (y + 1) * pitch + 1
        for x in range(width):
            low = i32(get(image, at + x)) | i32(get(image, at + green + x)) << 8
            store(bordered, to + x, low | i32(get(image, at + blue + x)) << 16 | _INSIDE)


@helper
def _source(first: Any, step: Any, x: int, side: int) -> Any:
    """Along one axis, where pixel `x` of the row comes from. Even a NaN lands on the border."""
    place = first + step * f32(i32(x))
    place = place if place > f32(-1) else f32(-1)
    return place if place < f32(side) else f32(side)


@helper
def _word(across: Any, down: Any, size: Any) -> Any:
    """Clamped once more, since a float32 cannot hold every width."""
    x, y = min(i32(across), i32(size[0])), min(i32(down), i32(size[1]))
    return i32((y + 1) * (size[0] + 3) + x + 1)


@helper
def _nearest_row(bordered: Any, size: Any, first: Any, step: Any, row: Any, places: Any) -> None:
    """Fetching has a loop of its own, so that the rest vectorises."""
    for x in range(whole_vectors(size[0])):
        across, down = (
            _source(first[0], step[0], x, size[0]),
            _source(first[1], step[1], x, size[1]),
        )
        store(places, x, _word(np.rint(across), np.rint(down), size))
    for x in range(size[0]):
        store(row, x, get(bordered, get(places, x)))


@helper
def _bilinear_row(
    bordered: Any, size: Any, first: Any, step: Any, fill: int, row: Any, work: Any, fractions: Any
) -> None:
    count = whole_vectors(size[0])
    above, below = work[count:], work[3 * count :]
    for x in range(count):
        across, down = (
            _source(first[0], step[0], x, size[0]),
            _source(first[1], step[1], x, size[1]),
        )
        left, top = np.floor(across), np.floor(down)
        store(work, x, _word(left, top, size))
        store(fractions, x, across - left)
        store(fractions, count + x, down - top)
    for x in range(size[0]):
        at = get(work, x)
        store(above, 2 * x, load(bordered, at, 2))
        store(below, 2 * x, load(bordered, at + size[0] + 3, 2))
    for x in range(count):
        corners = get(above, 2 * x), get(above, 2 * x + 1), get(below, 2 * x), get(below, 2 * x + 1)
        shares = get(fractions, x), get(fractions, count + x)
        inside, word = _between(corners, shares, 24), 0
        for shift in range(0, 24, 8):
            level = _byte(fill, shift)
            mixed = (_between(corners, shares, shift) - level) * inside + level
            word |= int(i32(np.rint(mixed))) << shift
        store(row, x, word)


@helper
def _between(corners: Any, shares: Any, shift: int) -> Any:
    a, b = _byte(corners[0], shift), _byte(corners[1], shift)
    c, d = _byte(corners[2], shift), _byte(corners[3], shift)
    top, bottom = a + (b - a) * shares[0], c + (d - c) * shares[0]
    return top + (bottom - top) * shares[1]


@helper
def _byte(word: int, shift: int) -> Any:
    return f32(i32(word >> shift & 255))
