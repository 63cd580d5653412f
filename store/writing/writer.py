"""The changes of one commit, as the caller states them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import ColumnType, Schema, check_schema, column_of
from batchwell.store.columns.base import wrong_kind
from batchwell.store.errors import DataError, OptionError, ReadOnlyError, RowError
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import StoredColumn, new_stamp
from batchwell.store.indexing import Many, rows_of
from batchwell.store.view import View
from batchwell.store.writing.encoding import IN_MEMORY, encode_in_steps, is_many, listed
from batchwell.store.writing.staged import Piece, Staged

Rows: TypeAlias = int | Many | View
"""Positions in the dataset as it was when the write began, or a view of any of its versions."""


class Writer:
    """For one thread. Values stream to storage, and None is a null.

    A refused call leaves no trace, unless it has stored some rows already: that ends the write.
    """

    def __init__(self, packs: PackWriter, base: Root, origin: str | None) -> None:
        self.packs, self._base, self._origin = packs, base, origin
        self.staged = {name: Staged(column, packs) for name, column in base.columns.items()}
        self.rows = 0
        """How many were appended."""
        self.cleared = False
        self._deleted: list[Ints] = []
        self._edits = 0
        self._refusal: str | None = None

    @property
    def schema(self) -> Schema:
        """The columns as they stand in this write."""
        return {name: staged.type for name, staged in self.staged.items()}

    def append(self, row: Mapping[str, Any]) -> None:
        """Adds one row, given as a value for each column that is not derived."""
        self.extend({name: [value] for name, value in self._known(row).items()})

    def extend(self, columns: Mapping[str, Iterable[Any]]) -> None:
        """Adds many rows, given as a list, array or generator for each column."""
        columns = {name: listed(name, values) for name, values in self._known(columns).items()}
        for name, staged in self.staged.items():
            if name not in columns and not (staged.column.recipe and columns):
                raise DataError(f"There is no value for column {name!r}. For a null, give None.")
        first = self.rows
        steps = encode_in_steps(self.schema, columns, lambda at: f"row {first + at} of this write")
        with self._all_or_nothing(), closing(steps):
            for schema, encoded in steps:
                self.add(schema, encoded)

    def add(self, schema: Schema, encoded: Mapping[str, Piece]) -> None:
        """Adds rows that `schema`, which is this writer's or a widened one, has encoded."""
        self._store(schema, encoded, lambda staged, cells: staged.append(self.rows, cells))
        self.rows += next(iter(encoded.values())).rows

    def put(self, ids: Ints, schema: Schema, encoded: Mapping[str, Piece]) -> None:
        """Like `add`, for cells of the rows that have these ids."""
        self._store(schema, encoded, lambda staged, cells: staged.edit(ids, cells))
        self._edits += 1

    def update(self, rows: Rows, values: Mapping[str, Any]) -> None:
        """Sets some columns of one row, or of many.

        For many, a list, array or generator has a value for each row, and anything else is the
        value for them all.
        """
        ids, single = self._ids(rows)
        columns = {
            name: listed(name, value) if is_many(value) and not single else [value] * len(ids)
            for name, value in self._known(values).items()
        }
        if columns:
            self._edit(ids, columns)

    def delete(self, rows: Rows) -> None:
        """Removes rows, whatever else this write does to them. Older versions keep them."""
        if len(ids := self._ids(rows)[0]):
            self._deleted.append(ids)
            self._edits += 1

    def clear(self, schema: Schema | None = None) -> None:
        """Removes all rows, so that new ones replace them. A `schema` replaces the columns too."""
        self._check_open()
        check_schema(schema := self.schema if schema is None else schema)
        storage, columns = self._base.present.storage, {}
        for name, type in schema.items():
            old = self.staged.get(name)
            columns[name] = StoredColumn.new(storage, type)
            if old and old.type.united(type):
                columns[name] = replace(columns[name], key=old.column.key, recipe=old.column.recipe)
        self._base = replace(Root.empty(storage, {}), columns=columns)
        self.staged = {name: Staged(column, self.packs) for name, column in columns.items()}
        self.rows, self.cleared, self._deleted, self._edits = 0, True, [], self._edits + 1

    def add_column(
        self, name: str, type: ColumnType[Any], values: Iterable[Any] | None = None
    ) -> None:
        """Adds a column of nulls, or with a value for each row that the dataset began with."""
        self._check_new(name, type)
        self.staged[name] = Staged(StoredColumn.new(self._base.present.storage, type), self.packs)
        try:
            if values is not None:
                self.update(slice(None), {name: values})
        except BaseException:
            del self.staged[name]
            raise
        self._edits += 1

    def drop_column(self, name: str) -> None:
        """Older versions keep it."""
        self._known({name: None})
        del self.staged[name]
        self._edits += 1

    def rename_column(self, name: str, new_name: str) -> None:
        self._known({name: None})
        self._check_new(new_name, self.staged[name].type)
        self.staged = {new_name if old == name else old: to for old, to in self.staged.items()}
        self._edits += 1

    def annotate(self, name: str, **fields: Any) -> None:
        """Replaces fields of a `StoredColumn`, such as its recipe or its index."""
        self._check_open()
        self.staged[name].column = replace(self.staged[name].column, **fields)
        self._edits += 1

    def draft(self) -> Root | None:
        """The version that all but the new rows would give, or None if that is no change."""
        self._check_open()
        if not self._edits:
            return None
        if not self.staged:
            raise OptionError("A dataset needs a column, and this write drops them all.")
        stamp, base = new_stamp(), self._base
        columns = {name: staged.edited(stamp) for name, staged in self.staged.items()}
        if not self._deleted:
            return replace(base, columns=columns)
        deleted = Steps.of_ids(np.concatenate(self._deleted))
        return Root(columns, base.present.with_values(deleted, 0), base.rows - deleted.count())

    def close(self) -> None:
        self._refusal = "This write has ended. Make changes inside its `with` block."

    def _edit(self, ids: Ints, columns: Mapping[str, Iterable[Any]]) -> None:
        def miscounted(name: str, found: object) -> DataError:
            return DataError(f"Column {name!r} has {found} values for the {len(ids)} rows.")

        def name_row(at: int) -> str:
            return f"row {self._base.rows_of(ids[at : at + 1])[0]}" if at < len(ids) else "an extra"

        for name, values in columns.items():
            if isinstance(values, IN_MEMORY) and len(values) != len(ids):
                raise miscounted(name, len(values))
        done, steps = 0, encode_in_steps(self.schema, columns, name_row)
        with self._all_or_nothing(), closing(steps):
            for schema, encoded in steps:
                name, first = next(iter(encoded.items()))
                if len(some := ids[done : done + first.rows]) < first.rows:
                    raise miscounted(name, "too many")
                self.put(some, schema, encoded)
                done += len(some)
            if done < len(ids):
                raise miscounted(next(iter(columns)), done)

    def _store(
        self, schema: Schema, encoded: Mapping[str, Piece], put: Callable[[Staged, Piece], None]
    ) -> None:
        self._check_open()
        self._refusal = "Storing rows failed, so this write cannot go on."
        for name, cells in encoded.items():
            put(self.staged[name], cells)
            self.staged[name].type = schema[name]
        self._refusal = None

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = self.rows, self._edits
        try:
            yield
        except BaseException:
            if (self.rows, self._edits) != before:
                self._refusal = "A call failed part of the way, so this write cannot go on."
            raise

    def _ids(self, rows: Rows) -> tuple[Ints, bool]:
        """The ids of `rows`, and whether they name a single row."""
        self._check_open()
        if not isinstance(rows, View):
            positions, single = rows_of(rows, self._base.rows)
            return self._base.to_ids.moved(positions), single
        if rows.source.origin is None or rows.source.origin != self._origin:
            raise OptionError("This view is not of the dataset that is being written.")
        ids = rows.source.ids(np.arange(len(rows)))
        if (absent := ids[~self._base.ids.at(ids)]).size:
            raise RowError(f"The view has a row with id {absent[0]}, which this version lacks.")
        return ids, False

    def _known(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        self._check_open()
        if not isinstance(given, Mapping):
            raise wrong_kind("a dict with a key for each column", given)
        for name in given:
            if name not in self.staged:
                column_of(self.schema, name)
        return given

    def _check_new(self, name: str, type: ColumnType[Any]) -> None:
        self._check_open()
        check_schema({name: type})
        if name in self.staged:
            raise OptionError(f"There is already a column {name!r}.")

    def _check_open(self) -> None:
        if self._refusal:
            raise ReadOnlyError(self._refusal)
