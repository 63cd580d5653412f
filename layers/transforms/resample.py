"""Antialiased resizing with Pillow's filters, in fixed point.

A filter vectorises only when it runs down the rows. So the pass along a row works on transposed
strips of 64 rows, which are small enough to stay in the first-level cache.
"""

import math
from typing import Any, NamedTuple, TypeAlias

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

Memory: TypeAlias = tuple[Bytes, Bytes, Any, Floats]
"""For the result, for strips, and for the filters' weights as integers and as floats."""


class Span(NamedTuple):
    """Along one axis: of `size` pixels resized to `scaled`, `low` up to `high` are wanted."""

    size: int
    scaled: int
    low: int
    high: int
    mirrored: int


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
def work_sizes(down: Span, across: Span, interpolation: int) -> tuple[int, int, int]:
    """How many items `resample` needs for the result, for strips, and for each form of weights."""
    pitch = whole_vectors(across.high - across.low)
    strip_pitch = whole_vectors(footprint(across, interpolation)[1])
    rows = 3 * (down.high - down.low) + 16  # They are written 16 at a time.
    weights = _table_items(down, interpolation) + _table_items(across, interpolation)
    return rows * pitch, 64 * (2 * strip_pitch + pitch), weights


@helper
def _weight(interpolation: int, distance: float) -> float:
    x = abs(distance)
    if interpolation != BICUBIC:
        return max(1.0 - x, 0.0)
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0


@helper
def _nearest_taps(span: Span, table: Any) -> Taps:
    origin, pixels = footprint(span, NEAREST)[0], span.high - span.low
    step = span.size / span.scaled
    centre = step * 0.5  # Pillow adds up its steps, and their rounding settles ties.
    for count in range(span.scaled):
        pixel, source = count, int(centre)
        if span.mirrored:
            pixel, source = span.scaled - 1 - pixel, span.size - 1 - source
        if span.low <= pixel < span.high:
            table[pixel - span.low] = source - origin
        centre += step
    table[pixels : 2 * pixels] = 0xFFFF
    return Taps(table, pixels, 1, True)


@routine
def _taps(span: Span, interpolation: int, table: Any, shares: Floats) -> Taps:
    """Every pixel gets as many weights, so that the loops over them are predictable.

    Distances and totals are exact, so that a flip gives the same bits before and after a resize.
    """
    if interpolation == NEAREST:
        return _nearest_taps(span, table)
    (origin, extent), pixels = footprint(span, interpolation), span.high - span.low
    scale, support = span.size / span.scaled, _support(span, interpolation)
    count = min(math.ceil(2 * support), extent)
    sharpness = 1.0 / (span.scaled * _widening(span, interpolation))
    narrow = interpolation != BICUBIC and 2 * support <= NARROW_TAPS
    for pixel in range(pixels):
        first = int((span.low + pixel + 0.5) * scale - support + 0.5) - origin
        table[pixel], shares[pixel] = min(max(first, 0), extent - count), 0.0
    for tap in range(count):
        row = shares[(1 + tap) * pixels :]
        corner = (origin + tap + 0.5) * span.scaled - (span.low + 0.5) * span.size
        for pixel in range(pixels):
            # Only 32-bit integers become floats a vector at a time.
            source, target = np.float64(table[pixel]), np.float64(np.int32(pixel))
            distance = (corner + source * span.scaled - target * span.size) * sharpness
            row[pixel] = np.rint(_weight(interpolation, distance) * 2.0**30)
            shares[pixel] += row[pixel]
    for pixel in range(pixels):
        shares[pixel] = (0xFFFF if narrow else 1 << WIDE_BITS) / shares[pixel]
    for tap in range(count):
        row, weights = shares[(1 + tap) * pixels :], table[(1 + tap) * pixels :]
        for pixel in range(pixels):
            weights[pixel] = np.rint(row[pixel] * shares[pixel])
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
    total = splat(np.int32(1 << (WIDE_BITS - 1)), 64)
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
    data: Bytes,
    origin: int,
    layout: Any,
    down: Span,
    across: Span,
    interpolation: int,
    memory: Memory,
) -> None:
    """Resizes the image at `data[origin]` into planes whose rows are whole vectors."""
    out, work, table, shares = memory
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
                filtered = _filtered(data, plane + x, source_pitch, down_taps, y)
                store(strip, line * strip_pitch + x, filtered)
            plane, y = (plane, y + 1) if y + 1 < height else (plane + layout.plane, 0)
        for x in range(0, length, 16):
            store_rows(columns, 64 * x, 64, load_columns(strip, x, strip_pitch))
        for x in range(width):
            store(narrowed, 64 * x, _filtered(columns, 0, 64, across_taps, x))
        for line in range(0, lines, 16):
            for x in range(0, width, 64):
                rows = load_columns(narrowed, 64 * x + line, 64)
                store_rows(out, (first + line) * pitch + x, pitch, rows)
