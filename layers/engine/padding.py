"""Stacks values of different sizes, with padding after each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.layers.transforms.export import HeldImage
from batchwell.store.cells import Ints
from batchwell.store.columns.base import as_numpy, wrong_kind
from batchwell.store.errors import DataError

Take: TypeAlias = Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]
"""Gives an uninitialised array under a name, as the pool does."""

NO_LABEL = -1


@dataclass(frozen=True)
class Padding:
    """Pads `axes` of each value to `lengths`, or else to the batch's largest.

    A value is an array, or like boxes a dict of arrays that agree on those axes.
    """

    axes: tuple[int, ...]
    lengths: tuple[int, ...] | None
    fill: int = 0

    def check(self, value: object) -> None:
        """Refuses a value that has no padded form."""
        arrays = list(map(_as_array, value.values() if isinstance(value, Mapping) else [value]))
        if not arrays or any(
            a.dtype.kind not in "biufc" or len(a.shape) <= self.axes[-1] for a in arrays
        ):
            raise wrong_kind(f"an array of {self.axes[-1] + 1} or more axes to pad", value)
        size, *others = ([array.shape[axis] for axis in self.axes] for array in arrays)
        if any(other != size for other in others):
            raise DataError(f"Its arrays differ in length: {[size, *others]}.")
        if self.lengths and any(map(int.__gt__, size, self.lengths)):
            raise DataError(f"Its size is {size}, and padded allows {list(self.lengths)}.")

    def stack(self, name: str, values: Sequence[Any], take: Take) -> tuple[Any, Ints]:
        """The values as one, and their sizes: (N,) for one padded axis, or else (N, axes)."""
        keys = {frozenset(value) if isinstance(value, Mapping) else None for value in values}
        if len(keys) > 1:
            raise DataError(f"Column {name!r} cannot be padded: its rows have different keys.")
        if keys == {None}:
            return self._stack_arrays(name, list(map(_as_array, values)), take)
        stacked = {}
        for key in values[0]:
            padding = replace(self, fill=NO_LABEL) if key == "labels" else self
            stacked[key], sizes = padding.stack(f"{name}.{key}", [v[key] for v in values], take)
        return stacked, sizes

    def _stack_arrays(self, name: str, arrays: list[Any], take: Take) -> tuple[Any, Ints]:
        rests = {tuple(s for i, s in enumerate(a.shape) if i not in self.axes) for a in arrays}
        if len(rests) > 1:
            raise DataError(
                f"Column {name!r} cannot be padded: its other axes differ, {sorted(rests)[:2]}."
            )
        shapes = np.array([array.shape for array in arrays], np.int64)
        sizes, shape = shapes.take(self.axes, 1), shapes[0].copy()
        shape[list(self.axes)] = self.lengths or sizes.max(0)
        dtype = np.result_type(*{array.dtype for array in arrays})
        out = take(name, (len(arrays), *shape.tolist()), dtype)
        fill = np.array(self.fill).astype(dtype)
        if self.axes == (0,):
            out[...] = fill
            out[np.arange(shape[0]) < sizes] = np.concatenate(arrays)
            return out, sizes[:, 0]
        for slot, array in zip(out, arrays, strict=True):
            inside = tuple(map(slice, array.shape))
            if isinstance(array, HeldImage):
                array.write(slot)
            else:
                slot[inside] = array
            for axis in self.axes:
                slot[*inside[:axis], array.shape[axis] :] = fill
        return out, sizes if len(self.axes) > 1 else sizes[:, 0]


def _as_array(value: object) -> NDArray[Any] | HeldImage:
    return value if isinstance(value, HeldImage) else as_numpy(value)
