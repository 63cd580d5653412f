"""Tables that are in memory already: dicts of arrays or lists, and pandas' data frames."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Cells, Flags, Ints
from batchwell.store.columns import Array, Bytes, Image, Json, Label, Text, Timestamp
from batchwell.store.columns.base import Values, as_numpy, is_array, wrong_kind
from batchwell.store.errors import DataError, OptionError
from batchwell.store.sources.listing import is_image_name
from batchwell.store.tables.table import UNTYPED, Field, Kind, Table, Wanted, is_file_record

_EXACT_FLOATS = 2**53
"""float64 holds every integer up to this."""


class Held(Field):
    """An array of values, or of objects. Under a `Label` with names, numbers stand for those."""

    def __init__(self, array: NDArray[Any], nulls: Flags | None, kind: Kind | None = None) -> None:
        self._array, self._kind = array, kind
        self._nulls = nulls if nulls is not None and nulls.any() else None
        self._numbered = isinstance(kind, Label) and bool(kind.names) and array.dtype != object

    def __len__(self) -> int:
        return len(self._array)

    def guess(self) -> Kind:
        if self._kind is not None:
            return self._kind
        if self._array.dtype != object:
            return _of_dtype(self._array.dtype, self._array.shape[1:])
        present = self._array if self._nulls is None else self._array[~self._nulls]
        return _of_objects(present.tolist())

    def nulls(self, rows: Ints) -> Flags | None:
        return nulls if self._nulls is not None and (nulls := self._nulls[rows]).any() else None

    def values(self, rows: Ints, kind: Kind) -> Values:
        values = self._array[rows]
        if self._numbered and self._kind is not None and not isinstance(kind, Array):
            return self._kind.originals(values)
        if values.dtype.kind not in "OUST":
            return values
        objects: list[Any] = values.tolist()
        if isinstance(kind, Text) and kind != self._kind:
            return [str(one) if type(one) in (int, Decimal) else one for one in objects]
        if isinstance(kind, Array):
            return [float(one) if type(one) is Decimal else one for one in objects]
        return objects

    def cells(self, rows: Ints, kind: Kind) -> Cells | None:
        return self._array[rows].astype(np.int64) if self._numbered and kind == self._kind else None


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """One object a row, even where the rows are themselves sequences."""
    return np.fromiter(values, object, len(values))


def is_pandas(value: object, name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], name))


def from_dict(columns: Mapping[Any, Any], wanted: Wanted) -> Table:
    """Arrays are not copied, so that a memory map may be larger than memory."""
    return _table(list(columns.items()), wanted)


def from_pandas(frame: Any, wanted: Wanted) -> Table:
    """The frame's columns, after those levels of its index that have names of their own."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    index = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    return _table([*index, *frame.items()], wanted)


def _table(columns: Sequence[tuple[Any, Any]], wanted: Wanted) -> Table:
    picked = wanted.among([str(heading) for heading, _ in columns], "The table")
    fields = {}
    for name, at in picked.items():
        try:
            fields[name] = _held(columns[at][1])
        except (DataError, OptionError) as error:
            raise error.within(f"Column {name!r}") from error.__cause__
    (first, length), *others = ((name, len(field)) for name, field in fields.items())
    for name, other in others:
        if other != length:
            raise DataError(f"Column {first!r} has {length} rows, and {name!r} has {other}.")
    return Table(fields, length, wanted.schema)


def _held(values: Any) -> Held:
    if is_pandas(values, "Series"):
        return _of_series(values)
    if hasattr(values, "to_pylist") or hasattr(values, "to_list"):  # numpy would lose the nulls.
        values = values.to_pylist() if hasattr(values, "to_pylist") else values.to_list()
    if isinstance(values, np.ma.MaskedArray) and values.ndim:
        mask = np.ma.getmaskarray(values).reshape(len(values), math.prod(values.shape[1:]))
        if (partly := mask.any(1) != mask.all(1)).any():
            raise DataError(f"Only part of row {partly.argmax()} is masked.")
        return Held(values.data, np.asarray(mask.all(1)))
    if is_array(values) and (values := as_numpy(values)).ndim and values.dtype != object:
        is_time = values.dtype.kind == "M" and values.ndim == 1
        return Held(values, np.isnat(values) if is_time else None)
    if isinstance(values, str | bytes | Mapping | set) or not np.iterable(values):
        raise OptionError(str(wrong_kind("an array or a list of rows", values)))
    values = list(values)
    return Held(objects(values), np.array([value is None for value in values], bool))


