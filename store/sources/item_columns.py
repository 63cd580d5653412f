"""Which columns the items of a list or of a dataset object have."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, TypeAlias

from batchwell.store.columns import Array, Image, Text
from batchwell.store.columns.base import as_numpy, is_array
from batchwell.store.errors import DataError, OptionError
from batchwell.store.sources.frames import from_dict
from batchwell.store.sources.listing import is_image_name
from batchwell.store.tables.table import Kind, Wanted

Fields: TypeAlias = Mapping[Any, Any]
"""An item's values: by name, or else by position."""


def fields_of(item: Any) -> Fields:
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return dict(item._asdict())
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    several = isinstance(item, list) and not all(isinstance(one, Number) for one in item)
    return dict(enumerate(item if several or isinstance(item, tuple) else [item]))


def known_keys(items: Sequence[Fields]) -> Fields:
    """The keys that an item may have: the first one's positions, or any name among `items`."""
    if 0 in items[0]:
        return dict.fromkeys(items[0])
    return dict.fromkeys(key for fields in items if 0 not in fields for key in fields)


def values_of(fields: Fields, keys: Mapping[str, Any], known: Fields, row: int) -> dict[str, Any]:
    """The value of each column. `known` has the keys that an item may have."""
    if 0 in known and fields.keys() != known.keys():
        raise DataError(f"Item {row} has {len(fields)} values, and the first has {len(known)}.")
    if 0 in fields and 0 not in known:
        raise DataError(f"Item {row} has no names for its values, as the first has.")
    if extra := fields.keys() - known.keys():
        raise DataError(
            f"Item {row} has the key {min(extra, key=str)!r}, which the first items lack. "
            "Name the columns to read in columns."
        )
    try:
        return {name: _plain(fields.get(key)) for name, key in keys.items()}
    except DataError as error:
        raise error.within(f"Item {row}") from error.__cause__


def _plain(value: Any) -> Any:
    """A tensor of one number is that number."""
    return as_numpy(value)[()] if is_array(value) and getattr(value, "ndim", 1) == 0 else value


def keys_of(first: Fields, known: Fields, wanted: Wanted) -> dict[str, Any]:
    """For each column, its key in an item. `columns` picks among names, or names positions."""
    if 0 not in known:
        keys = list(known)
        picked = wanted.among(list(map(str, keys)), "The items")
        return {name: keys[at] for name, at in picked.items()}
    names = _default_names(list(first.values())) if wanted.columns is None else wanted.columns
    if len(names) != len(first):
        raise OptionError(f"columns has {len(names)} names, and an item has {len(first)} values.")
    if wanted.columns is None and names == ["text"]:
        raise OptionError(
            'To read a list of text, name its column, as in columns=["text"]. To read several '
            "files, give their folder or a pattern."
        )
    return wanted.among(list(names), "The items")


def _default_names(values: Sequence[Any]) -> list[str]:
    names = [f"column_{at + 1}" for at in range(len(values))]
    kinds = [_kind_of(value) for value in values[:2]]
    if kinds:
        names[0] = {Image: "image", Text: "text"}.get(type(kinds[0]), "input")
    if kinds[1:]:
        second = kinds[1]
        whole = isinstance(second, Array) and not second.shape and "int" in str(second.dtype)
        names[1] = "label" if whole or isinstance(second, Text) else "target"
    return names


def _kind_of(value: Any) -> Kind:
    if isinstance(value, os.PathLike) and not is_image_name(str(value)):
        return Text()
    return from_dict({"value": [_plain(value)]}, Wanted()).schema["value"]
