"""The source that every kind of table shares: it picks the columns, and settles their types."""

import dataclasses
import json
import os
import reprlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.store.cells import Cells, Flags, Ints
from batchwell.store.columns import (
    ColumnType,
    Image,
    Label,
    Schema,
    Text,
    check_schema,
    type_from_json,
)
from batchwell.store.columns.base import FileType, Values
from batchwell.store.errors import ColumnError, DataError, suggest
from batchwell.store.indexing import runs
from batchwell.store.nulls import around_nulls, each_of
from batchwell.store.source import Source, digest, naming_the_row

Kind: TypeAlias = ColumnType[Any]

SCAN_ROWS = 1 << 16
UNTYPED = "Convert it, or leave it out of columns."


class Field(ABC):
    """One column of a table, in the table's own terms."""

    @abstractmethod
    def guess(self) -> Kind:
        """The type that a user would expect."""

    @abstractmethod
    def nulls(self, rows: Ints) -> Flags | None: ...

    @abstractmethod
    def values(self, rows: Ints, kind: Kind) -> Values:
        """Rows that are not null, in a form that `kind` takes if it can."""

    def cells(self, rows: Ints, kind: Kind) -> Cells | None:
        """Their stored form, where there is a quicker way to it than through `values`."""
        return None

    def row_bytes(self) -> int | None:
        return None


class Wanted(NamedTuple):
    """What the caller asks of a table: only some `columns`, and the types in `schema`."""

    columns: Sequence[str] | None = None
    schema: Schema | None = None

    def among(self, headings: Sequence[str], title: str) -> dict[str, int]:
        """The name and position of each column to read."""
        if self.schema not in (None, {}):
            check_schema(self.schema or {})
        if not (names := [_name(heading, at, headings) for at, heading in enumerate(headings)]):
            raise DataError(f"{title}: There are no columns.")
        picked, counts = names if self.columns is None else list(self.columns), Counter(names)
        for name in [*picked, *(self.schema or ())]:
            if name not in counts:
                raise ColumnError(f"{title}: There is no column {name!r}. {suggest(name, names)}")
            if counts[name] > 1:
                raise DataError(f"{title}: Two columns are headed {name!r}. Rename one.")
        positions = {name: at for at, name in enumerate(names)}
        return {name: positions[name] for name in picked}


def _name(heading: str, at: int, headings: Sequence[str]) -> str:
    """A dataset keeps names that start with _ for itself."""
    if not (name := heading.lstrip("_")):
        return f"column_{at + 1}"
    return f"column{heading}" if name != heading and name in headings else name


class Table(Source):
    """Fields of one length. `place` says where a row is, and paths start from `folder`."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        length: int,
        given: Schema | None,
        *,
        title: str = "The table",
        place: Callable[[int], str] | None = None,
        folder: Path | None = None,
    ) -> None:
        self._fields, self._length, self._given = fields, length, dict(given or {})
        self._place, self._folder = place, folder or Path.cwd()
        schema = {}
        for name in fields:
            try:
                schema[name] = self._type_of(name)
            except DataError as error:
                raise error.within(f"{title}, column {name!r}") from error.__cause__
        self.schema = schema

    def __len__(self) -> int:
        return self._length

    @cached_property
    def identity(self) -> str:
        """Covers the columns, the length, and the first and last rows. It opens no listed file."""
        parts = [[name, kind.to_json(), self._ends(name)] for name, kind in self.schema.items()]
        text = json.dumps(parts, default=_mark, skipkeys=True)
        return f"{len(self)} table rows ({digest(text.encode())})"

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        return self._fields[column].nulls(rows)

    def read(self, column: str, rows: Ints) -> Values:
        values = self._values(column, rows, kind := self.schema[column])
        if isinstance(kind, FileType) and not isinstance(values, np.ndarray):
            return [self._file(value, column) for value in values]
        if isinstance(kind, Text) and isinstance(values, np.ndarray) and values.ndim == 1:
            return [None if value is None else str(value) for value in each_of(values)]
        return values

    def cells(self, column: str, rows: Ints) -> Cells:
        return naming_the_row(self, column, partial(self._cells, column), rows)

    def row_bytes(self, column: str) -> int:
        return max(self._fields[column].row_bytes() or 0, super().row_bytes(column))

    def describe(self, row: int) -> str:
        return f"row {row} ({self._place(row)})" if self._place else f"row {row}"

    def _ends(self, column: str) -> list[Any]:
        rows = np.r_[: min(16, len(self)), max(len(self) - 16, 0) : len(self)]
        try:
            return list(each_of(self._values(column, rows, self.schema[column])))
        except DataError:  # A loader that skips bad rows needs an identity too.
            return []

    def _cells(self, column: str, rows: Ints) -> Cells:
        kind, field = self.schema[column], self._fields[column]
        if isinstance(kind, Image) and kind.recode and column not in self._given:
            # They came out of a dataset as lossy copies, and another would lose more.
            plain = dataclasses.replace(kind, recode=False, max_side=None)
            return plain.encode(self.read(column, rows))
        cells = field.cells(rows, kind)
        return super().cells(column, rows) if cells is None else cells

    def _values(self, column: str, rows: Ints, kind: Kind) -> Values:
        field = self._fields[column]
        return around_nulls(field.nulls(rows), rows, lambda rows: field.values(rows, kind))

    def _type_of(self, name: str) -> Kind:
        field = self._fields[name]
        if (kind := self._given.get(name)) is None:
            return field.guess()
        if not isinstance(kind, Label):
            if type(kind).widened is not ColumnType.widened:
                for values in self._scan(field, kind):
                    kind = kind.widened(values)
            return kind
        if not kind.grow:
            return kind
        if not kind.names and isinstance(own := field.guess(), Label) and own.names:
            return dataclasses.replace(own, chunk_bytes=kind.chunk_bytes)
        names = set[str]()
        for values in self._scan(field, kind):
            if not isinstance(values, np.ndarray):
                names.update(value for value in values if isinstance(value, str))
        return kind.widened(list(names))

    def _scan(self, field: Field, kind: Kind) -> Iterator[Values]:
        for rows in runs(len(self), SCAN_ROWS):
            nulls = field.nulls(rows)
            yield field.values(rows if nulls is None else rows[~nulls], kind)

    def _file(self, value: object, column: str) -> object:
        if is_file_record(value) and isinstance(value, dict):
            value = value["bytes"] or value["path"] or b""
        if isinstance(value, os.PathLike):
            return self._folder / value
        if not isinstance(value, str):
            return value
        path = Path(os.path.normpath(self._folder / value.replace("\\", "/")))
        # A table may be anyone's, so only the caller can send it to files elsewhere.
        if column not in self._given and not path.is_relative_to(os.path.normpath(self._folder)):
            raise DataError(
                f"{value} is outside {self._folder}. To read it all the same, give this column's "
                "type in schema."
            )
        return path


def is_file_record(value: object) -> bool:
    """Whether `value` is a file as Hugging Face's tables hold one."""
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def described_type(fields: Any) -> Kind:
    """The type that a file, which may be anyone's, describes as `to_json` does."""
    try:
        return type_from_json(fields)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{reprlib.repr(fields)} is not a column type.") from error


def _mark(value: Any) -> object:
    if isinstance(value, np.ndarray) and value.dtype == object:  # Its bytes are addresses.
        return value.tolist()
    if isinstance(value, bytes):
        return digest(value)
    return digest(value.tobytes()) if hasattr(value, "tobytes") else str(value)
