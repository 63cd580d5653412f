"""The one interface behind reading, ingesting and loading."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Cells, Convert, Flags, Ints, Records
from batchwell.store.columns import Schema
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError

T = TypeVar("T")
ReadPart: TypeAlias = Callable[[int, int], bytes | memoryview]
"""Takes an offset and a size within one stored value."""


class Zones(NamedTuple):
    """What is known of a column's cells without reading them. Zone i starts at row `starts[i]`.

    Where `known[i]`, each of its cells is null or lies from `low[i]` to `high[i]`, and none is NaN.
    """

    starts: Ints
    known: Flags
    low: NDArray[Any]
    high: NDArray[Any]


class Source(ABC):
    """Rows that never change. It can be pickled, and read from many threads at once.

    A subclass needs `schema`, `__len__` and `read`. `bw.source(it)` checks what they give.
    """

    schema: Schema
    origin: str | None = None
    """Names the stored dataset that the rows' ids belong to, if there is one."""
    is_remote: bool = False
    """Whether each read costs a round trip, so that a loader should read far ahead."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def identity(self) -> str:
        """Equal for the same rows in the same order, wherever they are copied to."""
        return outline(self, self.schema)

    @abstractmethod
    def read(self, column: str, rows: Ints) -> Values:
        """The values of `rows`, which exist, in any form that the column's type takes.

        A null is None, or masked in an array.
        """

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        """Which of `rows` are null, or None if none is. A null has no cell to ask for."""
        return None

    def cells(self, column: str, rows: Ints) -> Cells:
        """The same values in their stored form, for a reader or a loader to decode."""
        cells: Cells = self.schema[column].encode_for_loading(self.read(column, rows))
        return cells

    def scan(self, column: str, first: int, end: int) -> tuple[Cells, Flags | None] | None:
        """A quicker way, if there is one, to the cells and nulls of rows from `first` up to `end`.

        A null has a blank cell, and integers may have a narrower dtype.
        """
        return None

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        """`convert(bytes, facts)` of each of `rows`, in a column of varying size."""
        cells = cast(Blobs, self.cells(column, rows))
        return list(map(convert, cells.views(), cells.facts))

    def facts(self, column: str, rows: Ints) -> Records:
        """What the cells of a column of varying size note about `rows`, such as an image's size."""
        step = self.schema[column].rows_per_step  # The values are read too, so a few at a time.
        facts = np.empty(len(rows), self.schema[column].record)
        for at in range(0, len(rows), step):
            facts[at : at + step] = cast(Blobs, self.cells(column, rows[at : at + step])).facts
        return facts

    def part_reader(self, column: str, row: int) -> tuple[ReadPart, Any]:
        """Reads parts of one large cell, unchecked: it needs checksums inside. Also its facts."""
        cells = cast(Blobs, self.cells(column, np.array([row])))
        [value] = cells.views()
        return lambda offset, size: value[offset : offset + size], cells.facts[0]

    def zones(self, column: str) -> Zones | None:
        """The bounds of a column of one number a row, if any are known."""
        return None

    def ids(self, rows: Ints) -> Ints:
        """The rows' ids, which views keep."""
        return rows

    def rows_of_ids(self, ids: Ints) -> Ints:
        """The first row that has each id, or -1 if none has."""
        if not len(self):
            return np.full(len(ids), -1)
        known, rows = self._by_id
        at = known.searchsorted(ids).clip(max=len(self) - 1)
        return np.where(known[at] == ids, rows[at], -1)

    def versions(self) -> list[tuple[str, int]]:
        """The location and number of each stored version that the rows come from."""
        return []

    def row_bytes(self, column: str) -> int:
        """About how large one value is, so that a loader can size its reads."""
        kind = self.schema[column]
        return 100_000 if kind.varies and not kind.compressible else kind.record.itemsize

    def describe(self, row: int) -> str:
        """How an error names a row: with its `path` or `key`, where the source has that column."""
        for name in ("path", "key"):
            if name in self.schema and self.nulls(name, np.array([row])) is None:
                return f"row {row} ({self.read(name, np.array([row]))[0]!s:.1000})"
        return f"row {row}"

    @cached_property
    def _by_id(self) -> tuple[Ints, Ints]:
        """The ids in order, and their rows. It is kept, as a training loop asks for each batch."""
        ids = self.ids(np.arange(len(self)))
        rows = ids.argsort(kind="stable")
        return ids[rows], rows


def outline(rows: Sized, schema: Schema) -> str:
    """The identity of rows of which only the class, the number and the columns are known."""
    types = json.dumps({name: kind.to_json() for name, kind in schema.items()})
    return f"{len(rows)} rows of {type(rows).__name__} ({digest(types.encode())})"


def digest(data: Any) -> str:
    """A short fingerprint of bytes or of a contiguous array, for an identity."""
    return xxhash.xxh3_64_hexdigest(data)


def naming_the_row(source: Source, column: str, read: Callable[[Ints], T], rows: Ints) -> T:
    """`read(rows)`, whose `DataError` names the column and the first row at fault."""
    try:
        return read(rows)
    except DataError as error:
        if len(rows) > 1:
            for half in np.array_split(rows, 2):
                naming_the_row(source, column, read, half)
        if len(rows) != 1 or str(error).startswith(f"Column {column!r}, "):
            raise
        place = f"Column {column!r}, {source.describe(int(rows[0]))}"
        raise error.within(place) from error.__cause__
