"""Columns of numbers."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Blobs, Cells
from batchwell.store.columns.base import MAX_VALUE_BYTES, ColumnType, Values, as_numpy, wrong_kind
from batchwell.store.errors import DataError, OptionError, whole

MAX_AXES = 32


@dataclass(frozen=True, repr=False)
class Array(ColumnType[Cells]):
    """Numbers of one dtype: a scalar, a fixed shape, or a ragged one with `None` where it varies.

    Floats round to the dtype. Overflow, a fraction for an integer or a wrong shape is refused.
    """

    dtype: DTypeLike = "float32"
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            dtype = np.dtype(self.dtype)
        except (TypeError, ValueError):
            dtype = None
        if dtype is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise OptionError(f"An Array holds bools, integers or floats, not {self.dtype!r}.")
        given = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        shape = tuple(None if side is None else whole("A side of shape", side) for side in given)
        if len(shape) > MAX_AXES:
            raise OptionError(f"A value has at most {MAX_AXES} axes, not {len(shape)}.")
        if math.prod(side or 1 for side in shape) * dtype.itemsize > MAX_VALUE_BYTES:
            raise OptionError(f"A value of shape {shape} is past the limit of 2 GiB.")
        self._set(dtype=dtype.name, shape=shape)

    @property
    def varies(self) -> bool:
        return None in self.shape

    @cached_property
    def record(self) -> np.dtype[Any]:
        if self.varies:
            return np.dtype([("size", "<u4"), ("shape", "<u4", (len(self.shape),))])
        return np.dtype((self.dtype, self.shape))

    @property
    def rows_per_step(self) -> int:
        return 64 if self.varies else min(max((1 << 20) // self.record.itemsize, 1), 1 << 16)

    def encode(self, values: Values) -> Cells:
        if not self.varies:
            array = exactly(values, self.dtype)
            self._check_shape(array.shape[1:])
            return array
        arrays = [self._ragged(value) for value in values]
        facts = np.zeros(len(arrays), self.record)
        facts["shape"] = [array.shape for array in arrays]
        return self._blobs([array.tobytes() for array in arrays], facts)

    def decode(self, cells: Cells) -> Values:
        if not isinstance(cells, Blobs):
            return cells
        pairs = zip(cells.views(), cells.facts["shape"].tolist(), strict=True)
        return [np.frombuffer(view, self.dtype).reshape(shape).copy() for view, shape in pairs]

    def _ragged(self, value: object) -> NDArray[Any]:
        array = exactly(value, self.dtype)
        if array.shape == (0,) and self.shape[0] is None:  # [] stands for no points, boxes, ...
            array = array.reshape([side or 0 for side in self.shape])
        self._check_shape(array.shape)
        return array

    def _check_shape(self, found: tuple[int, ...]) -> None:
        sides = zip(self.shape, found, strict=False)
        if len(found) != len(self.shape) or any(want not in (None, got) for want, got in sides):
            raise DataError(f"Expected shape {self.shape}, not {found}.")


def exactly(values: object, dtype: DTypeLike) -> NDArray[Any]:
    """`values` as a new array of `dtype`, refusing any change but the rounding of a float."""
    target = np.dtype(dtype)
    array = _numbers(values, as_integers=target.kind in "iu")
    if array.dtype == target:
        return array.copy()
    with np.errstate(all="ignore"):
        try:
            result = array.astype(target)
        except (OverflowError, ValueError):
            raise wrong_kind(f"numbers that fit {target}", values) from None
        changed = result != array
        if target.kind == "f":
            changed &= np.isinf(result)
        elif target.kind != "b" and array.dtype.kind == "f":
            # A cast may saturate, and the largest integer then equals the float just past it.
            changed |= array >= float(np.iinfo(target.name).max + 1)
    if changed.any():
        raise DataError(f"{array[changed].flat[0]} does not fit {target}.")
    return result


def _numbers(values: object, *, as_integers: bool) -> NDArray[Any]:
    """`values` as an array of numbers, of Python's own where numpy's would change them."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()  # A data frame holds its vectors as an array of arrays.
    array = as_numpy(values)
    if array.dtype.kind in "mMc":
        raise DataError(f"Expected real numbers, not {array.dtype}.")
    # Beside a float, a large integer has been rounded.
    rounded = as_integers and array.dtype.kind == "f" and isinstance(values, list | tuple)
    if array.dtype.kind in "biuf" and not rounded:
        return array
    objects = as_numpy(values, object)
    return np.array(list(map(_number, objects.flat)), object).reshape(objects.shape)


def _number(item: object) -> object:
    if isinstance(item, Real) and not isinstance(item, np.generic):
        return item
    if (scalar := as_numpy(item)).ndim == 0 and scalar.dtype.kind in "biuf":
        return scalar.item()
    raise wrong_kind("a number", item)
