"""One version of a stored dataset."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from batchwell.store.cells import Cells, Convert, Flags, Ints, Records
from batchwell.store.columns import ColumnType
from batchwell.store.columns.base import Values
from batchwell.store.errors import CorruptDataError, DataError, MissingObjectError, StorageError
from batchwell.store.format import log
from batchwell.store.format.reader import ColumnReader
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps, where
from batchwell.store.format.stored_column import NOWHERE, chunk_numbers
from batchwell.store.history import refs
from batchwell.store.nulls import around_nulls
from batchwell.store.source import ReadPart, Source, Zones
from batchwell.store.storage import Storage

T = TypeVar("T")

KIND = "dataset"
KEPT_BYTES = 256 << 20
"""Columns of small values may stay in memory, smallest first, up to this much in all."""
KEPT_ROW_BYTES = 4096


class _Open(NamedTuple):
    """A column that is being read."""

    reader: ColumnReader
    to_cells: Steps
    """Moves a row's position to the number of its cell, or below zero if it has none."""
    has_nulls: bool


class Snapshot(Source):
    """Immutable, whatever writers do later. Making one reads nothing beyond its log entry."""

    def __init__(self, storage: Storage, entry: log.Entry, root: Root | None = None) -> None:
        """`root` is the entry's, if it is at hand."""
        self.storage, self.entry, self.origin = storage, entry, entry.state.origin
        self.is_remote = storage.is_remote
        self._fields = entry.root or {}
        self._open: dict[str, _Open] = {}
        self._to_cells: dict[object, Steps] = {}
        if root is not None:
            self.root = root

    @classmethod
    def open(
        cls, storage: Storage, version: int | str | None = None, asof: datetime | None = None
    ) -> "Snapshot":
        """That version, branch or tag, or else the latest of main."""
        return cls(storage, refs.find(storage, KIND, version, asof).entry)

    @cached_property
    def root(self) -> Root:
        return Root.from_json(self.storage, self._fields)

    @cached_property
    def schema(self) -> Mapping[str, ColumnType[Any]]:  # type: ignore[override]
        return _Schema(self.storage, self.entry.version, self.root)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.storage, self.entry)

    def __len__(self) -> int:
        return int(self._fields["rows"]) if self._fields else self.root.rows  # That one raises.

    @property
    def identity(self) -> str:
        return f"version {self.entry.version} ({self.entry.token})"

    def read(self, column: str, rows: Ints) -> Values:
        type = self.schema[column]
        nulls = self.nulls(column, rows)
        return around_nulls(nulls, rows, lambda rows: type.originals(self.cells(column, rows)))

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        reader, to_cells, has_nulls = self._opened(column)
        if not has_nulls:
            return None
        cells = to_cells.moved(rows)
        nulls = cells < 0
        nulls[~nulls] = self._explaining(column, reader.locator.nulls, cells[~nulls])
        return nulls if nulls.any() else None

    def cells(self, column: str, rows: Ints) -> Cells:
        if not len(rows):
            return self.schema[column].no_cells()
        return self._ask(column, ColumnReader.read, rows)

    def scan(self, column: str, first: int, end: int) -> tuple[Cells, Flags | None] | None:
        reader, to_cells, _ = self._opened(column)
        shift, *others = to_cells.within(first, end).values[:2].tolist()
        if others or shift == NOWHERE:
            return None
        return self._explaining(column, reader.scan, first + shift, end + shift)

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        if self.row_bytes(column) <= KEPT_ROW_BYTES:  # They share blocks, or are in memory.
            return super().map_cells(column, rows, convert)
        return self._ask(column, partial(ColumnReader.map, convert=convert), rows)

    def facts(self, column: str, rows: Ints) -> Records:
        return self._ask(column, lambda reader, cells: reader.locator.facts(cells), rows)

    def part_reader(self, column: str, row: int) -> tuple[ReadPart, Any]:
        read, facts = self._ask(column, lambda r, cells: r.part_reader(cells[0]), np.array([row]))
        return partial(self._explaining, column, read), facts

    def zones(self, column: str) -> Zones | None:
        record, to_cells = self.schema[column].record, self._opened(column).to_cells
        chunks = self._explaining(column, self.root.columns[column].run.chunks, self.storage)
        if not any(chunk.bounds for chunk in chunks):
            return None
        sizes = np.array([chunk.cells for chunk in chunks])
        holders = to_cells.then(chunk_numbers(sizes)).within(0, len(self))
        known = np.array([chunk.bounds is not None for chunk in chunks])
        low, high = np.array([chunk.bounds or (0, 0) for chunk in chunks], record).T
        return Zones(np.append(0, holders.edges), *(a[holders.values] for a in (known, low, high)))

    def ids(self, rows: Ints) -> Ints:
        return self._to_ids.moved(rows).copy()

    def rows_of_ids(self, ids: Ints) -> Ints:
        return self._explaining("_id", self.root.rows_of, ids)

    def versions(self) -> list[tuple[str, int]]:
        return [(self.storage.location, self.entry.version)]

    def rows_holding(self, column: str, first: int, end: int) -> Ints:
        """The rows whose values are the column's cells from `first` up to `end`."""
        return _rows_holding(self._opened(column).to_cells, len(self), first, end).members()

    def value_bytes(self, column: str) -> int:
        """The size of the column's cells before compression, with those that edits left behind."""
        return self._sizes[column][0]

    def row_bytes(self, column: str) -> int:
        value_bytes, cells = self._sizes[column]
        return value_bytes // max(cells, 1)

    def describe(self, row: int) -> str:
        try:
            return super().describe(row)
        except (CorruptDataError, StorageError):
            return f"row {row}"

    def _ask(self, column: str, read: Callable[[ColumnReader, Ints], T], rows: Ints) -> T:
        reader, to_cells, has_nulls = self._opened(column)
        if has_nulls and (nulls := self.nulls(column, rows)) is not None:
            raise DataError(f"Column {column!r} is null in {self.describe(rows[nulls.argmax()])}.")
        return self._explaining(column, read, reader, to_cells.moved(rows))

    def _opened(self, name: str) -> _Open:
        if name not in self._open:
            column = self.root.columns[name]
            # Columns that were written together have the same map, which is worked out once.
            if (key := (column.places.key, self._sizes[name][1])) not in self._to_cells:
                places = self._to_ids.then(self._explaining(name, lambda: column.places.steps))
                to_cells = where(places == NOWHERE, NOWHERE, self._to_ids + places)
                self._to_cells[key] = to_cells.within(0, len(self))
            to_cells = self._to_cells[key]
            # It holds no reference to this snapshot, whose memory then goes with its last user.
            name_rows = partial(_name_rows, to_cells, len(self))
            keep = name in self._small_columns
            reader = ColumnReader(self.storage, self.schema[name], column.run, name_rows, keep=keep)
            has_nulls = bool(column.run.totals.nulls or to_cells.values.min() == NOWHERE)
            self._open[name] = _Open(reader, to_cells, has_nulls)
        return self._open[name]

    def _explaining(self, column: str, read: Callable[..., T], *arguments: Any) -> T:
        return _explaining(self.storage, self.entry.version, column, read, *arguments)

    @cached_property
    def _to_ids(self) -> Steps:
        return self._explaining("_id", lambda: self.root.to_ids)

    @cached_property
    def _sizes(self) -> dict[str, tuple[int, int]]:
        totals = {name: column.run.totals for name, column in self.root.columns.items()}
        return {name: (total.value_bytes, total.cells) for name, total in totals.items()}

    @cached_property
    def _small_columns(self) -> set[str]:
        small, room = set(), KEPT_BYTES
        for name, (value_bytes, cells) in sorted(self._sizes.items(), key=lambda item: item[1]):
            # Values of varying size also need their places. A large type is not read to see.
            varies = self.root.columns[name].definition.span or self.schema[name].varies
            room -= value_bytes + 12 * cells * bool(varies)
            if room >= 0 and self.row_bytes(name) <= KEPT_ROW_BYTES:
                small.add(name)
        return small


