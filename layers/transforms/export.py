"""Writes planes out in a framework's layout, normalising them on the way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys, subkeys
from batchwell.layers.transforms.colour import Normalize
from batchwell.layers.transforms.compose import (
    BAND_PIXELS,
    Erased,
    Mixed,
    compose,
    normal_quantiles,
)
from batchwell.layers.transforms.erasing import RandomErasing
from batchwell.layers.transforms.frames import adopted, are_clips, frames_of, per_frame, places
from batchwell.store.cells import Blobs, Bytes, Ints
from batchwell.store.errors import OptionError
from batchwell.store.images.planes import Arrays, arrays_of, sizes_of
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.scratch import aligned
from batchwell.store.native.simd import get, store

_UNMIXED = Mixed(np.empty(0, np.int64), np.empty(0), np.empty((0, 4), np.int64))


@dataclass(frozen=True)
class Export:
    """How one column's planes become arrays. A clip's have its frames as one more axis."""

    channels: int
    channels_first: bool = False
    normalize: Normalize | None = None
    erasings: tuple[tuple[int, RandomErasing], ...] = ()
    """Those that follow `normalize`, numbered by place in the list."""
    precision: str = "float32"
    """Of normalised pixels. numpy has no "bfloat16", so those come as their bits, in uint16."""

    @property
    def dtype(self) -> np.dtype[Any]:
        name = self.precision if self.normalize else "uint8"
        return np.dtype("uint16" if name == "bfloat16" else name)

    def shapes(self, images: Blobs, sizes: Ints | None = None) -> Ints:
        """Each sample's shape, at its own size or at that in `sizes`."""
        sizes = sizes_of(images) if sizes is None else sizes
        channels = np.full(len(images), self.channels)
        axes = [channels, sizes] if self.channels_first else [sizes, channels]
        return np.column_stack([images.facts["frames"], *axes] if are_clips(images) else axes)

    def write(
        self, images: Blobs, keys: Keys, out: NDArray[Any], slots: Ints, mixed: Mixed = _UNMIXED
    ) -> None:
        """Writes sample i to the top left of `out[slots[i]]`."""
        if self.channels == 1 and (images.facts["channels"] > 1).any():
            raise OptionError(
                "A function or a fill gave colour to an image after Grayscale. "
                "Put Grayscale later, or give it num_output_channels=3."
            )
        slots = places(slots * math.prod(out.shape[1:-3]), 1, images)
        shape = out.shape[-3:] if self.channels_first else (self.channels, *out.shape[-3:-1])
        scaling = self.normalize.scaling(self.channels) if self.normalize else None
        planar = self.channels_first or self.channels == 1
        if mixed is _UNMIXED and not self.erasings and out.itemsize != 2:
            _export(arrays_of(frames_of(images)), out.reshape(-1), slots, shape, planar, scaling)
            return
        if scaling is None:
            scaling = np.array([[0] * self.channels, [1] * self.channels], np.float32)
        if mixed is not _UNMIXED:  # A frame's partner is the same frame of the other clip.
            partners = places(mixed.partners * math.prod(out.shape[1:-3]), 1, images)
            mixed = Mixed(partners, *(per_frame(values, images) for values in mixed[1:]))
        frames, is_half = frames_of(images), out.itemsize == 2
        erased = self._erased(frames, per_frame(keys, images))
        target = out.reshape(-1).view(np.uint16 if is_half else out.dtype), slots, shape, planar
        work = aligned(24 * max(BAND_PIXELS, shape[2])).view(np.float32)
        is_bfloat16 = self.precision == "bfloat16" if is_half else None
        compose(arrays_of(frames), scaling, erased, mixed, target, is_bfloat16, work)

    def _erased(self, frames: Blobs, keys: Keys) -> Erased:
        count = len(self.erasings)
        boxes, own = np.empty((count, len(keys), 4), np.int64), np.empty((count, len(keys)), "u8")
        values = np.empty((count, self.channels), np.float32)
        for turn, (number, erasing) in enumerate(self.erasings):
            own[turn], values[turn] = subkeys(keys, number), erasing.values(self.channels)
            boxes[turn] = erasing.boxes(frames, own[turn])
        noise = normal_quantiles() if np.isnan(values).any() else np.empty(0, np.float32)
        return Erased(boxes, own, values, noise)

    def arrays(self, images: Blobs, keys: Keys) -> list[NDArray[Any]]:
        """Each sample as a new array."""
        arrays = []
        for i, shape in enumerate(self.shapes(images).tolist()):
            out = np.empty((1, *shape), self.dtype)
            self.write(images.take(np.array([i])), keys[i : i + 1], out, np.zeros(1, np.int64))
            arrays.append(out[0])
        return arrays

    def held(self, images: Blobs, keys: Keys) -> list["HeldImage"]:
        """Each sample, in memory of its own."""
        planars = Export(self.channels, channels_first=True).arrays(images, keys)
        return [HeldImage(self, planar, keys[i : i + 1]) for i, planar in enumerate(planars)]


class HeldImage:
    """An image that waits as 8-bit planes until its batch's size is known, to be written once."""

    def __init__(self, export: Export, planar: Bytes, keys: Keys) -> None:
        self._export, self._image, self._keys = export, adopted(planar[None]), keys
        self.shape, self.dtype = tuple(export.shapes(self._image)[0].tolist()), export.dtype

    def write(self, out: NDArray[Any]) -> None:
        """Fills the start of each axis of `out`."""
        self._export.write(self._image, self._keys, out[None], np.zeros(1, np.int64))


@kernel
def _export(
    images: Arrays, out: NDArray[Any], slots: Ints, shape: Any, planar: bool, scaling: Any
) -> None:
    (data, starts, facts), (channels, height, width) = images, shape
    for i in range(len(starts)):
        layout = facts[i]
        pixels, plane = height * width, layout.plane if layout.channels == 3 else 0
        # Rows without gaps between them count as one long row.
        has_gaps = layout.pitch != layout.width or layout.width != width
        lines, length = (layout.height, layout.width) if has_gaps else (1, layout.height * width)
        for y in range(lines):
            at, image = starts[i] + y * layout.pitch, slots[i] * channels * pixels
            if planar:
                for channel in range(channels):
                    to = image + channel * pixels + y * width
                    _plane(data, at + channel * plane, out, to, length, scaling, channel)
            else:
                _interleave(data, at, plane, out, image + 3 * y * width, length, scaling)


@helper
def _plane(
    data: Bytes, at: int, out: Any, to: int, length: int, scaling: Any, channel: int
) -> None:
    if scaling is None:
        for x in range(length):
            store(out, to + x, get(data, at + x))
    else:
        a, b = scaling[0, channel], scaling[1, channel]
        for x in range(length):
            store(out, to + x, (np.float32(get(data, at + x)) - a) * b)


@helper
def _interleave(
    data: Bytes, at: int, plane: int, out: Any, to: int, length: int, scaling: Any
) -> None:
    if scaling is None:
        for x in range(length):
            for channel in range(3):
                store(out, to + 3 * x + channel, get(data, at + channel * plane + x))
    else:
        # As tuples they stay in registers, where no store can be taken to change them.
        a = scaling[0, 0], scaling[0, 1], scaling[0, 2]
        b = scaling[1, 0], scaling[1, 1], scaling[1, 2]
        for x in range(length):
            for channel in range(3):
                value = np.float32(get(data, at + channel * plane + x))
                store(out, to + 3 * x + channel, (value - a[channel]) * b[channel])
