"""Foreign formats, read in place. `open_source` is the one place that picks a path's reader."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from batchwell.store.columns import Label
from batchwell.store.errors import NotFoundError, OptionError
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.sources.class_folders import class_folders
from batchwell.store.sources.csv_file import parse_csv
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
    output: Path | None = None,
) -> Source:
    """The rows at `path`. `output` is a folder that is about to be written, and so is not data."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"A source is a path, a view or a Source, not {type(path).__name__}.")
    if (dataset := dataset_in(storage_at(path))) is not None:
        return as_it_is(dataset, labels=labels, classes=classes)
    root = Path(path).expanduser().absolute()
    if not root.exists():
        raise NotFoundError(f"There is no folder or dataset at {path}.")
    if not root.is_dir():
        raise OptionError(
            f"{path} is a file. The source is the folder of images, and a label file goes in "
            "labels (--labels)."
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
    for name, value in options.items():
        if value is not None:
            raise OptionError(f"{name} goes with a folder of images, and this source is not one.")
    return source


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
