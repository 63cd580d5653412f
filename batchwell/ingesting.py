"""Reading a source in place, and copying it into a dataset."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from batchwell.dataset import Dataset
from batchwell.store.columns import Boxes, Image, Label, Schema
from batchwell.store.errors import OptionError
from batchwell.store.format.log import MAIN
from batchwell.store.history.head import Head
from batchwell.store.progress import progress_bar
from batchwell.store.sources import AnyPath, open_source
from batchwell.store.storage import Location, storage_at
from batchwell.store.view import View
from batchwell.store.writing.commit import Commit
from batchwell.store.writing.sources import Skipped, add_rows, appended, existing

DEFAULT_QUALITY = 90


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
    """Reads a folder, a file, a URL, a table or an object in place, with the columns of `ingest`.

    The object may be a Hugging Face dataset, a `Source`, or have `__len__` and `__getitem__`.

    A folder's subfolders name the classes, unless `labels` is a CSV, a Caffe list or COCO's JSON.
    `classes` fixes their numbering. `columns` picks among those of a table or an HDF5 file, and
    `schema` sets the types of a table's or an object's. A value is opened only when it is read.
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
    storage = storage_at(dest)
    head = existing(storage, branch, if_exists)
    how: dict[str, Any] = {
        "labels": labels,
        "classes": classes,
        "columns": columns,
        "schema": schema,
    }
    rows = open_source(source, **how, output=Path(storage.location))
    schema = rows.schema
    if lossy := max_side is not None or quality is not None:
        schema = _lossy(schema, max_side, DEFAULT_QUALITY if quality is None else quality)
    if head and if_exists == "append":
        asked = (Image,) * lossy + (Label, Boxes) * (classes is not None)
        schema = appended(head.snapshot, schema, asked)
    commit = Commit()
    writing = commit.onto(head, message) if head else commit.starting(storage, schema, message)
    with writing as writer, progress_bar("Ingesting", len(rows), progress) as advance:
        if head and if_exists == "replace":
            writer.clear(schema)
        skipped = add_rows(rows, schema, writer, skip_bad, advance)
    for row in skipped:
        logging.getLogger("batchwell").warning("Skipped: %s", row.reason)
    return Ingested(commit.head, writer.rows, skipped)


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
