"""The one interface behind reading, ingesting and loading."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar, cast

import numpy as np
import xxhash

from batchwell.store.cells import Blobs, Cells, Convert, Ints, Records
from batchwell.store.columns import Schema
from batchwell.store.columns.base import Values

T = TypeVar("T")


class Source(ABC):
    """Rows that never change. It can be pickled, and read from many threads at once."""

    schema: Schema

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def identity(self) -> str:
        """Equal for the same rows in the same order, wherever they are copied to."""

    @abstractmethod
    def read(self, column: str, rows: Ints) -> Values:
        """The values of `rows`, which exist, in any form that the column's type takes."""

    def cells(self, column: str, rows: Ints) -> Cells:
        """The same values in their stored form, for a reader or a loader to decode."""
        cells: Cells = self.schema[column].encode_for_loading(self.read(column, rows))
        return cells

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

    def ids(self, rows: Ints) -> Ints:
        """The rows' ids, which views keep."""
        return rows

    def row_bytes(self, column: str) -> int:
        """About how large one value is, so that a loader can size its reads."""
        kind = self.schema[column]
        return 100_000 if kind.varies and not kind.compressible else kind.record.itemsize

    def describe(self, row: int) -> str:
        """How an error names a row: with its `path` or `key`, where the source has that column."""
        for name in ("path", "key"):
            if name in self.schema:
                return f"row {row} ({self.read(name, np.array([row]))[0]})"
        return f"row {row}"


class Selection(Source):
    """Some rows of another source, in a given order. It copies no data."""

    def __init__(self, source: Source, rows: Ints) -> None:
        self._source: Source = source._source if isinstance(source, Selection) else source
        self._rows: Ints = source._rows[rows] if isinstance(source, Selection) else rows
        self.schema = source.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self._source, self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def identity(self) -> str:
        return f"{len(self)} rows ({digest(self._rows)}) of {self._source.identity}"

    def read(self, column: str, rows: Ints) -> Values:
        return self._source.read(column, self._rows[rows])

    def cells(self, column: str, rows: Ints) -> Cells:
        return self._source.cells(column, self._rows[rows])

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        return self._source.map_cells(column, self._rows[rows], convert)

    def facts(self, column: str, rows: Ints) -> Records:
        return self._source.facts(column, self._rows[rows])

    def ids(self, rows: Ints) -> Ints:
        return self._source.ids(self._rows[rows])

    def row_bytes(self, column: str) -> int:
        return self._source.row_bytes(column)

    def describe(self, row: int) -> str:
        return self._source.describe(int(self._rows[row]))


def digest(data: Any) -> str:
    """A short fingerprint of bytes or of a contiguous array, for an identity."""
    return xxhash.xxh3_64_hexdigest(data)
