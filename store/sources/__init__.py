"""Foreign formats, read in place. `open_source` is the one place that picks a path's reader."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from batchwell.store.checked import checked
from batchwell.store.columns import Label, Schema, column_names
from batchwell.store.errors import NotFoundError, OptionError
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.sources import huggingface, tables
from batchwell.store.sources.caffe_db import CaffeDatabase
from batchwell.store.sources.class_folders import class_folders
from batchwell.store.sources.csv_file import parse_csv
from batchwell.store.sources.hdf5 import Hdf5Source
from batchwell.store.sources.hdf5_list import is_hdf5
from batchwell.store.sources.items import from_items
from batchwell.store.sources.key_values import find_database
from batchwell.store.sources.label_file import read_lines
from batchwell.store.sources.list_file import is_list, parse_list
from batchwell.store.sources.selection_file import is_selection, read_selection
from batchwell.store.sources.shards import holds_shards
from batchwell.store.sources.spelling import class_name
from batchwell.store.sources.webdataset import WebDataset
from batchwell.store.storage import Storage, storage_at
from batchwell.store.tables.table import Wanted
from batchwell.store.view import View

AnyPath: TypeAlias = str | os.PathLike[str]

_OWNERS = {
    "labels": "a folder of images",
    "classes": "a folder of images or a table",
    "columns": "an HDF5 file or a table",
    "schema": "a table",
}


def open_source(
    path: object,
    *,
    labels: AnyPath | None = None,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    schema: Schema | None = None,
    output: Path | None = None,
) -> Source:
    """The rows at `path`, or of a table or an object in memory.

    `output` is a folder that is about to be written, and so is not data.
    """
    columns = None if columns is None else column_names(columns)
    asked = _Asked(labels, classes, columns, schema, output)
    if isinstance(path, View | Source):
        asked.only()
        return path.source if isinstance(path, View) else checked(path)
    if not isinstance(path, str | os.PathLike | Storage):
        return _in_memory(path, asked.of_table())
    if (dataset := dataset_in(storage := storage_at(path))) is not None:
        asked.only()
        return dataset
    if storage.is_remote or (labels is None and holds_shards(storage)):
        asked.only()
        return WebDataset(storage)
    root = Path(storage.location)
    for reader in _READERS:
        if (source := reader(root, asked)) is not None:
            return source
    if not root.exists():
        raise NotFoundError(f"There is no folder or dataset at {path}, nor any file.")
    raise OptionError(
        f"{path} is a file, and is not Parquet, CSV, HDF5 or a UTF-8 list of HDF5 files. For "
        "images, the source is their folder, and a label file goes in labels (--labels)."
    )


class _Asked(NamedTuple):
    labels: AnyPath | None
    classes: Sequence[str] | None
    columns: Sequence[str] | None
    schema: Schema | None
    output: Path | None

    def only(self, *options: str) -> None:
        """Refuses the other options, which a reader would ignore."""
        for name, owner in _OWNERS.items():
            if name not in options and getattr(self, name) is not None:
                raise OptionError(f"{name} goes with {owner}, and this source is not one.")

    def of_table(self) -> Wanted:
        self.only("classes", "columns", "schema")
        if self.classes is None:
            return Wanted(self.columns, self.schema)
        return Wanted(self.columns, {"label": _fixed(self.classes), **(self.schema or {})})


def _in_memory(data: object, wanted: Wanted) -> Source:
    if huggingface.is_huggingface(data):
        return huggingface.from_huggingface(data, wanted)
    table = tables.in_memory(data, wanted)
    return from_items(data, wanted) if table is None else table


def _selection(root: Path, asked: _Asked) -> Source | None:
    if not is_selection(root):
        return None
    asked.only()
    return read_selection(root)


def _table(root: Path, asked: _Asked) -> Source | None:
    if not root.exists():
        return _parquet(root, asked) if glob.has_magic(str(root)) else None
    # A label file says what to read, even of a folder export.
    if not tables.is_table(root) or (asked.labels is not None and root.is_dir()):
        return None
    return tables.on_disk(root, asked.of_table())


def _parquet(root: Path, asked: _Asked) -> Source | None:
    files, folder = tables.shards_at(root)
    return tables.from_shards(files, folder, asked.of_table()) if files else None


def _hdf5(root: Path, asked: _Asked) -> Source | None:
    if not root.exists() or not is_hdf5(root):
        return None
    asked.only("columns")
    return Hdf5Source(root, columns=asked.columns)


def _database(root: Path, asked: _Asked) -> Source | None:
    if not root.exists() or not find_database(root):
        return None
    asked.only()
    return CaffeDatabase(root)


def _folder(root: Path, asked: _Asked) -> Source | None:
    """Its images; or its Parquet files, if it has no images or a table's options are given."""
    if not root.is_dir():
        return None
    wants_table = asked.columns is not None or asked.schema is not None
    if wants_table and (table := _parquet(root, asked)) is not None:
        return table
    asked.only("labels", "classes")
    fixed = None if asked.classes is None else _fixed(asked.classes)
    if asked.labels is not None:
        return _labelled(root, asked.labels, fixed)
    try:
        return class_folders(root, fixed, asked.output)
    except NotFoundError:
        if (table := _parquet(root, asked)) is None:
            raise
    return table


_READERS = (_selection, _table, _hdf5, _database, _folder)
"""Tried in turn. Each gives None for a path that is not of its format."""


def dataset_in(storage: Storage) -> Snapshot | None:
    """The latest version, or None if there is no dataset."""
    try:
        return Snapshot.open(storage)
    except NotFoundError:
        return None


def _fixed(classes: Sequence[str]) -> Label:
    if not (names := Label(classes).names):
        raise OptionError("classes is empty. Name the classes, or leave it out.")
    return Label(list(map(class_name, names)), grow=False)


def _labelled(root: Path, given: AnyPath, classes: Label | None) -> Source:
    file = Path(os.path.expanduser(given))  # noqa: PTH111 (it raises for no unknown user)
    if not os.path.lexists(file) and os.path.lexists(root / file):
        file = root / file
    if file.suffix.lower() == ".json":
        from batchwell.store.sources.coco import Coco  # pydantic is slow to import.

        return Coco(file, root, classes)
    lines = read_lines(file)
    is_listed = file.suffix.lower() not in (".csv", ".tsv") and is_list(lines)
    listed = (parse_list if is_listed else parse_csv)(file, lines, root)
    listed.check_consistent()
    return listed.source(classes)
