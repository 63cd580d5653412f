"""Image files under a folder, with a few small columns beside them."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import Blobs, Cells, Ints
from batchwell.store.columns import ColumnType, Image
from batchwell.store.columns.base import Values
from batchwell.store.source import Source, digest

Columns: TypeAlias = Mapping[str, tuple[ColumnType[Any], Values]]

SIZED_FILES = 32
SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
"""Folder names, in any case, that stand for a split of the data."""


def folders_at(depth: int, paths: Sequence[str]) -> list[str]:
    """Each path's folder at that depth, or "" where the file lies higher."""
    parts = (path.split("/", depth + 1) for path in paths)
    return [part[depth] if len(part) > depth + 1 else "" for part in parts]


class ImageFiles(Source):
    """The column `image`, then `columns`, whose `path` names each file from `root`.

    The small columns are held in their stored form: a few arrays, however many rows there are, so
    that pickling is quick and a forked worker copies no pages.
    """

    def __init__(self, root: Path, columns: Columns) -> None:
        self._root = root
        self._cells: dict[str, Cells] = {
            name: column.encode(values) for name, (column, values) in columns.items()
        }
        self.schema = {"image": Image()} | {name: column for name, (column, _) in columns.items()}

    def __len__(self) -> int:
        return len(self._cells["path"])

    @cached_property
    def identity(self) -> str:
        """Covers the files' names and the small columns. It opens no image."""
        parts = [json.dumps({name: column.to_json() for name, column in self.schema.items()})]
        for cells in self._cells.values():
            parts += map(
                digest, [cells.data, cells.starts] if isinstance(cells, Blobs) else [cells]
            )
        return f"{len(self)} image files ({digest(' '.join(parts).encode())})"

    def read(self, column: str, rows: Ints) -> Values:
        if column == "image":
            root = str(self._root)  # As text, since a `Path` costs more than a tiny file's read.
            return [os.path.join(root, path) for path in self.read("path", rows)]  # noqa: PTH118
        return self.schema[column].originals(self.cells(column, rows))

    def row_bytes(self, column: str) -> int:
        return self._file_bytes if column == "image" else super().row_bytes(column)

    @cached_property
    def _file_bytes(self) -> int:
        """The mean of a few files, spread over the rows."""
        rows, sizes = np.linspace(0, len(self), min(len(self), SIZED_FILES), False, dtype=int), []
        for path in self.read("path", rows):
            with suppress(OSError, ValueError):  # Reading it will tell.
                sizes.append((self._root / path).stat().st_size)
        return sum(sizes) // len(sizes) if sizes else super().row_bytes("image")

    def cells(self, column: str, rows: Ints) -> Cells:
        if column == "image":
            return super().cells(column, rows)
        return self._cells[column].take(rows, axis=0)
