"""Carries out plans: resizes, crops, pads and flips, and touches only the pixels that it needs."""

from typing import Any

import numpy as np

from batchwell.layers.transforms.plan import CONSTANT, EDGE, REFLECT, Axis, Plan
from batchwell.layers.transforms.resample import Span, footprint, resample, work_sizes
from batchwell.store.cells import Blobs, Bytes, Ints, Records
from batchwell.store.images.planes import packed
from batchwell.store.native.jit import helper, kernel, quick, routine
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import get, load, shuffler, store, whole_vectors

_reversed = shuffler(range(15, -1, -1))


class Rendering:
    """A settled plan. `windows` is the part of each image that has to be decoded."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.windows = np.empty((len(plan.size), 2, 2), np.int64)
        self._needs = _measure(plan.axes, plan.interpolation, plan.padding_mode, self.windows)

    def run(self, images: Blobs, scratch: Scratch, name: object) -> Blobs:
        """The results, end to end in `scratch` under `name`. Gray stays one plane if it can."""
        plan, (resized, work, taps, rows) = self._plan, self._needs
        channels = images.facts["channels"] if len(set(plan.fill)) == 1 else 3
        starts, facts, size = packed(plan.length, channels)
        out = scratch.take(name, size)
        _render(
            images.data, images.starts, images.facts, plan.axes, plan.interpolation,
            plan.padding_mode, plan.fill, out, starts, facts,
            scratch.take("resized", resized), scratch.take("resample", work),
            scratch.take("taps", taps, np.int32), scratch.take("rows", rows, np.int64),
        )  # fmt: skip
        return Blobs(out, starts, facts)


@helper
def _axis(axes: Ints, i: int, axis: int) -> Axis:
    a = axes[:, i, axis]
    return Axis(a[0], a[1], a[2], a[3], a[4], a[5])


@helper
def _span(axis: Axis, padding_mode: int) -> Span:
    """The resized pixels that show in the result, and at least one."""
    low, high = axis.offset, axis.offset + axis.length
    if padding_mode > EDGE and (low < 0 or high > axis.scaled):
        low, high = 0, axis.scaled
    low = min(max(low, 0), axis.scaled - 1)
    return Span(axis.size, axis.scaled, low, max(min(high, axis.scaled), low + 1))


@helper
def _is_resized(down: Span, across: Span) -> bool:
    return down.size != down.scaled or across.size != across.scaled


@quick
def _measure(axes: Ints, interpolation: int, padding_mode: int, windows: Ints) -> tuple[int, ...]:
    resized = work = taps = rows = 0
    for i in range(len(windows)):
        down, across = (
            _span(_axis(axes, i, 0), padding_mode),
            _span(_axis(axes, i, 1), padding_mode),
        )
        for axis, span in enumerate((down, across)):
            first, count = span.low, span.high - span.low
            if _is_resized(down, across):
                first, count = footprint(span, interpolation)
            windows[i, axis, 0], windows[i, axis, 1] = _axis(axes, i, axis).start + first, count
        if _is_resized(down, across):
            needs = work_sizes(down, across, interpolation)
            work, taps, rows = max(work, needs[0]), max(taps, needs[1]), max(rows, needs[2])
            resized = max(
                resized, 3 * (down.high - down.low) * whole_vectors(across.high - across.low)
            )
    return resized, work, taps, rows


@kernel
def _render(
    data: Bytes, starts: Ints, facts: Records, axes: Ints, interpolation: int, padding_mode: int,
    fill: tuple[int, int, int], out: Bytes, out_starts: Ints, out_facts: Records,
    resized: Bytes, work: Bytes, taps: Any, rows: Ints,
) -> None:  # fmt: skip
    for i in range(len(starts)):
        layout, ys, xs = facts[i], _axis(axes, i, 0), _axis(axes, i, 1)
        down, across = _span(ys, padding_mode), _span(xs, padding_mode)
        source, pitch, plane = data, layout.pitch, layout.plane
        origin = starts[i] + ys.start * pitch + xs.start
        if _is_resized(down, across):
            resample(data, origin, layout, down, across, interpolation, resized, work, taps, rows)
            source, pitch = resized, whole_vectors(across.high - across.low)
            origin, plane = -down.low * pitch - across.low, (down.high - down.low) * pitch
        for channel in range(out_facts[i].channels):
            at = origin + min(channel, layout.channels - 1) * plane
            to = out_starts[i] + channel * out_facts[i].plane
            _arrange(source, at, pitch, ys, xs, padding_mode, fill[channel], out, to)


@helper
def _padded(axis: Axis, pixel: int, padding_mode: int) -> int:
    """Which resized pixel shows at `pixel` of the result, or -1 for the fill."""
    at = axis.offset + (axis.length - 1 - pixel if axis.flip else pixel)
    if 0 <= at < axis.scaled:
        return at
    if padding_mode == CONSTANT:
        return -1
    if padding_mode == EDGE or axis.scaled == 1:
        return min(max(at, 0), axis.scaled - 1)
    period = 2 * axis.scaled - 2 * (padding_mode == REFLECT)
    at %= period
    return at if at < axis.scaled else period - at - (padding_mode != REFLECT)


@routine
def _arrange(
    source: Bytes, origin: int, pitch: int, ys: Axis, xs: Axis, padding_mode: int, fill: int,
    out: Bytes, to: int,
) -> None:  # fmt: skip
    """Crops, pads and flips one plane. It writes nothing outside it."""
    first = min(max(xs.offset, 0), xs.scaled)
    inside = max(min(xs.offset + xs.length, xs.scaled) - first, 0)
    before = min(max(-xs.offset, 0), xs.length)
    before = xs.length - inside - before if xs.flip else before
    if padding_mode == CONSTANT and (
        inside < xs.length or not 0 <= ys.offset <= ys.scaled - ys.length
    ):
        out[to : to + ys.length * xs.length] = fill
    for y in range(ys.length):
        row, line = _padded(ys, y, padding_mode), to + y * xs.length
        if row < 0:
            continue
        at = origin + row * pitch
        _copy(source, at + first, out, line + before, inside, xs.flip)
        if padding_mode != CONSTANT:
            for pad in range(xs.length - inside):
                x = pad if pad < before else pad + inside
                store(out, line + x, get(source, at + _padded(xs, x, padding_mode)))


@helper
def _copy(source: Bytes, at: int, out: Bytes, to: int, count: int, flip: int) -> None:
    if count < 16:
        for x in range(count):
            store(out, to + x, get(source, at + (count - 1 - x if flip else x)))
        return
    for step in range(0, count, 16):
        x = min(step, count - 16)  # The last vector overlaps the one before, and not the next row.
        if flip:
            store(out, to + x, _reversed(load(source, at + count - 16 - x, 16)))
        else:
            store(out, to + x, load(source, at + x, 16))
