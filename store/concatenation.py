"""Sources end to end."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from batchwell.store.cells import Cells, Convert, Flags, Ints, Records, joined, starts_of
from batchwell.store.columns import Boxes, ColumnType, Image, Label, Schema
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, OptionError
from batchwell.store.nulls import around_nulls, each_of
from batchwell.store.selection import Selection, base_and_rows
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import ReadPart, Source, Zones, digest

T = TypeVar("T")

ID_BITS = 40
"""A row's id keeps this many bits. Those above them count the datasets before its own."""


def concatenate(sources: Sequence[Source]) -> Source:
    """The rows of all `sources`, as a selection of the distinct sources that are behind them."""
    schema = _united([source.schema for source in sources])
    parts: list[Source] = []
    pieces = []
    for base, rows in map(base_and_rows, sources):
        inner = base.parts if isinstance(base, Concatenation) else [base]
        places = [_place(parts, part, _same_rows) for part in inner]
        old, new = (starts_of(np.array(list(map(len, some)))) for some in (inner, parts))
        pieces.append(rows + (new[places] - old[:-1])[old.searchsorted(rows, "right") - 1])
    rows = np.concatenate(pieces)
    whole = Concatenation(parts, schema) if parts[1:] else parts[0]
    return Selection(whole, rows, schema)


