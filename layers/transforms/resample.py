"""Antialiased resizing with Pillow's filters, in fixed point.

A filter vectorises only when it runs down the rows. So the pass along a row works on transposed
strips of 64 rows, which are small enough to stay in the first-level cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from batchwell.layers.draws import Floats
from batchwell.layers.transforms.plan import ALIASED, BICUBIC, NEAREST
from batchwell.store.cells import Bytes
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import (
    Vector,
    convert,
    get,
    load,
    load_columns,
    prefetch,
    reinterpret,
    splat,
    store,
    store_rows,
    to_bytes,
    whole_vectors,
)

PREFETCH_ROWS = 16
WIDE_BITS = 22
NARROW_TAPS = 32
"""Sums are 16 bits wide for up to this many weights, none negative. Each loses 1/256 of a level."""


class Span(NamedTuple):
    """Along one axis: of `size` pixels resized to `scaled`, `low` up to `high` are wanted."""

    size: int
    scaled: int
    low: int
    high: int


class Taps(NamedTuple):
    """Row 0 of `table` is each pixel's first source pixel, and `count` rows of weights follow."""

    table: Any
    pixels: int
    count: int  # type: ignore[assignment]
    narrow: bool


@helper
def _widening(span: Span, interpolation: int) -> float:
    return 1.0 if interpolation in (ALIASED, NEAREST) else max(span.size / span.scaled, 1.0)


@helper
def _support(span: Span, interpolation: int) -> float:
    """How far from a pixel's centre its filter reaches, in source pixels."""
    return _widening(span, interpolation) * (2.0 if interpolation == BICUBIC else 1.0)


@helper
def footprint(span: Span, interpolation: int) -> tuple[int, int]:
    """The first source pixel that the span needs, and how many."""
    scale, support = span.size / span.scaled, _support(span, interpolation)
    first = max(int((span.low + 0.5) * scale - support + 0.5), 0)
    return first, min(int((span.high - 0.5) * scale + support + 0.5), span.size) - first


@helper
def _table_items(span: Span, interpolation: int) -> int:
    return (span.high - span.low) * (math.ceil(2 * _support(span, interpolation)) + 1)


@helper
def work_sizes(down: Span, across: Span, interpolation: int) -> tuple[int, int]:
    """How many items `resample` needs in `work`, and in each of `taps` and `shares`."""
    lines = 2 * whole_vectors(footprint(across, interpolation)[1]) + whole_vectors(
        across.high - across.low
    )
    return 64 * lines, _table_items(down, interpolation) + _table_items(across, interpolation)


@helper
def _weight(interpolation: int, distance: float) -> float:
    x = abs(distance)
    if interpolation != BICUBIC:
        return max(1.0 - x, 0.0)
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0


@routine
def _taps(span: Span, interpolation: int, table: Any, shares: Floats) -> Taps:
    """Every pixel gets as many weights, so that the loops over them are predictable."""
    origin, extent = footprint(span, interpolation)
    scale, support, pixels = (
        span.size / span.scaled,
        _support(span, interpolation),
        span.high - span.low,
    )
    if interpolation == NEAREST:
        centre = scale * 0.5
        for pixel in range(-span.low, pixels):  # Pillow adds up its steps, and that settles ties.
            table[max(pixel, 0)], centre = int(centre) - origin, centre + scale
        table[pixels : 2 * pixels] = 0xFFFF
        return Taps(table, pixels, 1, True)
    count, sharpness = min(math.ceil(2 * support), extent), 1.0 / _widening(span, interpolation)
    narrow = interpolation != BICUBIC and 2 * support <= NARROW_TAPS
    for pixel in range(pixels):
        first = int((span.low + pixel + 0.5) * scale - support + 0.5) - origin
        table[pixel], shares[pixel] = min(max(first, 0), extent - count), 0.0
    for tap in range(count):
        row = shares[(1 + tap) * pixels :]
        for pixel in range(pixels):
            distance = origin + table[pixel] + tap + 0.5 - (span.low + pixel + 0.5) * scale
            row[pixel] = _weight(interpolation, distance * sharpness)
            shares[pixel] += row[pixel]
    one = 0xFFFF if narrow else 1 << WIDE_BITS
    for tap in range(count):
        row, weights = shares[(1 + tap) * pixels :], table[(1 + tap) * pixels :]
        for pixel in range(pixels):
            weights[pixel] = np.rint(row[pixel] / shares[pixel] * one)
    return Taps(table, pixels, count, narrow)


