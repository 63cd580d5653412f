"""Filtering with a function, which sees each row as a mapping that reads only what is touched."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.column import Column
from batchwell.store.columns.base import FileType
from batchwell.store.errors import OptionError
from batchwell.store.nulls import each_of
from batchwell.store.source import Source

Predicate: TypeAlias = Callable[[Mapping[str, Any]], bool | np.bool_]

STEP_ROWS, SMALL_BYTES = 4096, 4096


def accepted_rows(source: Source, function: Predicate) -> Ints:
    """The positions of the rows that `function` gives True for, called once each in order."""
    accepted = bytearray(len(source))
    for first in range(0, len(source), STEP_ROWS):
        step = _Step(source, first)
        for at in range(len(step.rows)):
            try:
                answer = function(_Sample(step, at))
            except Exception as error:
                error.add_note(f"The filter's function was given {source.describe(first + at)}.")
                raise
            if answer is True or answer is np.True_:
                accepted[first + at] = 1
            elif answer is not False and answer is not np.False_:
                raise OptionError(
                    f"A filter's function returns True or False, and for "
                    f"{source.describe(first + at)} it returned {type(answer).__name__} "
                    f"{reprlib.repr(answer)}."
                )
    return np.flatnonzero(np.frombuffer(accepted, bool))


class _OneByOne(dict[int, Any]):
    """A column of large values. It decodes a row's when asked, and holds only the latest."""

    def __init__(self, column: Column, first: int) -> None:
        self._column, self._first = column, first

    def __missing__(self, at: int) -> Any:
        self.clear()
        return self.setdefault(at, self._column[self._first + at])


class _Step(dict[str, list[Any] | _OneByOne]):
    """The columns of some rows. Each is read when it is first asked for."""

    def __init__(self, source: Source, first: int) -> None:
        self.source, self.rows = source, np.arange(first, min(first + STEP_ROWS, len(source)))

    def __missing__(self, name: str) -> list[Any] | _OneByOne:
        column, kind = Column(self.source, name), self.source.schema.get(name)
        if kind and (isinstance(kind, FileType) or self.source.row_bytes(name) > SMALL_BYTES):
            return self.setdefault(name, _OneByOne(column, int(self.rows[0])))
        return self.setdefault(name, list(each_of(column.decode(self.rows))))


class _Sample(Mapping[str, Any]):
    __slots__ = ("_at", "_step")

    def __init__(self, step: _Step, at: int) -> None:
        self._step = step
        self._at = at

    def __getitem__(self, name: str) -> Any:
        return self._step[name][self._at]

    def __contains__(self, name: object) -> bool:
        return name in self._step.source.schema

    def __iter__(self) -> Iterator[str]:
        return iter(self._step.source.schema)

    def __len__(self) -> int:
        return len(self._step.source.schema)