class _Schema(Mapping[str, ColumnType[Any]]):
    """Reads a large type, such as a long list of classes, only once it is asked for."""

    def __init__(self, storage: Storage, version: int, root: Root) -> None:
        self._explaining, self._columns = partial(_explaining, storage, version), root.columns

    def __getitem__(self, name: str) -> ColumnType[Any]:
        return self._explaining(name, getattr, self._columns[name], "type")

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _explaining(
    storage: Storage, version: int, column: str, read: Callable[..., T], *arguments: Any
) -> T:
    """`read(*arguments)`, whose failure names the column, or says that the version is gone."""
    try:
        return read(*arguments)
    except (CorruptDataError, StorageError) as error:
        if isinstance(error, MissingObjectError):
            with suppress(CorruptDataError, StorageError):
                refs.check_kept(storage, log.last_entry(storage), version)
        raise error.within(f"Column {column!r} of version {version}") from error.__cause__


def _name_rows(to_cells: Steps, count: int, first: int, end: int) -> str:
    rows = _rows_holding(to_cells, count, first, end)
    firsts, ends, _ = rows.ranges()
    runs = [
        f"{a} to {b - 1}" if b - a > 1 else f"{a}" for a, b in zip(firsts[:5], ends, strict=False)
    ]
    return f"row{'s' * (rows.count() != 1)} {', '.join(runs)}{' and more' * (len(firsts) > 5)}"


def _rows_holding(to_cells: Steps, count: int, first: int, end: int) -> Steps:
    rows: Steps = to_cells.then(Steps.of_ranges([first], [end])) & Steps.of_ranges([0], [count])
    return rows