@helper
def _filtered(data: Bytes, at: int, pitch: int, taps: Taps, pixel: int) -> Vector:
    """64 neighbours in one resized row."""
    at += get(taps.table, pixel) * pitch
    if taps.narrow:
        # Even and odd bytes are summed apart, in place, so nothing is widened or packed.
        even = odd = splat(np.uint16(128), 32)
        for tap in range(taps.count):
            pairs = reinterpret(load(data, at + tap * pitch, 64), np.uint16)
            weight = splat(np.uint16(get(taps.table, (1 + tap) * taps.pixels + pixel)), 32)
            even, odd = even + _high(pairs << 8, weight), odd + _high(pairs & 0xFF00, weight)
        return reinterpret(even >> 8 | odd & 0xFF00, np.uint8)
    total = splat(np.int32(1 << WIDE_BITS - 1), 64)
    for tap in range(taps.count):
        line = convert(load(data, at + tap * pitch, 64), np.int32)
        total = total + line * get(taps.table, (1 + tap) * taps.pixels + pixel)
    return to_bytes(total >> WIDE_BITS)


@helper
def _high(a: Vector, b: Vector) -> Vector:
    """The upper half of each product, which CPUs have as one instruction."""
    return convert(convert(a, np.uint32) * convert(b, np.uint32) >> 16, np.uint16)


@routine
def resample(
    data: Bytes, origin: int, layout: Any, down: Span, across: Span, interpolation: int,
    out: Bytes, work: Bytes, table: Any, shares: Floats,
) -> None:  # fmt: skip
    """Resizes the image at `data[origin]` into planes whose rows are whole vectors.

    `out` needs room for 16 rows more.
    """
    top, (left, length) = footprint(down, interpolation)[0], footprint(across, interpolation)
    across_taps = _taps(across, interpolation, table, shares)
    down_taps = _taps(down, interpolation, table[_table_items(across, interpolation) :], shares)
    height, width = down_taps.pixels, across_taps.pixels
    pitch, strip_pitch, source_pitch = whole_vectors(width), whole_vectors(length), layout.pitch
    strip, columns, narrowed = work, work[64 * strip_pitch :], work[128 * strip_pitch :]
    plane, y = origin + top * source_pitch + left, 0
    # The planes count as one tall image, so that only its last strip is partly empty.
    for first in range(0, layout.channels * height, 64):
        lines = min(layout.channels * height - first, 64)
        for line in range(lines):
            ahead = plane + (get(down_taps.table, y) + PREFETCH_ROWS) * source_pitch
            for x in range(0, length, 64):
                prefetch(data, ahead + x)
                prefetch(data, ahead + x + source_pitch)
                store(
                    strip,
                    line * strip_pitch + x,
                    _filtered(data, plane + x, source_pitch, down_taps, y),
                )
            plane, y = (plane, y + 1) if y + 1 < height else (plane + layout.plane, 0)
        for x in range(0, length, 16):
            store_rows(columns, 64 * x, 64, load_columns(strip, x, strip_pitch))
        for x in range(width):
            store(narrowed, 64 * x, _filtered(columns, 0, 64, across_taps, x))
        for line in range(0, lines, 16):
            for x in range(0, width, 64):
                store_rows(
                    out,
                    (first + line) * pitch + x,
                    pitch,
                    load_columns(narrowed, 64 * x + line, 64),
                )
