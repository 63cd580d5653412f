"""What geometry is to do to each image, settled from its size before any pixel is decoded."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from batchwell.layers.transforms.warp import Warp
from batchwell.store.cells import Ints
from batchwell.store.native.jit import helper

INTERPOLATIONS = ["nearest", "bilinear", "bicubic", "aliased bilinear"]
NEAREST, BILINEAR, BICUBIC, ALIASED = range(4)
PADDING_MODES = ["constant", "edge", "reflect", "symmetric"]
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)


class Axis(NamedTuple):
    """One image's plan along one axis, in the order in which it is carried out."""

    start: int  # Take `size` pixels from `start`,
    size: int
    scaled: int  # resize them to `scaled`,
    mirrored: int  # settling ties as in a mirror if a flip came first,
    offset: int  # take `length` of those from `offset`, padding what lies outside,
    length: int
    flip: int  # and perhaps reverse them.


@helper
def axis_of(axes: Ints, i: int, axis: int) -> Axis:
    """Image i's share of `Plan.axes`, for rows (0) or columns (1)."""
    a = axes[:, i, axis]
    return Axis(a[0], a[1], a[2], a[3], a[4], a[5], a[6])


class Plan:
    """The fields of `Axis`, each as an (images, 2) array for rows and columns."""

    length: Ints
    """The size of each image as it now looks."""

    def __init__(self, sizes: Ints, reject: Callable[[int, Exception], None]) -> None:
        self.axes = np.zeros((len(Axis._fields), *sizes.shape), np.int64)
        self.start, self.size, self.scaled, self.mirrored = self.axes[:4]
        self.offset, self.length, self.flip = self.axes[4:]
        self.size[:] = self.scaled[:] = self.length[:] = sizes
        self.interpolation, self.padding_mode, self.fill = BILINEAR, CONSTANT, (0, 0, 0)
        self.warp: Warp | None = None
        """What is done to the result, last of all."""
        self.reject = reject
        """Takes the place of an image that a transform cannot handle, and the reason."""

    def take(self, start: Ints, size: Ints) -> None:
        """Keeps a window of the image as it now looks. Comes before `resize`."""
        self.start[:] = self._unflipped(start, size)
        self.size[:] = size

    def resize(self, size: Ints | tuple[int, int], interpolation: int) -> None:
        """Resizes the image as it now looks. Comes before `crop`."""
        self.scaled[:] = self.length[:] = size
        self.mirrored[:], self.interpolation = self.flip, interpolation

    def crop(self, offset: Ints, length: Ints | tuple[int, int]) -> None:
        """Keeps a window of the image as it now looks, which may reach outside it. Comes last."""
        self.offset[:] = self._unflipped(offset, length)
        self.length[:] = length

    def _unflipped(self, start: Ints, size: Ints | tuple[int, int]) -> Ints:
        return np.where(self.flip, self.length - start - size, start) if self.flip.any() else start
