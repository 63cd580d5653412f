"""Some rows of another source."""

from typing import Any, TypeVar

from batchwell.store.cells import Cells, Convert, Flags, Ints, Records
from batchwell.store.columns.base import Values
from batchwell.store.source import ReadPart, Source, digest

T = TypeVar("T")


class Selection(Source):
    """The `rows` of `base`, in that order. It copies no data, and `base` is never a selection."""

    def __init__(self, source: Source, rows: Ints) -> None:
        self.base: Source = source.base if isinstance(source, Selection) else source
        self.rows: Ints = source.rows[rows] if isinstance(source, Selection) else rows
        self.schema, self.origin = source.schema, source.origin

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.base, self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def identity(self) -> str:
        return f"{len(self)} rows ({digest(self.rows)}) of {self.base.identity}"

    def read(self, column: str, rows: Ints) -> Values:
        return self.base.read(column, self.rows[rows])

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        return self.base.nulls(column, self.rows[rows])

    def cells(self, column: str, rows: Ints) -> Cells:
        return self.base.cells(column, self.rows[rows])

    def map_cells(self, column: str, rows: Ints, convert: Convert[T]) -> list[T]:
        return self.base.map_cells(column, self.rows[rows], convert)

    def facts(self, column: str, rows: Ints) -> Records:
        return self.base.facts(column, self.rows[rows])

    def part_reader(self, column: str, row: int) -> tuple[ReadPart, Any]:
        return self.base.part_reader(column, int(self.rows[row]))

    def ids(self, rows: Ints) -> Ints:
        return self.base.ids(self.rows[rows])

    def row_bytes(self, column: str) -> int:
        return self.base.row_bytes(column)

    def describe(self, row: int) -> str:
        return self.base.describe(int(self.rows[row]))
