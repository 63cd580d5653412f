"""Which Arrow type holds each column type, and the other way round."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import (
    Array,
    Audio,
    Bytes,
    Embedding,
    Image,
    Json,
    Label,
    Points,
    Text,
    Timestamp,
    Video,
)
from batchwell.store.columns.base import FileType
from batchwell.store.errors import DataError, MissingExtraError
from batchwell.store.tables.table import UNTYPED, Kind, described_type

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError as error:
    raise MissingExtraError.of("arrow") from error

__all__ = ["pa", "pc", "pq"]

TYPE_KEY = b"batchwell.type"

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT, _BYTES = (pa.string(), pa.large_string()), (pa.binary(), pa.large_binary())


def array_of(kind: Kind) -> Array | None:
    """The `Array` whose cells `kind` has, if it holds plain numbers."""
    if isinstance(kind, Embedding | Points):
        return kind.array
    return kind if isinstance(kind, Array) else None


def arrow_type(kind: Kind) -> "pa.DataType":
    """Text, Json and any type without a form of its own are text: the last as JSON."""
    if isinstance(kind, Label):
        return pa.dictionary(pa.int32(), pa.string()) if kind.names else pa.int64()
    if isinstance(kind, Timestamp):
        return pa.timestamp(kind.unit, "UTC")
    if (array := array_of(kind)) is None:
        return pa.large_binary() if isinstance(kind, FileType) else pa.large_string()
    nested = pa.from_numpy_dtype(array.dtype)
    for side in reversed(array.shape):
        nested = pa.large_list(nested) if side is None else pa.list_(nested, side)
    return nested


def is_list(arrow: "pa.DataType") -> bool:
    return isinstance(arrow, _LISTS) and not isinstance(arrow, pa.MapType)


def is_text(arrow: "pa.DataType") -> bool:
    return arrow in _TEXT


def is_utf8(texts: "pa.Array") -> bool:
    """Arrow takes its text on trust, even from a file."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def plain_type(arrow: "pa.DataType") -> "pa.DataType":
    """`arrow` without views, which most of Arrow's functions do not take.

    Nor has it narrow indices, which could not number the categories of several pieces together.
    """
    if arrow in (pa.string_view(), pa.binary_view()):
        return pa.large_string() if arrow == pa.string_view() else pa.large_binary()
    if isinstance(arrow, pa.DictionaryType):
        return pa.dictionary(pa.int32(), plain_type(arrow.value_type), arrow.ordered)
    if isinstance(arrow, pa.StructType):
        return pa.struct([field.with_type(plain_type(field.type)) for field in arrow])
    if is_list(arrow) and (inner := plain_type(arrow.value_type)) != arrow.value_type:
        return pa.large_list(inner)
    return arrow


def declared_types(schema: "pa.Schema") -> dict[str, Kind]:
    """The types that batchwell or Hugging Face noted when they wrote the table."""
    kinds: dict[str, Kind] = {}
    try:
        noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        for name, feature in noted.get("info", {}).get("features", {}).items():
            match feature:
                case {"_type": "ClassLabel", "names": names}:
                    kinds[name] = Label(_distinct(names))
                case {"_type": "Audio" | "Video" as media}:
                    kinds[name] = Audio() if media == "Audio" else Video()
                case {"_type": "Pdf" | "Nifti"}:
                    kinds[name] = Bytes()
                case {"_type": "Array2D" | "Array3D" | "Array4D" | "Array5D", "dtype": dtype}:
                    if dtype != "string":
                        kinds[name] = Array(dtype, tuple(feature["shape"]))
        for field in schema:
            if text := (field.metadata or {}).get(TYPE_KEY):
                kinds[field.name] = described_type(json.loads(text))
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise DataError(f"The column types in its metadata are damaged: {error}") from error
    return kinds


def _distinct(names: Iterable[str]) -> list[str]:
    """ImageNet has two classes named crane. The second takes its number as well."""
    firsts: dict[str, int] = {}
    return [
        name if firsts.setdefault(name, at) == at else f"{name} ({at})"
        for at, name in enumerate(names)
    ]


def guessed_type(arrow: "pa.DataType", arrays: Iterable["pa.Array"]) -> Kind:
    """The type for a column of `arrow`. Its `arrays` are read only where they decide."""
    if isinstance(arrow, pa.DictionaryType):
        if not is_text(arrow.value_type):
            whole, values = pa.types.is_integer(arrow.value_type), (a.dictionary for a in arrays)
            return Label(grow=False) if whole else guessed_type(arrow.value_type, values)
        names = dict.fromkeys(name for one in arrays for name in one.dictionary.to_pylist())
        return Label([name for name in names if name is not None], grow=True)
    if isinstance(arrow, pa.BaseExtensionType):
        return _of_extension(arrow, arrays)
    if pa.types.is_decimal(arrow):
        if arrow.scale > 0:
            return Array("float64")
        ends = (end for one in arrays for end in pc.min_max(one).as_py().values() if end)
        return Array("int64") if all(-(2**63) <= end < 2**63 for end in ends) else Text()
    if is_text(arrow) or pa.types.is_null(arrow) or pa.types.is_time(arrow):
        return Text()
    if arrow in _BYTES or pa.types.is_fixed_size_binary(arrow):
        return Bytes()
    if pa.types.is_timestamp(arrow) or pa.types.is_date(arrow):
        return Timestamp(getattr(arrow, "unit", "s"))
    if isinstance(arrow, pa.StructType) and {field.name for field in arrow} == {"bytes", "path"}:
        return Image()
    if (array := _of_numbers(arrow)) is not None:
        return array
    if pa.types.is_nested(arrow):
        return Json()
    raise DataError(f"No column type holds {arrow}. {UNTYPED}")


def _of_extension(arrow: Any, arrays: Iterable["pa.Array"]) -> Kind:
    if isinstance(arrow, pa.FixedShapeTensorType):
        return Array(arrow.value_type.to_pandas_dtype(), tensor_layout(arrow).shape)
    known: dict[str, Kind] = {"arrow.json": Json(), "arrow.uuid": Text()}
    storage = (array.storage for array in arrays)
    return known.get(arrow.extension_name) or guessed_type(arrow.storage_type, storage)


def tensor_layout(arrow: "pa.FixedShapeTensorType") -> Ints:
    """In the shape that a tensor reads as, where each of its numbers is stored."""
    places = np.arange(math.prod(arrow.shape)).reshape(arrow.shape)
    return places.transpose(arrow.permutation) if arrow.permutation else places


def _of_numbers(arrow: "pa.DataType") -> Array | None:
    shape = []
    while is_list(arrow):
        shape.append(getattr(arrow, "list_size", None) or None)
        arrow = arrow.value_type
    # Lists within a row may differ in length, which no array's do.
    return (
        Array(arrow.to_pandas_dtype(), tuple(shape))
        if is_number(arrow) and all(shape[1:])
        else None
    )


def is_number(arrow: "pa.DataType") -> bool:
    return bool(pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or arrow == pa.bool_())
