"""Antialiased resizing with Pillow's arithmetic, and so with Pillow's pixels.

A filter vectorises only when it runs down the rows. So the pass along a row works on transposed
strips of 64 rows, which are small enough to stay in the first-level cache.
"""

from typing import Any, NamedTuple

import numpy as np

from batchwell.layers.transforms.plan import ALIASED, BICUBIC, NEAREST
from batchwell.store.cells import Bytes, Ints
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import (
    Vector,
    convert,
    get,
    load,
    load_columns,
    splat,
    store,
    store_rows,
    to_bytes,
    whole_vectors,
)

WEIGHT_BITS = 22


class Span(NamedTuple):
    """Along one axis: of `size` pixels resized to `scaled`, those from `low` to `high` are wanted."""

    size: int
    scaled: int
    low: int
    high: int


@helper
def _widening(span: Span, interpolation: int) -> float:
    return 1.0 if interpolation == ALIASED else max(span.size / span.scaled, 1.0)


@helper
def _reach(span: Span, interpolation: int, pixel: int) -> tuple[int, int]:
    """The source pixels that have a share in a resized one."""
    support = _widening(span, interpolation) * (2.0 if interpolation == BICUBIC else 1.0)
    centre = (pixel + 0.5) * (span.size / span.scaled)
    return max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), span.size)


@helper
def footprint(span: Span, interpolation: int) -> tuple[int, int]:
    """The first source pixel that the span needs, and how many."""
    first = _reach(span, interpolation, span.low)[0]
    return first, _reach(span, interpolation, span.high - 1)[1] - first


@helper
def _table_words(span: Span, interpolation: int) -> int:
    return (span.high - span.low) * (int(4 * _widening(span, interpolation)) + 3)


@helper
def work_sizes(down: Span, across: Span, interpolation: int) -> tuple[int, int, int]:
    """How many items `resample` needs in `work`, `taps` and `rows`."""
    lines, length = 3 * footprint(down, interpolation)[1] + 64, footprint(across, interpolation)[1]
    pitch = whole_vectors(across.high - across.low)
    taps = _table_words(down, interpolation) + _table_words(across, interpolation)
    return 64 * (length + 16 + pitch) + lines * pitch, taps, lines + pitch


@helper
def _weight(interpolation: int, distance: float) -> float:
    x = abs(distance)
    if interpolation != BICUBIC:
        return max(1.0 - x, 0.0)
    if x < 1.0:
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0


@routine
def _fill_taps(span: Span, interpolation: int, table: Any) -> int:
    """Writes each pixel's first source pixel (within the footprint), then its weights.

    Returns how many weights each has. It is the same for all, so that their loop is predictable.
    """
    origin, extent = footprint(span, interpolation)
    scale, sharpness = span.size / span.scaled, 1.0 / _widening(span, interpolation)
    if interpolation == NEAREST:
        centre = scale * 0.5
        for pixel in range(span.high):  # Pillow adds up its steps, and that settles ties.
            if pixel >= span.low:
                store(table, 2 * (pixel - span.low), int(centre) - origin)
                store(table, 2 * (pixel - span.low) + 1, 1 << WEIGHT_BITS)
            centre += scale
        return 1
    count = 0
    for pixel in range(span.low, span.high):
        first, end = _reach(span, interpolation, pixel)
        count = max(count, end - first)
    for pixel in range(span.low, span.high):
        first, end = _reach(span, interpolation, pixel)
        at, centre, total = (pixel - span.low) * (count + 1), (pixel + 0.5) * scale, 0.0
        start = min(first, origin + extent - count)
        for source in range(start, start + count):
            total += _weight(interpolation, (source - centre + 0.5) * sharpness) * (
                first <= source < end
            )
        store(table, at, start - origin)
        for source in range(start, start + count):
            share = (
                _weight(interpolation, (source - centre + 0.5) * sharpness)
                * (first <= source < end)
                / total
            )
            store(
                table,
                at + 1 + source - start,
                int(share * (1 << WEIGHT_BITS) + np.copysign(0.5, share)),
            )
    return count


@helper
def _filtered(data: Bytes, at: int, pitch: int, table: Any, entry: int, count: int) -> Vector:
    """64 neighbouring pixels of one resized row."""
    at += get(table, entry) * pitch
    total = splat(np.int32(1 << WEIGHT_BITS - 1), 64)
    for tap in range(count):
        line = convert(load(data, at + tap * pitch, 64), np.int32)
        total = total + line * get(table, entry + 1 + tap)
    return to_bytes(total >> WEIGHT_BITS)


@routine
def resample(
    data: Bytes, origin: int, layout: Any, down: Span, across: Span, interpolation: int,
    out: Bytes, work: Bytes, taps: Any, rows: Ints,
) -> None:  # fmt: skip
    """Resizes the image at `data[origin]` into planes whose rows are whole vectors."""
    (top, lines), (left, length) = footprint(down, interpolation), footprint(across, interpolation)
    height, width = down.high - down.low, across.high - across.low
    pitch, all_lines = whole_vectors(width), layout.channels * lines
    down_taps = taps[_table_words(across, interpolation) :]
    across_count = _fill_taps(across, interpolation, taps)
    down_count = _fill_taps(down, interpolation, down_taps)

    # The planes count as one tall image, so that only its last strip is partly empty.
    for column in range(pitch):
        rows[column] = 64 * column
    for channel in range(layout.channels):
        for y in range(lines):
            at = origin + channel * layout.plane + (top + y) * layout.pitch + left
            store(rows, pitch + channel * lines + y, at)
    rows[pitch + all_lines : pitch + all_lines + 64] = rows[pitch]

    narrowed, columns, halfway = work, work[64 * pitch :], work[64 * (pitch + length + 16) :]
    for strip in range(0, all_lines, 64):
        for x in range(0, length, 16):
            store_rows(columns, 64 * x, 64, load_columns(data, rows, pitch + strip, x))
        for x in range(width):
            store(
                narrowed,
                64 * x,
                _filtered(columns, 0, 64, taps, x * (across_count + 1), across_count),
            )
        for y in range(0, min(all_lines - strip, 64), 16):
            for x in range(0, width, 64):
                store_rows(
                    halfway, (strip + y) * pitch + x, pitch, load_columns(narrowed, rows, x, y)
                )

    for channel in range(layout.channels):
        for y in range(height):
            for x in range(0, width, 64):
                line = _filtered(
                    halfway,
                    channel * lines * pitch + x,
                    pitch,
                    down_taps,
                    y * (down_count + 1),
                    down_count,
                )
                store(out, (channel * height + y) * pitch + x, line)
