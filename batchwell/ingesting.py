"""Reading a source in place, and copying it into a dataset."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from batchwell.dataset import Dataset
from batchwell.store.cells import Ints
from batchwell.store.columns import Boxes, ColumnType, Image, Label, Schema
from batchwell.store.columns.base import FileType
from batchwell.store.errors import DataError, ExistsError, NotFoundError, OptionError, one_of
from batchwell.store.format.log import MAIN
from batchwell.store.history.head import Head
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.sources import AnyPath, as_it_is, open_source
from batchwell.store.storage import Location, Storage, storage_at
from batchwell.store.threads import map_in_order
from batchwell.store.view import View
from batchwell.store.writing.commit import Commit
from batchwell.store.writing.encoding import Encoded, encode
from batchwell.store.writing.writer import Writer

DEFAULT_QUALITY = 90
STEP_BYTES = 16 << 20


class Skipped(NamedTuple):
    """A row of the source that was left out. `path` is None if the source has no such column."""

    row: int
    path: str | None
    reason: str


class Ingested(Dataset):
    """A dataset fresh from `ingest`, with how many rows it `added` and which it `skipped`."""

    def __init__(self, head: Head, added: int, skipped: list[Skipped]) -> None:
        super().__init__(head)
        self.added, self.skipped = added, skipped


def source(
    path: object,
    *,
    labels: AnyPath | None = None,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    schema: Schema | None = None,
) -> View:
    """Reads a folder, a file, a URL or a table in place, with the columns that `ingest` gives.

    A folder's subfolders name the classes, unless `labels` is a CSV, a Caffe list or COCO's JSON.
    `classes` fixes their numbering. `columns` picks among those of a table or an HDF5 file, and
    `schema` sets the types of a table's. A value is opened only when it is read.
    """
    return View(open_source(path, labels=labels, classes=classes, columns=columns, schema=schema))


def ingest(
    source: object,
    dest: Location,
    *,
    labels: AnyPath | None = None,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    schema: Schema | None = None,
    skip_bad: bool = False,
    max_side: int | None = None,
    quality: int | None = None,
    if_exists: Literal["error", "append", "replace"] = "error",
    branch: str = MAIN,
    message: str = "Ingest",
    progress: bool = True,
) -> Ingested:
    """Copies `source` into the dataset `dest`, on all cores, as one commit or not at all.

    Images are checked and kept byte for byte, unless `max_side` or `quality` asks for a lossy JPEG
    copy. A bad image is a `DataError`, or with `skip_bad` an item of the result's `skipped`. Onto
    an existing dataset, "append" and "replace" each make a new version on `branch`. `labels`,
    `classes`, `columns` and `schema` are as in `source`.
    """
    one_of("if_exists", if_exists, ["error", "append", "replace"])
    storage = storage_at(dest)
    head = _existing(storage, branch, if_exists)
    rows = source.source if isinstance(source, View) else source
    how: dict[str, Any] = {
        "labels": labels,
        "classes": classes,
        "columns": columns,
        "schema": schema,
    }
    if isinstance(rows, Source):
        rows = as_it_is(rows, **how)
    else:
        rows = open_source(rows, **how, output=Path(storage.location))
    schema = rows.schema
    if lossy := max_side is not None or quality is not None:
        schema = _lossy(schema, max_side, DEFAULT_QUALITY if quality is None else quality)
    if head and if_exists == "append":
        asked = (Image,) * lossy + (Label, Boxes) * (classes is not None)
        schema = _appended(head.snapshot, schema, asked)
    commit = Commit()
    writing = commit.onto(head, message) if head else commit.starting(storage, schema, message)
    with writing as writer, progress_bar("Ingesting", len(rows), progress) as advance:
        if head and if_exists == "replace":
            writer.clear(schema)
        skipped = _copy(rows, schema, writer, skip_bad, advance)
    for row in skipped:
        logging.getLogger("batchwell").warning("Skipped: %s", row.reason)
    return Ingested(commit.head, writer.rows, skipped)


def _existing(storage: Storage, branch: str, if_exists: str) -> Head | None:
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


def _lossy(schema: Schema, max_side: int | None, quality: int) -> Schema:
    images = {
        name: dataclasses.replace(
            column, format="jpeg", quality=quality, max_side=max_side, recode=True
        )
        for name, column in schema.items()
        if isinstance(column, Image)
    }
    if not images:
        raise OptionError("max_side and quality apply to images, and the source has none.")
    return {**schema, **images}


def _appended(base: Snapshot, new: Schema, asked: tuple[type, ...]) -> Schema:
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


def _copy(
    source: Source, schema: Schema, writer: Writer, skip_bad: bool, advance: Advance
) -> list[Skipped]:
    skipped = []
    size = STEP_BYTES // (sum(map(source.row_bytes, schema)) + 1) + 1
    size = min(size, *(column.rows_per_step for column in schema.values()))
    runs = (np.arange(at, min(at + size, len(source))) for at in range(0, len(source), size))
    with closing(map_in_order(partial(_step, source, schema, skip_bad), runs)) as steps:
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
            if not (path and f"{os.sep}{path}" in reason):  # A file's own error names it.
                reason = f"Column {name!r}, {source.describe(row)}: {reason}"
            if not isinstance(column, Image):
                raise DataError(reason) from error.__cause__
            if not skip_bad:
                hint = "Nothing was written. To leave out bad images, set skip_bad (--skip-bad)."
                raise DataError(f"{reason} {hint}") from error.__cause__
            return Skipped(row, path, reason)
    return None
