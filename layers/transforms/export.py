"""Writes planes out in a framework's layout, normalising them on the way."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.transforms.colour import Normalize
from batchwell.store.cells import Blobs, Bytes, Ints
from batchwell.store.errors import OptionError
from batchwell.store.images.planes import Arrays, arrays_of, packed
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.simd import get, store


def export(
    images: Blobs, out: NDArray[Any], slots: Ints, channels_first: bool, normalize: Normalize | None
) -> None:
    """Writes image i to the top left of `out[slots[i]]`. `out` is float32 if normalised."""
    shape = out.shape[1:] if channels_first else (out.shape[3], *out.shape[1:3])
    channels = shape[0]
    if channels == 1 and (images.facts["channels"] > 1).any():
        raise OptionError(
            "A function or a fill gave colour to an image after Grayscale. "
            "Put Grayscale later, or give it num_output_channels=3."
        )
    scaling = normalize.scaling(channels) if normalize else None
    planar = channels_first or channels == 1
    _export(arrays_of(images), out.reshape(-1), slots, shape, planar, scaling)


def as_arrays(
    images: Blobs, channels: int, channels_first: bool, normalize: Normalize | None
) -> list[NDArray[Any]]:
    """Each image as a new array."""
    arrays = []
    for i, size in enumerate(images.facts[["height", "width"]].tolist()):
        shape = (channels, *size) if channels_first else (*size, channels)
        out = np.empty((1, *shape), np.float32 if normalize else np.uint8)
        export(images.take(np.array([i])), out, np.zeros(1, np.int64), channels_first, normalize)
        arrays.append(out[0])
    return arrays


class HeldImage:
    """An image that waits as 8-bit planes until its batch's size is known, to be written once."""

    def __init__(self, planar: Bytes, channels_first: bool, normalize: Normalize | None) -> None:
        self._planar, self._manner = planar, (channels_first, normalize)
        self.shape = planar.shape if channels_first else (*planar.shape[1:], len(planar))
        self.dtype = np.dtype(np.float32 if normalize else np.uint8)

    def write(self, out: NDArray[Any]) -> None:
        """Fills the top left of `out`."""
        starts, facts, _ = packed(np.array([self._planar.shape[1:]]), len(self._planar))
        image = Blobs(self._planar.reshape(-1), starts, facts)
        export(image, out[None], np.zeros(1, np.int64), *self._manner)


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
