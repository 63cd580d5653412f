"""Stages rows as chunks. Nothing is visible until a commit names them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Cells
from batchwell.store.columns import ColumnType, Schema, column_of
from batchwell.store.columns.base import Values, as_numpy, is_array, wrong_kind
from batchwell.store.errors import DataError, ReadOnlyError
from batchwell.store.format.chunks import ChunkWriter
from batchwell.store.format.manifest import Ref
from batchwell.store.format.packs import PackWriter
from batchwell.store.threads import map_in_order

_IN_MEMORY = (list, tuple, range, np.ndarray)
_NOT_ROWS = (str, bytes, bytearray, Mapping, set, frozenset)


class Step(NamedTuple):
    """A few rows on their way in, with the schema that can encode them."""

    first_row: int
    schema: Schema
    columns: Mapping[str, Values]


class Writer:
    """The rows of one commit, from one thread. Memory does not grow with their number."""

    def __init__(self, packs: PackWriter, schema: Schema) -> None:
        self.schema, self.rows = schema, 0
        self._chunks = {name: ChunkWriter(column, packs) for name, column in schema.items()}
        self._refusal: str | None = None

    def append(self, row: Mapping[str, Any]) -> None:
        """Adds one row, given as a value for each column. A refused row leaves no trace."""
        self._check_columns(row)
        self.extend({name: [value] for name, value in row.items()})

    def extend(self, columns: Mapping[str, Iterable[Any]]) -> None:
        """Adds many rows, given as a list, array or generator for each column, on all cores."""
        self._check_open()
        self._check_columns(columns)
        columns = {name: _listed(name, values) for name, values in columns.items()}
        lengths = {name: len(v) for name, v in columns.items() if isinstance(v, _IN_MEMORY)}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The columns differ in length: {lengths}.")
        rows_before = self.rows
        try:
            with closing(map_in_order(_encode, self._steps(columns))) as encoded:
                for schema, cells in encoded:
                    self.add(schema, cells)
        except BaseException:
            if self.rows != rows_before:
                self._refusal = "An extend() failed part of the way, so this write cannot go on."
            raise

    def add(self, schema: Schema, cells: Mapping[str, Cells]) -> None:
        """Adds rows that `schema`, which is this writer's or a widened one, has encoded."""
        self._check_open()
        self._refusal = "Storing rows failed, so this write cannot go on."
        for name, chunks in self._chunks.items():
            chunks.add(cells[name])
        self.schema, self._refusal = schema, None
        self.rows += len(next(iter(cells.values())))

    def finish(self) -> dict[str, list[Ref]]:
        """Each column's chunks, for the commit."""
        self._check_open()
        return {name: chunks.finish() for name, chunks in self._chunks.items()}

    def close(self) -> None:
        self._refusal = "This write has ended. Add rows inside its `with` block."

    def _check_open(self) -> None:
        if self._refusal:
            raise ReadOnlyError(self._refusal)

    def _check_columns(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping):
            raise wrong_kind("a dict with a key for each column", given)
        for name in given:
            column_of(self.schema, name)
        if missing := [name for name in self.schema if name not in given]:
            raise DataError(f"There is no value for column {missing[0]!r}.")

    def _steps(self, columns: Mapping[str, Iterable[Any]]) -> Iterator[Step]:
        schema, row = dict(self.schema), self.rows
        for name, values in columns.items():
            # All at once where possible, so that numbering does not depend on the step's size.
            if isinstance(values, _IN_MEMORY) and len(values):
                schema[name] = schema[name].widened(values)
        size = min(column.rows_per_step for column in schema.values())
        slices = {name: _slices(name, schema[name], columns[name], size, row) for name in schema}
        while True:
            step = {name: next(pieces, ()) for name, pieces in slices.items()}
            lengths = {name: len(values) for name, values in step.items()}
            if (rows := min(lengths.values())) < max(lengths.values()):
                short = min(lengths, key=lengths.__getitem__)
                raise DataError(f"Column {short!r} has fewer values than the others.")
            if not rows:
                return
            schema = {name: column.widened(step[name]) for name, column in schema.items()}
            yield Step(row, schema, step)
            row += rows


def _listed(name: str, values: Iterable[Any]) -> Iterable[Any]:
    """One column of an `extend`: values that lie in memory, or else something to iterate once."""
    if isinstance(values, _NOT_ROWS) or not np.iterable(values):
        raise wrong_kind(f"a list of values for column {name!r}", values)
    if is_array(values) and not isinstance(values, np.ndarray):
        try:
            return as_numpy(values)
        except DataError as error:
            raise error.within(f"Column {name!r}") from error.__cause__
    return list(values) if isinstance(values, MappingView) else values


def _slices(
    name: str, column: ColumnType[Any], values: Iterable[Any], size: int, first_row: int
) -> Iterator[Values]:
    if isinstance(values, _IN_MEMORY):
        yield from (values[at : at + size] for at in range(0, len(values), size))
        return
    # Encoding comes later, on other threads.
    items = (_at(name, row, column.detached, value) for row, value in enumerate(values, first_row))
    while piece := list(islice(items, size)):
        yield piece


def _encode(step: Step) -> tuple[Schema, dict[str, Cells]]:
    cells = {}
    for name, column in step.schema.items():
        values = step.columns[name]
        try:
            cells[name] = column.encode(values)
        except DataError as error:
            for at in range(len(values)):
                _at(name, step.first_row + at, column.encode, values[at : at + 1])
            raise error.within(f"Column {name!r}") from error.__cause__
    return step.schema, cells


def _at(name: str, row: int, function: Callable[[Any], object], value: object) -> object:
    """`function(value)`, with a refusal naming the cell."""
    try:
        return function(value)
    except DataError as error:
        raise error.within(f"Column {name!r}, row {row} of this write") from error.__cause__