class Concatenation(Source):
    """All rows of each of `parts`, which are neither selections nor concatenations."""

    def __init__(self, parts: Sequence[Source], schema: Schema) -> None:
        self.parts, self.schema = parts, dict(schema)
        self._starts = starts_of(np.array(list(map(len, parts))))
        self.is_remote = any(part.is_remote for part in parts)
        datasets: list[Source] = []
        self._datasets = [_place(datasets, part, _same_dataset) for part in parts]
        self._renumbered = {
            (place, name)
            for place, part in enumerate(parts)
            for name, column in schema.items()
            if not (isinstance(column, Image) or column.reads(part.schema[name]))
        }

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def identity(self) -> str:
        parts = "\n".join(part.identity for part in self.parts)
        return f"{len(self.parts)} joined sources ({digest(parts.encode())})"

    def read(self, column: str, rows: Ints) -> Values:
        kind = self.schema[column]
        if kind.varies and not self._is_renumbered(column):  # Such as paths, which ingest checks.
            return self._listed(rows, lambda part, rows: list(each_of(part.read(column, rows))))
        nulls = self.nulls(column, rows)
        return around_nulls(nulls, rows, lambda rows: kind.originals(self.cells(column, rows)))

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        nulls = np.zeros(len(rows), bool)
        for place, which, own in self._spread(rows):
            if (found := self.parts[place].nulls(column, own)) is not None:
                nulls[which] = found
        return nulls if nulls.any() else None

    def cells(self, column: str, rows: Ints) -> Cells:
        found = list(self._spread(rows))
        pieces = [self._cells_of(place, column, own) for place, _, own in found]
        places: list[Any] = [which for _, which, _ in found]
        return joined(pieces, places) if pieces else self.schema[column].no_cells()

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        if self._is_renumbered(column):
            return super().map_cells(column, rows, convert)
        return self._listed(rows, lambda part, rows: part.map_cells(column, rows, convert))

    def facts(self, column: str, rows: Ints) -> Records:
        facts = np.empty(len(rows), self.schema[column].record)
        for place, which, own in self._spread(rows):
            facts[which] = self.parts[place].facts(column, own)
        return facts

    def part_reader(self, column: str, row: int) -> tuple[ReadPart, Any]:
        [(place, _, own)] = self._spread(np.array([row]))
        if (place, column) in self._renumbered:
            return super().part_reader(column, row)
        return self.parts[place].part_reader(column, int(own[0]))

    def zones(self, column: str) -> Zones | None:
        found, dtype = [], self.schema[column].record.base
        unknown = Zones(np.zeros(1, np.int64), np.zeros(1, bool), *np.zeros((2, 1), dtype))
        for place, part in enumerate(self.parts):
            if len(part):
                renumbered = (place, column) in self._renumbered
                zones = (None if renumbered else part.zones(column)) or unknown
                found.append(zones._replace(starts=zones.starts + self._starts[place]))
        return Zones(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def ids(self, rows: Ints) -> Ints:
        ids = np.empty(len(rows), np.int64)
        for place, which, own in self._spread(rows):
            if ((found := self.parts[place].ids(own)) >> ID_BITS).any():
                raise DataError(f"Joined sources need ids from 0 to 2**{ID_BITS}.")
            ids[which] = found + (self._datasets[place] << ID_BITS)
        return ids

    def versions(self) -> list[tuple[str, int]]:
        return [version for part in self.parts for version in part.versions()]

    def row_bytes(self, column: str) -> int:
        return sum(len(part) * part.row_bytes(column) for part in self.parts) // max(len(self), 1)

    def describe(self, row: int) -> str:
        [(place, _, own)] = self._spread(np.array([row]))
        return f"{self.parts[place].describe(int(own[0]))} of joined source {place + 1}"

    def _is_renumbered(self, column: str) -> bool:
        return any(name == column for _, name in self._renumbered)

    def _spread(self, rows: Ints) -> Iterator[tuple[int, Ints | slice, Ints]]:
        """For each part that has some of `rows`: its place, which they are, and its own numbers."""
        if not len(rows):
            return
        first, last = self._starts.searchsorted([rows.min(), rows.max()], "right") - 1
        if first == last:
            yield int(first), slice(None), rows - self._starts[first]
            return
        places = self._starts.searchsorted(rows, "right") - 1
        for place in np.flatnonzero(np.bincount(places)).tolist():
            which = np.flatnonzero(places == place)
            yield place, which, rows[which] - self._starts[place]

    def _cells_of(self, place: int, column: str, rows: Ints) -> Any:
        cells: Any = self.parts[place].cells(column, rows)
        if (place, column) not in self._renumbered:
            return cells
        ours, theirs = self.schema[column], self.parts[place].schema[column]
        if isinstance(theirs, Label):
            cells = ours.encode(theirs.names)[cells]
        else:
            cells = ours.encode(theirs.originals(cells))
        return cells

    def _listed(self, rows: Ints, read: Callable[[Source, Ints], list[T]]) -> list[T]:
        found: dict[int, T] = {}
        for place, which, own in self._spread(rows):
            places = np.arange(len(rows))[which].tolist()
            found.update(zip(places, read(self.parts[place], own), strict=True))
        return [found[at] for at in range(len(rows))]


def _place(known: list[Source], source: Source, same: Callable[[Source, Source], bool]) -> int:
    """Where `source` stands among `known`, which it joins if it is new."""
    for place, other in enumerate(known):
        if same(source, other):
            return place
    known.append(source)
    return len(known) - 1


def _same_dataset(a: Source, b: Source) -> bool:
    if isinstance(a, Snapshot) and isinstance(b, Snapshot):
        # Copies of a folder share an origin, and each may have given an id to a row of its own.
        return (a.origin, a.storage.location) == (b.origin, b.storage.location)
    return a is b  # An identity cannot tell: folders with the same file names have the same one.


def _same_rows(a: Source, b: Source) -> bool:
    return a is b or (_same_dataset(a, b) and a.identity == b.identity)


def _united(schemas: Sequence[Schema]) -> Schema:
    united = dict(schemas[0])
    for number, schema in enumerate(schemas[1:], 2):
        if odd := sorted(schema.keys() ^ united.keys()):
            raise OptionError(
                f"Only one of views 1 and {number} has the columns {', '.join(map(repr, odd))}. "
                "Use select to keep the columns that all views share."
            )
        for name, column in united.items():
            if (both := _both(column, schema[name])) is None:
                raise OptionError(
                    f"Column {name!r} is {schema[name]} in view {number}, and {column} before it."
                )
            united[name] = both
    return united


def _both(ours: ColumnType[Any], theirs: ColumnType[Any]) -> ColumnType[Any] | None:
    if type(ours) is not type(theirs):
        return None
    if isinstance(ours, Image) and not ours.reads(theirs):  # Options matter only for writing.
        return Image()
    if ours.united(theirs) is None and isinstance(ours, Label | Boxes) and ours.names:
        ours = dataclasses.replace(ours, grow=True)
    return ours.united(theirs)
