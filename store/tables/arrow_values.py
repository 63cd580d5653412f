"""Arrow arrays without nulls, as the values and cells of a column type."""

import json
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Cells, allocate
from batchwell.store.columns import Array, Label, Text, Timestamp
from batchwell.store.columns.base import MAX_VALUE_BYTES, FileType, Values
from batchwell.store.errors import DataError
from batchwell.store.tables.arrow_types import (
    array_of,
    is_list,
    is_number,
    is_text,
    is_utf8,
    pa,
    pc,
    tensor_layout,
)
from batchwell.store.tables.cell_text import from_json
from batchwell.store.tables.table import Kind

_AS_JSON = "To keep it as it is, give this column the type bw.Json() in schema."


def values_of(array: "pa.Array", kind: Kind) -> Values:
    try:
        return _values(_bare(array), kind)
    except (pa.ArrowException, UnicodeDecodeError, KeyError, OverflowError) as error:
        raise DataError(f"{array.type} does not convert to {kind}: {error}") from error


def cells_of(array: "pa.Array", kind: Kind) -> Cells | None:
    """The cells of text and of names, without a Python object for each row."""
    if not len(array):
        return None
    if isinstance(kind, Label) and isinstance(array, pa.DictionaryArray):
        if not kind.names or not is_text(array.type.value_type):
            return None
        numbers = pc.index_in(array.dictionary, pa.array(kind.names, array.type.value_type))
        numbers = numbers.take(array.indices)
        return None if numbers.null_count else np.array(numbers, np.int64)
    if not isinstance(kind, Text) or not is_text(array.type) or not is_utf8(array):
        return None
    array = array.cast(pa.large_string())
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    if (size := ends[-1] - ends[0]) > MAX_VALUE_BYTES:
        return None
    facts, copy = np.empty(len(array), kind.record), allocate(size)
    facts["size"], copy[:size] = np.diff(ends), np.frombuffer(data, np.uint8, size, ends[0])
    return Blobs(copy, ends[:-1] - ends[0], facts)


def _bare(array: "pa.Array") -> "pa.Array":
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary_decode()
    if isinstance(array, pa.FixedShapeTensorArray):
        layout, rows = tensor_layout(array.type), np.arange(len(array))
        array = array.storage.flatten()
        if not layout.flags.c_contiguous:
            array = array.take(np.add.outer(rows * layout.size, layout).ravel())
        for side in reversed(layout.shape):
            array = pa.FixedSizeListArray.from_arrays(array, side)
    if not isinstance(array, pa.ExtensionArray):
        return array
    if array.type.extension_name == "arrow.uuid":
        return pa.array([str(UUID(bytes=one)) for one in array.storage.to_pylist()], pa.string())
    return array.storage


def _values(array: "pa.Array", kind: Kind) -> Values:
    arrow = array.type
    if isinstance(kind, Text):
        array = array.cast(pa.large_string())
    elif (numbers := array_of(kind)) is not None or isinstance(kind, Label):
        if is_list(arrow) or is_number(arrow) or pa.types.is_decimal(arrow):
            return _numbers(array, numbers or Array("int64"))
    elif isinstance(kind, Timestamp):
        if pa.types.is_timestamp(arrow) or pa.types.is_date(arrow):
            return _numpy(array)
    elif not isinstance(kind, FileType):
        if is_text(arrow):
            return list(map(from_json, array.to_pylist()))
        return list(map(_json_ready, array.to_pylist(maps_as_pydicts="strict")))
    values: list[Any] = array.to_pylist()
    return values


def _numbers(array: "pa.Array", kind: Array) -> Values:
    """One array if the rows have one shape, and otherwise an array for each row."""
    shapes = np.empty((len(array), 0), np.int64)
    while is_list(array.type) and not array.null_count:
        lengths, counts = _numpy(pc.list_value_length(array)), shapes.prod(1)
        sides = np.full(len(shapes), getattr(array.type, "list_size", 0))
        sides[counts > 0] = lengths[(counts.cumsum() - counts)[counts > 0]]
        if (sides.repeat(counts) != lengths).any():
            raise DataError(f"Its lists differ in length, so it is not an array. {_AS_JSON}")
        shapes, array = np.c_[shapes, sides], array.flatten()
    if array.null_count:
        raise DataError(f"An array cannot have a null among its numbers. {_AS_JSON}")
    if pa.types.is_decimal(array.type):  # By way of text, which rounds to the nearest float.
        array = array.cast(pa.string()).cast(pa.float64() if array.type.scale > 0 else pa.int64())
    flat = _numpy(array)
    if not len(shapes):
        return [] if kind.varies else np.empty(0, kind.record)
    if not kind.varies and (shapes == shapes[0]).all():
        return flat.reshape(len(shapes), *shapes[0])
    if shapes.shape[1] == len(kind.shape):  # An empty list does not say what its items would be.
        empty = np.cumprod(shapes, 1)[:, :-1] == 0
        shapes[:, 1:] = np.where(empty, [side or 0 for side in kind.shape[1:]], shapes[:, 1:])
    pieces = np.split(flat, shapes.prod(1).cumsum()[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes.tolist(), strict=True)]


def _numpy(array: "pa.Array") -> NDArray[Any]:
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return values


def _json_ready(value: Any) -> Any:
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else json.dumps(key, default=str) for key in value)
        return dict(zip(keys, map(_json_ready, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_json_ready, value))
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if isinstance(value, date | time) else value
