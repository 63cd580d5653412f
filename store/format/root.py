"""The root: all of one version of a dataset."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Schema
from batchwell.store.errors import OptionError
from batchwell.store.format.idmap import IdMap
from batchwell.store.format.manifest import read_page
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import expect, expect_counts, expect_texts, parsing_root
from batchwell.store.format.steps import END, Steps, where
from batchwell.store.format.stored_column import NOWHERE, StoredColumn, in_order
from batchwell.store.storage import Storage

MAX_COLUMNS, MAX_NAME_CHARACTERS = 100_000, 1000
"""Every log entry repeats each column and its name, and is never deleted."""


@dataclass(frozen=True, eq=False)
class Root:
    """Rows stand in the order of their ids."""

    columns: Mapping[str, StoredColumn]
    present: IdMap
    """1 for the ids of its rows."""
    rows: int

    @classmethod
    def empty(cls, storage: Storage, schema: Schema) -> "Root":
        _check_names(schema)
        columns = {name: StoredColumn.new(storage, type) for name, type in schema.items()}
        return cls(columns, IdMap(storage, 0), 0)

    @cached_property
    def ids(self) -> Steps:
        ids: Steps = self.present.steps != 0
        with parsing_root(self.present.storage):
            expect(ids.count() == self.rows, f"an id for each of {self.rows} rows")
        return ids

    @cached_property
    def to_ids(self) -> Steps:
        """Moves a row's position to its id."""
        return self.ids.ranks()

    def rows_of(self, ids: Ints) -> Ints:
        """The position of each id, or -1 if it is absent."""
        return np.maximum(self._to_rows.moved(ids.clip(-1, END)), -1)

    @cached_property
    def _to_rows(self) -> Steps:
        return where(self.ids, in_order(self.ids), NOWHERE)

    def name_of(self, key: str) -> str | None:
        return self._names.get(key)

    @cached_property
    def _names(self) -> dict[str, str]:
        return {column.key: name for name, column in self.columns.items()}

    def spans(self, seen_pages: set[Span]) -> Iterator[Span]:
        """Where all of it is stored, less what lies under `seen_pages`, to which it adds."""
        yield from self.present.levels
        for column in self.columns.values():
            yield from column.spans()
            yield from (chunk.span for chunk in column.run.tail)
            for page in column.run.pages:
                if page.span not in seen_pages:
                    yield from (ref.span for ref in [page, *read_page(column.storage, page)])
                    seen_pages.add(page.span)

    def stored(self, packs: PackWriter) -> "Root":
        """This root, with all that is too large for a log entry moved into `packs`."""
        _check_names(self.columns)
        columns = {name: column.stored(packs) for name, column in self.columns.items()}
        return Root(columns, self.present.stored(packs), self.rows)

    def to_json(self) -> dict[str, Any]:
        columns = [{"name": name, **column.to_json()} for name, column in self.columns.items()]
        return {"rows": self.rows, "ids": self.present.to_json(), "columns": columns}

    @classmethod
    def from_json(cls, storage: Storage, root: Mapping[str, Any]) -> "Root":
        with parsing_root(storage):
            columns = {one["name"]: StoredColumn.from_json(storage, one) for one in root["columns"]}
            keys = {column.key for column in columns.values()}
            expect(len(keys) == len(root["columns"]), "a name and a key of its own for each column")
            expect_texts(*columns)
            expect_counts(root["rows"])
            return cls(columns, IdMap.from_json(storage, 0, root["ids"]), root["rows"])


def _check_names(names: Collection[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise OptionError(
            f"There are {len(names):,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Put numbers that belong together in one Array."
        )
    if len(longest := max(names, key=len, default="")) > MAX_NAME_CHARACTERS:
        raise OptionError(
            f"The column name {longest[:40]!r}... has {len(longest):,} characters, and the limit "
            f"is {MAX_NAME_CHARACTERS:,}. Shorten it."
        )
