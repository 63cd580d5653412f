"""Checks and encodes the values of a write, a few rows at a time, on all cores."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, MappingView
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.store.cells import Cells, Flags
from batchwell.store.columns import ColumnType, Schema
from batchwell.store.columns.base import Values, as_numpy, is_array, wrong_kind
from batchwell.store.errors import DataError
from batchwell.store.nulls import with_nulls_kept, without_nulls
from batchwell.store.threads import map_in_order

IN_MEMORY = (list, tuple, range, np.ndarray)
STREAMED_ROWS = 256
"""A generator's values may be large, and take memory only once they are drawn."""
_NOT_ROWS = (str, bytes, bytearray, memoryview, Mapping, set, frozenset)

NameRow: TypeAlias = Callable[[int], str]
"""Says, for an error, which row a value is for, given how many came before it."""


class Encoded(NamedTuple):
    """Some rows of one column. Only those that are not null have a cell."""

    cells: Cells
    nulls: Flags | None = None

    @property
    def rows(self) -> int:
        return len(self.cells if self.nulls is None else self.nulls)


def encode(column: ColumnType[Any], values: Values) -> Encoded:
    values, nulls = without_nulls(values)
    return Encoded(column.encode(values) if len(values) else column.no_cells(), nulls)


def is_many(values: object) -> bool:
    """Whether this holds a value for each of some rows."""
    return not isinstance(values, _NOT_ROWS) and np.iterable(values)


def listed(name: str, values: Iterable[Any]) -> Iterable[Any]:
    """A column's values: some that lie `IN_MEMORY`, or else something to iterate once."""
    if not is_many(values):
        raise wrong_kind(f"a list of values for column {name!r}", values)
    if (items := with_nulls_kept(values)) is not None:
        return items
    if is_array(values) and not isinstance(values, np.ndarray):
        try:
            return as_numpy(values)
        except DataError as error:
            raise error.within(f"Column {name!r}") from error.__cause__
    return list(values) if isinstance(values, MappingView) else values


def encode_in_steps(
    schema: Schema, columns: Mapping[str, Iterable[Any]], name_row: NameRow
) -> Generator[tuple[Schema, dict[str, Encoded]], None, None]:
    """Each step's rows, with the types that they needed, such as labels with new names."""
    lengths = {name: len(v) for name, v in columns.items() if isinstance(v, IN_MEMORY)}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {lengths}.")
    return map_in_order(partial(_encode, name_row), _steps(schema, columns, name_row))


class _Step(NamedTuple):
    first_row: int
    schema: Schema
    columns: Mapping[str, Values]


def _steps(
    schema: Schema, columns: Mapping[str, Iterable[Any]], name_row: NameRow
) -> Iterator[_Step]:
    # All at once where possible, so that numbering does not depend on the step's size.
    types = {name: _widened(schema[name], values) for name, values in columns.items()}
    size, row = min(column.rows_per_step for column in types.values()), 0
    if any(types[name].varies and not isinstance(columns[name], IN_MEMORY) for name in types):
        size = min(size, STREAMED_ROWS)
    slices = {name: _slices(name, types[name], columns[name], size, name_row) for name in types}
    while True:
        step = {name: next(pieces, ()) for name, pieces in slices.items()}
        lengths = {name: len(values) for name, values in step.items()}
        if (rows := min(lengths.values())) < max(lengths.values()):
            short = min(lengths, key=lengths.__getitem__)
            raise DataError(f"Column {short!r} has fewer values than the others.")
        if not rows:
            return
        streamed = (name for name in types if not isinstance(columns[name], IN_MEMORY))
        types = types | {name: _widened(types[name], step[name]) for name in streamed}
        yield _Step(row, types, step)
        row += rows


def _widened(column: ColumnType[Any], values: Iterable[Any]) -> ColumnType[Any]:
    if not isinstance(values, IN_MEMORY) or not len(values := without_nulls(values)[0]):
        return column
    return column.widened(values)


def _slices(
    name: str, column: ColumnType[Any], values: Iterable[Any], size: int, name_row: NameRow
) -> Iterator[Values]:
    if isinstance(values, IN_MEMORY):
        yield from (values[at : at + size] for at in range(0, len(values), size))
        return

    def detached(row: int, value: object) -> object:  # Encoding comes later, on other threads.
        is_null = value is None or value is np.ma.masked
        return None if is_null else _at(name, partial(name_row, row), column.detached, value)

    items = (detached(row, value) for row, value in enumerate(values))
    while piece := list(islice(items, size)):
        yield piece


def _encode(name_row: NameRow, step: _Step) -> tuple[Schema, dict[str, Encoded]]:
    encoded = {}
    for name, column in step.schema.items():
        values = step.columns[name]
        try:
            encoded[name] = encode(column, values)
        except DataError as error:
            for at in range(len(values)):
                row = partial(name_row, step.first_row + at)
                _at(name, row, partial(encode, column), values[at : at + 1])
            raise error.within(f"Column {name!r}") from error.__cause__
    return step.schema, encoded


def _at(
    name: str, row: Callable[[], str], function: Callable[[Any], object], value: object
) -> object:
    """`function(value)`, with a refusal naming the cell."""
    try:
        return function(value)
    except DataError as error:
        raise error.within(f"Column {name!r}, {row()}") from error.__cause__
