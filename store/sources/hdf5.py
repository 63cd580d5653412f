"""HDF5 files, alone or in the list that Caffe's HDF5Data layer takes."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints, starts_of
from batchwell.store.columns import Array, check_schema, column_names
from batchwell.store.errors import (
    ColumnError,
    DataError,
    MissingExtraError,
    OptionError,
    StorageError,
    suggest,
)
from batchwell.store.source import Source, digest
from batchwell.store.sources.hdf5_list import hdf5_files
from batchwell.store.storage.local import full_path

CHUNK_CACHE_BYTES = 64 << 20
"""With HDF5's own 1 MB, each row of a batch would expand its compressed chunks anew."""

_CHOOSE = "To read only some datasets, name them in columns (--columns)."


class Hdf5Source(Source):
    """An Array column for each dataset, or for each of `columns`, whose first axis is the row.

    The rows of a list's files follow one another. No file is held open between reads.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, columns: Sequence[str] | None = None
    ) -> None:
        columns = None if columns is None else column_names(columns)
        self._files = hdf5_files(full_path(path))
        counts, schemas = zip(*(_layout(file, columns) for file in self._files), strict=True)
        self._starts = starts_of(np.array(counts))
        self.schema = _common(self._files, schemas)
        check_schema(self.schema)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def identity(self) -> str:
        """Covers the columns, and each file's length and first row."""
        firsts = np.unique(self._starts)[:-1]
        parts = {
            name: [column.to_json(), digest(self.read(name, firsts).tobytes())]
            for name, column in self.schema.items()
        }
        return f"{len(self)} HDF5 rows ({digest(json.dumps([parts, firsts.tolist()]).encode())})"

    def read(self, column: str, rows: Ints) -> NDArray[Any]:
        wanted, order = np.unique(rows, return_inverse=True)
        values = np.empty(len(wanted), self.schema[column].record)
        bounds = wanted.searchsorted(self._starts)
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            part = slice(bounds[index], bounds[index + 1])
            self._read_into(values[part], index, column, wanted[part] - self._starts[index])
        return values.take(order, axis=0)

    def describe(self, row: int) -> str:
        index = int(self._starts.searchsorted(row, "right")) - 1
        return f"row {row} (row {row - self._starts[index]} of {self._files[index]})"

    def _read_into(self, out: NDArray[Any], index: int, column: str, rows: Ints) -> None:
        path, count = self._files[index], self._starts[index + 1] - self._starts[index]
        with _opened(path) as file:
            dataset = file.get(column)
            if getattr(dataset, "shape", None) != (count, *out.shape[1:]):
                raise StorageError(f"{column!r} in {path} has changed since it was opened.")
            # Slices, because the time that h5py takes for a list of rows grows with its square.
            edges = np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1).tolist()
            for start, end in pairwise(edges):
                out[start:end] = dataset[rows[start] : rows[end - 1] + 1]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise MissingExtraError.of("hdf5") from error
    try:
        with h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES) as file:
            yield file
    except (ColumnError, DataError, StorageError):
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # All are h5py's.
        raise StorageError(f"Cannot read {path} as HDF5: {error}.") from error


def _layout(path: Path, columns: Sequence[str] | None) -> tuple[int, dict[str, Array]]:
    """A file's number of rows, and its columns."""
    with _opened(path) as file:
        names: list[str] = []
        file.visit_links(names.append)
        for name in columns or ():
            if name not in names:
                raise ColumnError(f"{path} has no dataset {name!r}. {suggest(name, names)}")
        datasets = {n: file[n] for n in columns or names if columns or _has_rows(file[n])}
        if not datasets:
            raise DataError(f"{path} holds no dataset with rows.")
        schema = {name: _column(path, name, dataset) for name, dataset in datasets.items()}
        counts = {name: len(datasets[name]) for name in schema}
    if len(set(counts.values())) > 1:
        raise DataError(f"The datasets in {path} differ in length: {counts}. {_CHOOSE}")
    return max(counts.values()), schema


def _has_rows(member: Any) -> bool:
    """Groups and single values have none."""
    return bool(getattr(member, "shape", None))


def _column(path: Path, name: str, dataset: Any) -> Array:
    place = f"{name!r} in {path}"
    if not _has_rows(dataset):
        raise DataError(f"{place} is a group or a single value, and has no rows.")
    # A stored name must not reach other files, and one that was missing would read as zeros.
    if dataset.is_virtual or dataset.external or dataset.file.filename != str(path):
        raise DataError(f"{place} keeps its values in other files. List those files instead.")
    try:
        return Array(dataset.dtype, dataset.shape[1:])
    except OptionError as error:
        raise DataError(f"{place} cannot be a column. {error} {_CHOOSE}") from None


def _common(files: Sequence[Path], schemas: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """The columns that hold every file's values. As in Caffe, only dtypes may differ."""
    shapes = [{name: column.shape for name, column in schema.items()} for schema in schemas]
    for file, found in zip(files, shapes, strict=True):
        if found != shapes[0]:
            raise DataError(f"A row of {file} is {found}, and a row of {files[0]} is {shapes[0]}.")
    columns = {}
    for name, shape in shapes[0].items():
        dtypes = [np.dtype(schema[name].dtype) for schema in schemas]
        columns[name] = Array(common := np.result_type(*dtypes), shape)
        for file, dtype in zip(files, dtypes, strict=True):
            if (dtype.kind in "iu", dtype.itemsize, common.kind) == (True, 8, "f"):
                raise DataError(
                    f"{name!r} is {dtype} in {file}, and other files would make it {common}, "
                    "which rounds large integers. Save it with one dtype in all of them."
                )
    return columns
