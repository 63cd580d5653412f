"""A column's type, as a root holds it."""

import json
from functools import cached_property, lru_cache
from typing import Any

from batchwell.store.columns import ColumnType, type_from_json
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import parsing
from batchwell.store.storage import Storage

INLINE_BYTES = 1024


@lru_cache(256)
def _small_type(text: str) -> ColumnType[Any]:
    """The columns of a wide table have only a few types between them."""
    return type_from_json(json.loads(text))


class Definition:
    """A type too large to repeat in every root, such as a long list of classes, has a `span`.

    It is read only once it is asked for.
    """

    def __init__(self, storage: Storage, json: Any, type: ColumnType[Any] | None = None) -> None:
        self._storage, self.json = storage, json
        self.span = None if isinstance(json, dict) else Span.from_json(json)
        if type is not None:
            self.type = type

    @classmethod
    def of(cls, storage: Storage, type: ColumnType[Any]) -> "Definition":
        return cls(storage, type.to_json(), type)

    @cached_property
    def type(self) -> ColumnType[Any]:
        with parsing(f"A column's type in {self._storage.location}"):
            if self.span:
                return type_from_json(self.span.read_json(self._storage))
            return _small_type(json.dumps(self.json))

    def stored(self, packs: PackWriter) -> "Definition":
        if self.span or len(json.dumps(self.json)) <= INLINE_BYTES:
            return self
        return Definition(self._storage, packs.add_json(self.json), self.type)
