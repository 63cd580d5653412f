"""Column types. Each owns its checks, its encoding and its decoding."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from batchwell.store.columns.array import Array
from batchwell.store.columns.base import ColumnType
from batchwell.store.columns.image import Image
from batchwell.store.columns.label import Label
from batchwell.store.columns.strings import Bytes, Text
from batchwell.store.errors import ColumnError, OptionError, StorageError, suggest

__all__ = ["Array", "Bytes", "ColumnType", "Image", "Label", "Schema", "Text"]

Schema: TypeAlias = Mapping[str, ColumnType[Any]]

_TYPES = {kind.__name__: kind for kind in (Array, Bytes, Image, Label, Text)}


def type_from_json(fields: Mapping[str, Any]) -> ColumnType[Any]:
    options = dict(fields)
    kind = options.pop("kind")
    if kind not in _TYPES:
        raise StorageError(f"This batchwell has no column type {kind!r}. Upgrade batchwell.")
    column: ColumnType[Any] = _TYPES[kind](**options)
    return column


def check_schema(schema: Schema) -> None:
    """Refuses what cannot be a dataset's columns."""
    if not isinstance(schema, Mapping) or not schema:
        raise OptionError('A schema is a dict of columns, such as {"image": bw.Image()}.')
    for name, column in schema.items():
        if not isinstance(name, str) or not name or name.startswith("_"):
            raise OptionError(f"A column's name is text that does not start with _, not {name!r}.")
        if type(column) not in _TYPES.values():
            raise OptionError(f"Column {name!r} needs a type such as bw.Text(), not {column!r}.")


def column_of(schema: Schema, name: str) -> ColumnType[Any]:
    if name not in schema:
        raise ColumnError(f"There is no column {name!r}. {suggest(name, schema)}")
    return schema[name]
