"""Carries out plans: resizes, crops, pads and flips, and touches only the pixels that it needs."""

import numpy as np

from batchwell.layers.transforms.frames import frames_of, per_frame, places, regrouped
from batchwell.layers.transforms.plan import CONSTANT, EDGE, REFLECT, Axis, Plan, axis_of
from batchwell.layers.transforms.resample import Memory, Span, footprint, resample, work_sizes
from batchwell.store.cells import Blobs, Bytes, Ints
from batchwell.store.images.planes import Arrays, arrays_of, packed
from batchwell.store.native.jit import helper, kernel, quick, routine
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import get, load, shuffler, store, whole_vectors

_reversed_16, _reversed_64 = shuffler(range(15, -1, -1)), shuffler(range(63, -1, -1))


class Rendering:
    """A settled plan. `windows` is the part of each image that has to be decoded."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.windows = np.empty((len(plan.size), 2, 2), np.int64)
        self._needs = _measure(plan.axes, plan.interpolation, plan.padding_mode, self.windows)

    @property
    def sizes(self) -> Ints:
        """Each result's height and width."""
        return self._plan.length

    def to_scratch(
        self, images: Blobs, scratch: Scratch, name: object, in_colour: bool = False
    ) -> Blobs:
        """The results, end to end in `scratch` under `name`. Gray stays one plane if it can."""
        channels = per_frame(images.facts["channels"], images)
        fills = self._plan.fill, self._plan.warp and self._plan.warp.fill
        if in_colour or any(len(set(fill or ())) > 1 for fill in fills):
            channels = np.where(channels == 1, 3, channels)
        starts, facts, size = packed(per_frame(self.sizes, images), channels)
        results = Blobs(scratch.take(name, size), starts, facts)
        self._run(images, scratch, results)
        return regrouped(results, images)

    def to_batch(self, images: Blobs, scratch: Scratch, out: Bytes, slots: Ints) -> None:
        """Writes result i to `out[slots[i]]`, which is (channels, height, width) for each frame."""
        facts = packed(per_frame(self.sizes, images), out.shape[-3])[1]
        starts = places(slots * out.strides[0], out.strides[1], images)
        self._run(images, scratch, Blobs(out.reshape(-1), starts, facts))

    def _run(self, images: Blobs, scratch: Scratch, results: Blobs) -> None:
        plan, (resized, work, taps) = self._plan, self._needs
        memory = (
            scratch.take("resized", resized),
            scratch.take("resample", work),
            scratch.take("taps", taps, np.int32),
            scratch.take("shares", taps, np.float64),
        )
        manner = plan.interpolation, plan.padding_mode, plan.fill
        axes = per_frame(plan.axes, images, 1)
        _render(arrays_of(frames_of(images)), axes, *manner, arrays_of(results), memory)
        if warp := plan.warp:
            warp._replace(matrices=per_frame(warp.matrices, images)).apply(results, scratch)


@helper
def _span(axis: Axis, padding_mode: int) -> Span:
    """The resized pixels that show in the result, and at least one."""
    low, high = axis.offset, axis.offset + axis.length
    if padding_mode > EDGE and (low < 0 or high > axis.scaled):
        low, high = 0, axis.scaled
    low = min(max(low, 0), axis.scaled - 1)
    return Span(axis.size, axis.scaled, low, max(min(high, axis.scaled), low + 1), axis.mirrored)


@helper
def _is_resized(down: Span, across: Span) -> bool:
    return down.size != down.scaled or across.size != across.scaled


@quick
def _measure(axes: Ints, interpolation: int, padding_mode: int, windows: Ints) -> tuple[int, ...]:
    """Fills in `windows`, and returns how many items each part of `Memory` needs."""
    resized = work = taps = 0
    for i in range(len(windows)):
        ys, xs = axis_of(axes, i, 0), axis_of(axes, i, 1)
        down, across = _span(ys, padding_mode), _span(xs, padding_mode)
        for axis, span in enumerate((down, across)):
            first, count = span.low, span.high - span.low
            if _is_resized(down, across):
                first, count = footprint(span, interpolation)
            windows[i, axis, 0], windows[i, axis, 1] = (ys, xs)[axis].start + first, count
        if _is_resized(down, across):
            needs = work_sizes(down, across, interpolation)
            resized, work, taps = max(resized, needs[0]), max(work, needs[1]), max(taps, needs[2])
    return resized, work, taps


@kernel
def _render(
    images: Arrays,
    axes: Ints,
    interpolation: int,
    padding_mode: int,
    fill: tuple[int, int, int],
    results: Arrays,
    memory: Memory,
) -> None:
    (data, starts, facts), (out, out_starts, out_facts) = images, results
    for i in range(len(starts)):
        layout, ys, xs = facts[i], axis_of(axes, i, 0), axis_of(axes, i, 1)
        down, across = _span(ys, padding_mode), _span(xs, padding_mode)
        source, pitch, plane = data, layout.pitch, layout.plane
        origin = starts[i] + ys.start * pitch + xs.start
        if _is_resized(down, across):
            resample(data, origin, layout, down, across, interpolation, memory)
            source, pitch = memory[0], whole_vectors(across.high - across.low)
            origin, plane = -down.low * pitch - across.low, (down.high - down.low) * pitch
        for channel in range(out_facts[i].channels):
            at = origin + min(channel, layout.channels - 1) * plane
            to = out_starts[i] + channel * out_facts[i].plane
            _arrange((source, at, pitch), ys, xs, padding_mode, fill[channel], out, to)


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
    plane: tuple[Bytes, int, int], ys: Axis, xs: Axis, mode: int, fill: int, out: Bytes, to: int
) -> None:
    """Crops, pads and flips one plane into `out[to:]`, and writes nothing past the result."""
    source, origin, pitch = plane
    # Each row is `before` pixels of padding, `inside` pixels from `first` on, and more padding.
    first = min(max(xs.offset, 0), xs.scaled)
    inside = max(min(xs.offset + xs.length, xs.scaled) - first, 0)
    before = min(max(-xs.offset, 0), xs.length)
    before = xs.length - inside - before if xs.flip else before
    is_padded = inside < xs.length or not 0 <= ys.offset <= ys.scaled - ys.length
    if mode == CONSTANT and is_padded:
        out[to : to + ys.length * xs.length] = fill
    for y in range(ys.length):
        row, line = _padded(ys, y, mode), to + y * xs.length
        if row < 0:
            continue
        at = origin + row * pitch
        _copy(source, at + first, out, line + before, inside, xs.flip)
        if mode != CONSTANT:
            for pad in range(xs.length - inside):
                x = pad if pad < before else pad + inside
                store(out, line + x, get(source, at + _padded(xs, x, mode)))


@helper
def _copy(source: Bytes, at: int, out: Bytes, to: int, count: int, flip: int) -> None:
    """A row's last vector overlaps the one before it, so as not to overlap the next row."""
    if count >= 64:
        for step in range(0, count, 64):
            x = min(step, count - 64)
            wide = load(source, at + (count - 64 - x if flip else x), 64)
            store(out, to + x, _reversed_64(wide) if flip else wide)
    elif count >= 16:
        for step in range(0, count, 16):
            x = min(step, count - 16)
            short = load(source, at + (count - 16 - x if flip else x), 16)
            store(out, to + x, _reversed_16(short) if flip else short)
    else:
        for x in range(count):
            store(out, to + x, get(source, at + (count - 1 - x if flip else x)))
