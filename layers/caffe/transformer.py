"""Caffe's `transform_param`: crop, then `(pixel - mean) * scale`, then mirror."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys, subkeys, uniforms
from batchwell.layers.transforms.geometry import Geometry
from batchwell.layers.transforms.plan import Plan
from batchwell.store.cells import Ints
from batchwell.store.errors import DataError, OptionError
from batchwell.store.native.jit import kernel

Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True)
class CropAndMirror(Geometry):
    """Keeps a square of `size`, or with 0 the whole image. It never pads, as Caffe does not."""

    size: int
    anywhere: bool
    mirror: bool
    mean_size: tuple[int, ...] | None
    """The size that every image must have, where there is a mean file."""

    crops = True

    def plan(self, plan: Plan, keys: Keys) -> None:
        if self.mean_size:
            wrong = (plan.length != self.mean_size).any(1)
            _reject(plan, wrong, f"and mean_file is {list(self.mean_size)}")
        draws = uniforms(keys, 3)
        if self.size:
            spare = plan.length - self.size
            _reject(plan, spare.min(1) < 0, f"too small for crop_size {self.size}")
            offsets = (draws[:, :2] * (spare + 1)).astype(np.int64) if self.anywhere else spare // 2
            plan.crop(offsets, (self.size, self.size))
        if self.mirror:
            plan.flip[:, 1] ^= draws[:, 2] < 0.5

    def replay(self, size: Sequence[int], keys: Keys, number: int) -> Plan:
        """What it does, as transform `number` of a loader, to samples of this size."""
        plan = Plan(np.full((len(keys), 2), size), raise_at_once)
        self.plan(plan, subkeys(keys, number))
        return plan


def _reject(plan: Plan, wrong: NDArray[np.bool_], problem: str) -> None:
    for i in wrong.nonzero()[0].tolist():
        plan.reject(i, DataError(f"Its height and width are {plan.length[i].tolist()}, {problem}."))


def raise_at_once(_: int, error: Exception) -> None:
    """In place of the engine's note of a bad row, since a layer never skips one."""
    raise error


def moved(arrays: NDArray[Any], plan: Plan) -> NDArray[Any]:
    """Crops and mirrors (N, C, H, W) numbers, which the engine would do only to images."""
    height, width = plan.length[0]
    windows = zip(arrays, plan.offset.tolist(), plan.flip[:, 1].tolist(), strict=True)
    return np.stack(
        [
            array[:, top : top + height, left : left + width][..., :: -1 if flip else 1]
            for array, (top, left), flip in windows
        ]
    )


class Scaling:
    """Writes `(pixel - mean) * scale` into a top, in one pass over a cropped batch."""

    def __init__(self, mean: Floats, scale: float) -> None:
        """`mean` is a mean file's (C, H, W), or (C, 1, 1), or (1, 1, 1) for all channels."""
        self._means, self._scale = np.stack([mean, mean[..., ::-1]]), scale
        self.size = mean.shape[1:] if mean[0].size > 1 else None
        """The size of a mean that varies with the pixel's place before the crop."""

    def write(self, batch: NDArray[Any], reverse: bool, plan: Plan | None, out: Floats) -> None:
        """`reverse` turns RGB into BGR first. `plan` is the crop's, and is needed with a `size`."""
        channels, means = batch.shape[1], self._means
        if means.shape[1] != channels and (self.size or means.shape[1] > 1):
            option = "mean_file" if self.size else "mean_value"
            raise OptionError(f"{option} has {means.shape[1]} channels, and the data {channels}.")
        pixels = np.ascontiguousarray(batch, np.uint8 if batch.dtype == np.uint8 else np.float32)
        if self.size and plan:
            flips, lefts = plan.flip[:, 1], plan.offset[:, 1]
            lefts = np.where(flips, self.size[1] - batch.shape[3] - lefts, lefts)
            places = np.stack([flips, plan.offset[:, 0], lefts], 1)
            _scale_by_place(pixels, reverse, means, places, self._scale, out)
        else:
            flat = len(batch), channels, -1
            _scale(pixels.reshape(flat), reverse, means[0].ravel(), self._scale, out.reshape(flat))


@kernel
def _scale(batch: NDArray[Any], reverse: bool, means: Floats, scale: float, out: Floats) -> None:
    """Takes each plane as one row, since those of a small image are too short for vectors."""
    count, channels, size = batch.shape
    for i in range(count):
        for channel in range(channels):
            plane, to = batch[i, channels - 1 - channel if reverse else channel], out[i, channel]
            mean = means[channel % len(means)]
            for x in range(size):
                to[x] = (np.float32(plane[x]) - mean) * scale


@kernel
def _scale_by_place(
    batch: NDArray[Any], reverse: bool, means: Floats, places: Ints, scale: float, out: Floats
) -> None:
    """`means` is the mean as it stands, and mirrored. `places` has (mirrored, top, left)."""
    count, channels, height, width = batch.shape
    for i in range(count):
        for channel in range(channels):
            plane = batch[i, channels - 1 - channel if reverse else channel]
            mean = means[places[i, 0], channel]
            for y in range(height):
                line, to = plane[y], out[i, channel, y]
                less = mean[places[i, 1] + y][places[i, 2] :]
                for x in range(width):
                    to[x] = (np.float32(line[x]) - less[x]) * scale
