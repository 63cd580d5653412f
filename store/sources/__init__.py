"""Foreign formats, read in place. `open_source` is the one place that picks a path's reader."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from batchwell.store.columns import Label
from batchwell.store.errors import NotFoundError, OptionError
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.sources.caffe_db import CaffeDatabase
from batchwell.store.sources.class_folders import class_folders
from batchwell.store.sources.csv_file import parse_csv
from batchwell.store.sources.hdf5 import Hdf5Source
from batchwell.store.sources.hdf5_list import is_hdf5
from batchwell.store.sources.key_values import find_database
from batchwell.store.sources.label_file import LabelFile, read_lines
from batchwell.store.sources.list_file import is_list, parse_list
from batchwell.store.sources.spelling import class_name
from batchwell.store.storage import Storage, storage_at

AnyPath: TypeAlias = str | os.PathLike[str]


def open_source(
    path: AnyPath,
    *,
    labels: AnyPath | None = None,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    output: Path | None = None,
) -> Source:
    """The rows at `path`. `output` is a folder that is about to be written, and so is not data."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A source is a path, a view or a Source, not {type(path).__name__}.")
    if (dataset := dataset_in(storage_at(path))) is not None:
        return as_it_is(dataset, labels=labels, classes=classes, columns=columns)
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise NotFoundError(f"There is no folder or dataset at {path}.")
    if is_hdf5(root):
        return as_it_is(Hdf5Source(root, columns=columns), labels=labels, classes=classes)
    _refuse(columns=columns)
    if find_database(root):
        _refuse(labels=labels, classes=classes)
        return CaffeDatabase(root)
    if not root.is_dir():
        raise OptionError(
            f"{path} is a file, and is neither HDF5 nor a UTF-8 list of HDF5 files. For images, "
            "the source is their folder, and a label file goes in labels (--labels)."
        )
    fixed = None if classes is None else _fixed(classes)
    if labels is None:
        return class_folders(root, fixed, output)
    table = _label_file(Path(labels).expanduser(), root)
    table.check_consistent()
    return table.source(fixed)


def dataset_in(storage: Storage) -> Snapshot | None:
    """The latest version, or None if there is no dataset."""
    try:
        return Snapshot.open(storage)
    except NotFoundError:
        return None


def as_it_is(source: Source, **options: object) -> Source:
    """`source`, which has its own columns, once it is known that no option would be ignored."""
    _refuse(**options)
    return source


def _refuse(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            owner = "an HDF5 file" if name == "columns" else "a folder of images"
            raise OptionError(f"{name} goes with {owner}, and this source is not one.")


def _fixed(classes: Sequence[str]) -> Label:
    if not (names := Label(classes).names):
        raise OptionError("classes is empty. Name the classes, or leave it out.")
    return Label(list(map(class_name, names)), grow=False)


def _label_file(file: Path, root: Path) -> LabelFile:
    if not os.path.lexists(file) and os.path.lexists(root / file):
        file = root / file
    lines = read_lines(file)
    listed = file.suffix.lower() not in (".csv", ".tsv") and is_list(lines)
    return (parse_list if listed else parse_csv)(file, lines, root)