def _of_series(series: Any) -> Held:
    if series.dtype.name.startswith("dictionary<"):  # Arrow's kind of categorical.
        series = series.array.__arrow_array__().to_pandas()
    dtype, nulls = series.dtype, series.isna().to_numpy()
    if dtype.name == "category":
        classes, codes = dtype.categories, series.cat.codes.to_numpy(copy=True)
        if classes.dtype.kind in "iu" and len(classes):
            return Held(classes.to_numpy()[codes], nulls, Label(grow=False))
        return Held(codes, nulls, Label(list(map(str, classes)), grow=True))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":  # Here NaN is a number, and NaT a null.
        return Held(series.to_numpy(copy=True), nulls if dtype.kind == "M" else None)
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        return Held(series.to_numpy(dtype.numpy_dtype, na_value=0, copy=True), nulls)
    if getattr(dtype, "tz", None):
        return Held(series.dt.tz_convert(None).to_numpy(copy=True), nulls)
    return Held(objects(series.tolist()), nulls)


def _of_dtype(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Kind:
    if dtype.kind in "biuf" and dtype.itemsize <= 8:
        return Array(dtype, tuple(side or None for side in shape))
    if dtype.kind in "UT":
        return Json() if shape else Text()
    if dtype.kind == "S" and not shape:
        return Bytes()
    if dtype.kind == "M" and not shape:
        unit = np.datetime_data(dtype)[0]
        return Timestamp(unit if unit in ("ms", "us", "ns") else "s")
    raise DataError(f"No column type holds {dtype}. {UNTYPED}")


def _of_objects(values: list[Any]) -> Kind:
    types = set(map(type, values))

    def all_are(*kinds: Any) -> bool:
        return all(issubclass(found, kinds) for found in types)

    if all_are(str):
        return Text()
    if all_are(bytes, bytearray, memoryview):
        return Bytes()
    if all_are(os.PathLike):
        return Image() if all(is_image_name(str(path)) for path in values) else Bytes()
    if all(hasattr(found, "getbands") for found in types) or all(map(is_file_record, values)):
        return Image()
    if all_are(date, np.datetime64):
        finer = any(
            getattr(one, "nanosecond", getattr(one, "dtype", 0) == "M8[ns]") for one in values
        )
        return Timestamp("ns" if finer else "us")
    if all_are(bool, np.bool_):
        return Array("bool")
    if all_are(Real, Decimal):
        return _of_numbers(values, types)
    if all(isinstance(value, list | tuple) or is_array(value) for value in values):
        return _of_arrays(values)
    return Json()


def _of_numbers(values: list[Any], types: set[type]) -> Kind:
    """Json is what keeps the integers that no dtype does."""
    if len(types) == 1 and isinstance(values[0], np.generic):
        return Array(values[0].dtype)
    wholes = tuple(found for found in types if issubclass(found, Integral))
    integers = [int(value) for value in values if isinstance(value, wholes)] if wholes else [0]
    low, high = min(integers), max(integers)
    if len(wholes) < len(types):
        return Array("float64") if max(-low, high) <= _EXACT_FLOATS else Json()
    if low >= -(2**63) and high < 2**63:
        return Array("int64")
    return Array("uint64") if low >= 0 and high < 2**64 else Json()


def _of_arrays(values: list[Any]) -> Kind:
    try:
        layouts = {(array.dtype, array.shape) for array in map(as_numpy, values)}
    except DataError:
        return Json()
    filled = [layout for layout in layouts if layout[1] != (0,)]  # [] has no dtype of its own.
    if not filled:
        return Json()
    dtypes, shapes = zip(*filled, strict=True)
    if len(set(map(len, shapes))) > 1 or any(dtype.kind not in "biuf" for dtype in dtypes):
        return Json()
    sides = [(s[0] or None) if len(set(s)) == 1 else None for s in zip(*shapes, strict=True)]
    if len(filled) < len(layouts):
        sides[0] = None
    kind: Kind = Array(np.result_type(*dtypes))
    if kind == Array("float64") and any(map(_may_have_large_integers, values)):
        numbers = [number for value in values for number in as_numpy(value, object).flat]
        kind = _of_numbers(numbers, set(map(type, numbers)))
    return Array(kind.dtype, tuple(sides)) if isinstance(kind, Array) else kind


def _may_have_large_integers(value: Any) -> bool:
    """numpy rounds them beside a float, and one past int64 beside a smaller one."""
    array = np.asarray(value)
    is_floats = array.dtype.kind == "f" and is_array(value)
    return not is_floats and bool((np.abs(array) >= _EXACT_FLOATS).any())
