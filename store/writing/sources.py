"""Writing the rows of a source, on all cores."""

import os
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import ColumnType, Image, Schema
from batchwell.store.columns.base import FileType
from batchwell.store.errors import DataError, ExistsError, NotFoundError, OptionError, one_of
from batchwell.store.format.log import MAIN
from batchwell.store.history.head import Head
from batchwell.store.indexing import runs
from batchwell.store.progress import Advance
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.storage import Storage
from batchwell.store.threads import map_in_order
from batchwell.store.writing.encoding import Encoded, encode
from batchwell.store.writing.writer import Writer

STEP_BYTES = 16 << 20
LEAST_STEP_BYTES, MANY_FILES = 1 << 17, 256
"""Tiny files go more to a step, or its own cost would be a third of theirs."""


class Skipped(NamedTuple):
    """A row of the source that was left out. `path` is None if the source has no such column."""

    row: int
    path: str | None
    reason: str


def existing(storage: Storage, branch: str, if_exists: str) -> Head | None:
    """The branch to write onto, or None if there is no dataset yet."""
    one_of("if_exists", if_exists, ["error", "append", "replace"])
    try:
        head = Head.open(storage, branch)
    except NotFoundError:
        if branch == MAIN:
            return None
        raise
    if if_exists == "error":
        raise ExistsError(
            f"There is already a dataset at {storage.location}. To make a new version of it, set "
            "if_exists (--if-exists) to append or replace."
        )
    return head


def appended(base: Snapshot, new: Schema, asked: tuple[type, ...]) -> Schema:
    """The columns of `base`, grown to take `new`. Types that the caller `asked` for must fit."""
    place = base.storage.location
    derived = {name for name, column in base.root.columns.items() if column.recipe}
    if not base.schema.keys() - derived <= new.keys() <= base.schema.keys():
        raise DataError(
            f"Cannot append: {place} has the columns {', '.join(base.schema)}, "
            f"and the source has {', '.join(new)}."
        )
    schema = {}
    for name, theirs in new.items():
        column = base.schema[name]
        if not isinstance(theirs, asked):
            schema[name] = column.united(theirs) or column
        elif (united := column.united(theirs)) is not None and united.reads(theirs):
            schema[name] = united
        else:
            raise OptionError(
                f"Column {name!r} of {place} is {column}, and an append cannot make it {theirs}. "
                "Leave out classes, max_side and quality, and the dataset's own will apply."
            )
    return schema


class _Step(NamedTuple):
    """A few rows of the source, encoded."""

    rows: int
    cells: dict[str, Encoded]
    skipped: list[Skipped]


def add_rows(
    source: Source, schema: Schema, writer: Writer, skip_bad: bool, advance: Advance
) -> list[Skipped]:
    """Appends all the rows, as `schema` encodes them."""
    skipped = []
    row_bytes = sum(map(source.row_bytes, schema)) + 1
    size = min(column.rows_per_step for column in schema.values())
    size = max(size, min(LEAST_STEP_BYTES // row_bytes, MANY_FILES))
    rows = runs(len(source), min(size, STEP_BYTES // row_bytes + 1))
    with closing(map_in_order(partial(_step, source, schema, skip_bad), rows)) as steps:
        for step in steps:
            if step.cells:
                writer.add(schema, step.cells)
            skipped += step.skipped
            advance(step.rows)
    if skipped and not writer.rows:
        raise DataError(f"All {len(skipped)} rows are bad. The first: {skipped[0].reason}")
    return skipped


def _step(source: Source, schema: Schema, skip_bad: bool, rows: Ints) -> _Step:
    try:
        return _Step(len(rows), _encode_all(source, schema, rows), [])
    except DataError:
        faults = (_fault(source, schema, skip_bad, row) for row in rows.tolist())
    skipped = [fault for fault in faults if fault]
    good = np.setdiff1d(rows, [fault.row for fault in skipped])
    return _Step(len(rows), _encode_all(source, schema, good) if len(good) else {}, skipped)


def _encode_all(source: Source, schema: Schema, rows: Ints) -> dict[str, Encoded]:
    return {name: _encode(source, name, column, rows) for name, column in schema.items()}


def _encode(source: Source, name: str, column: ColumnType[Any], rows: Ints) -> Encoded:
    # Files go through their checks, unless they are lossy copies: another would lose more.
    as_stored = getattr(column, "recode", not isinstance(column, FileType))
    if as_stored and column == source.schema[name]:
        nulls = source.nulls(name, rows)
        held = rows if nulls is None else rows[~nulls]
        return Encoded(source.cells(name, held) if len(held) else column.no_cells(), nulls)
    return encode(column, source.read(name, rows))


def _fault(source: Source, schema: Schema, skip_bad: bool, row: int) -> Skipped | None:
    """What is wrong with a row, if anything. All but a bad image under `skip_bad` is raised."""
    rows = np.array([row])
    for name, column in schema.items():
        try:
            _encode(source, name, column, rows)
        except DataError as error:
            path = str(source.read("path", rows)[0]) if "path" in source.schema else None
            reason = str(error)
            # A file's own error names it, and a table's names the cell.
            named = path and f"{os.sep}{path}" in reason
            if not named and not reason.startswith(f"Column {name!r}, "):
                reason = f"Column {name!r}, {source.describe(row)}: {reason}"
            if not isinstance(column, Image):
                raise DataError(reason) from error.__cause__
            if not skip_bad:
                hint = "Nothing was written. To leave out bad images, set skip_bad (--skip-bad)."
                raise DataError(f"{reason} {hint}") from error.__cause__
            return Skipped(row, path, reason)
    return None
