"""A user's own `Source`: what it returns is checked, and its nulls are found."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from batchwell.store.cells import Cells, Flags, Ints
from batchwell.store.columns import check_schema
from batchwell.store.columns.base import Values, as_numpy, is_array, wrong_kind
from batchwell.store.errors import DataError, Error, OptionError, StorageError
from batchwell.store.nulls import without_nulls
from batchwell.store.source import Source, naming_the_row


def checked(source: Source) -> Source:
    return source if type(source).__module__.startswith("batchwell.") else _Checked(source)


@contextmanager
def users_code(call: str) -> Iterator[None]:
    """Whatever goes wrong in it is the fault of a row, unless the machine or a server failed."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        of_a_file = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError
        failing = isinstance(error, ConnectionError | TimeoutError) or (
            isinstance(error, OSError) and error.errno and not isinstance(error, of_a_file)
        )
        kind = StorageError if failing else DataError
        raise kind(f"{call} raised {type(error).__name__}: {error}") from error


class _Latest(threading.local):
    """What a thread read to find a column's nulls, until it asks for the values too."""

    def __init__(self) -> None:
        self.present: dict[str, tuple[Ints, Values]] = {}


class _Checked(Source):
    def __init__(self, source: Source) -> None:
        self._source, self._name, self._latest = source, type(source).__name__, _Latest()
        if not isinstance(getattr(source, "schema", None), Mapping):
            raise OptionError(f'{self._name} needs a schema, such as {{"image": bw.Image()}}.')
        check_schema(source.schema)
        self.schema, self._length = dict(source.schema), len(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Checked, (self._source,)

    def __len__(self) -> int:
        return self._length

    @property
    def identity(self) -> str:
        return str(self._source.identity)

    def read(self, column: str, rows: Ints) -> Values:
        known, values = self._latest.present.pop(column, (None, ()))
        if known is not None and np.array_equal(known, rows):
            return values
        return naming_the_row(self, column, partial(self._read, column), rows)

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        values, nulls = without_nulls(self.read(column, rows))
        self._latest.present[column] = rows.copy() if nulls is None else rows[~nulls], values
        return nulls

    def cells(self, column: str, rows: Ints) -> Cells:
        return naming_the_row(self, column, partial(super().cells, column), rows)

    def row_bytes(self, column: str) -> int:
        return self._source.row_bytes(column)

    def describe(self, row: int) -> str:
        own = type(self._source).describe is not Source.describe
        return self._source.describe(row) if own else f"row {row}"

    def _read(self, column: str, rows: Ints) -> Values:
        if not len(rows):
            return []
        with users_code(f"{self._name}.read"):
            values = self._source.read(column, rows.copy())
        if is_array(values) and not isinstance(values, np.ndarray):
            values = as_numpy(values)
        # Not a DataError, for which each row would be tried alone, and might be skipped.
        if not isinstance(values, list | tuple | range | np.ndarray) or not np.iterable(values):
            problem = wrong_kind("a list or an array", values)
            raise OptionError(f"{self._name}.read of column {column!r}: {problem}")
        if len(values) != len(rows):
            raise OptionError(
                f"{self._name}.read of column {column!r} gave {len(values)} values for "
                f"{len(rows)} rows."
            )
        return values
