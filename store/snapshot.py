"""One version of a stored dataset."""

from collections.abc import Callable
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from batchwell.store.cells import Cells, Convert, Ints, Records, starts_of
from batchwell.store.columns.base import Values
from batchwell.store.errors import CorruptDataError, NotFoundError, StorageError, whole
from batchwell.store.format import log
from batchwell.store.format.manifest import Root, totals
from batchwell.store.format.reader import ColumnReader
from batchwell.store.source import Source
from batchwell.store.storage import Storage

T = TypeVar("T")

KEPT_BYTES = 256 << 20
"""Columns of small values may stay in memory, smallest first, up to this much in all."""
KEPT_ROW_BYTES = 4096


class Snapshot(Source):
    """Immutable, whatever writers do later. Making one reads nothing beyond its log entry."""

    def __init__(self, storage: Storage, entry: log.Entry) -> None:
        self.storage, self.entry = storage, entry
        self.root = Root.from_json(entry.root)
        self.schema = MappingProxyType(self.root.schema)
        self._rows = self.root.rows
        self._readers: dict[str, ColumnReader] = {}

    @classmethod
    def open(cls, storage: Storage, version: int | None = None) -> "Snapshot":
        """That version, or the latest."""
        if version is not None and (entry := log.read_entry(storage, whole("version", version, 0))):
            return cls(storage, entry)
        last = log.last_entry(storage)
        if version is None:
            return cls(storage, last)
        if version > last.version:
            raise NotFoundError(
                f"{storage.location} has no version {version}. The latest is {last.version}."
            )
        return cls(storage, log.require_entry(storage, version))

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.storage, self.entry)

    def __len__(self) -> int:
        return self._rows

    @property
    def identity(self) -> str:
        return f"version {self.entry.version} ({self.entry.token})"

    def read(self, column: str, rows: Ints) -> Values:
        return self.schema[column].originals(self.cells(column, rows))

    def cells(self, column: str, rows: Ints) -> Cells:
        return self._ask(column, ColumnReader.read, rows)

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        if self.row_bytes(column) <= KEPT_ROW_BYTES:  # They share blocks, or are in memory.
            return super().map_cells(column, rows, convert)
        return self._ask(column, partial(ColumnReader.map, convert=convert), rows)

    def facts(self, column: str, rows: Ints) -> Records:
        return self._ask(column, ColumnReader.facts, rows)

    def _ask(self, column: str, read: Callable[[ColumnReader, Ints], T], rows: Ints) -> T:
        if column not in self._readers:
            run, keep = self.root.runs[column], column in self._small_columns
            self._readers[column] = ColumnReader(self.storage, self.schema[column], run, keep=keep)
        try:
            return read(self._readers[column], rows)
        except (CorruptDataError, StorageError) as error:
            place = f"Column {column!r} of version {self.entry.version}"
            raise error.within(place) from error.__cause__

    def ids(self, rows: Ints) -> Ints:
        first_ids, first_rows = self._id_ranges
        ranges = first_rows.searchsorted(rows, "right") - 1
        return first_ids[ranges] + rows - first_rows[ranges]

    def value_bytes(self, column: str) -> int:
        """The size of the column's values before compression."""
        run = self.root.runs[column]
        return totals([*run.pages, *run.tail])[-1]

    def row_bytes(self, column: str) -> int:
        return self.value_bytes(column) // max(len(self), 1)

    def describe(self, row: int) -> str:
        try:
            return super().describe(row)
        except (CorruptDataError, StorageError):
            return f"row {row}"

    @cached_property
    def _id_ranges(self) -> tuple[Ints, Ints]:
        first_ids, counts = np.array(self.root.id_ranges, np.int64).reshape(-1, 2).T
        return first_ids, starts_of(counts)

    @cached_property
    def _small_columns(self) -> set[str]:
        small, room = set(), KEPT_BYTES
        for column in sorted(self.schema, key=self.value_bytes):
            kind = self.schema[column]
            room -= self.value_bytes(column) + kind.varies * (kind.record.itemsize + 8) * len(self)
            if room >= 0 and self.row_bytes(column) <= KEPT_ROW_BYTES:
                small.add(column)
        return small
