"""Column types. Each owns its checks, its encoding and its decoding."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from batchwell.store.columns.array import Array
from batchwell.store.columns.audio import Audio
from batchwell.store.columns.base import ColumnType
from batchwell.store.columns.boxes import Boxes
from batchwell.store.columns.image import Image
from batchwell.store.columns.json import Json
from batchwell.store.columns.label import Label
from batchwell.store.columns.mask import Mask
from batchwell.store.columns.strings import Bytes, Text
from batchwell.store.columns.timestamp import Timestamp
from batchwell.store.columns.vectors import Embedding, Points
from batchwell.store.columns.video import Video
from batchwell.store.errors import ColumnError, OptionError, StorageError, suggest

__all__ = [
    "Array", "Audio", "Boxes", "Bytes", "ColumnType", "Embedding", "Image", "Json", "Label", "Mask",
    "Points", "Schema", "Text", "Timestamp", "Video",
]  # fmt: skip

Schema: TypeAlias = Mapping[str, ColumnType[Any]]

_PLAIN = (Array, Bytes, Embedding, Json, Label, Text, Timestamp)
_SEEN_OR_HEARD = (Audio, Boxes, Image, Mask, Points, Video)
_TYPES: dict[str, type[ColumnType[Any]]] = {k.__name__: k for k in (*_PLAIN, *_SEEN_OR_HEARD)}


def type_from_json(fields: Mapping[str, Any]) -> ColumnType[Any]:
    options = dict(fields)
    kind = options.pop("kind")
    if kind not in _TYPES:
        raise StorageError(f"This batchwell has no column type {kind!r}. Upgrade batchwell.")
    return _TYPES[kind](**options)


def check_schema(schema: Schema) -> None:
    """Refuses what cannot be a dataset's columns."""
    if not isinstance(schema, Mapping) or not schema:
        raise OptionError('A schema is a dict of columns, such as {"image": bw.Image()}.')
    for name, column in schema.items():
        if not isinstance(name, str) or not name or name.startswith("_"):
            raise OptionError(f"A column's name is text that does not start with _, not {name!r}.")
        if type(column) not in _TYPES.values():
            raise OptionError(f"Column {name!r} needs a type such as bw.Text(), not {column!r}.")


def column_names(columns: Iterable[str]) -> list[str]:
    """The option `columns` as a list."""
    is_many = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if is_many else []
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"columns is a list of one or more names, not {columns!r}.")
    return names


def column_of(schema: Schema, name: str) -> ColumnType[Any]:
    if not isinstance(name, str) or name not in schema:
        raise ColumnError(f"There is no column {name!r:.300}. {suggest(name, schema)}")
    return schema[name]
