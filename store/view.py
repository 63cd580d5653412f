"""Reading rows and columns of any source."""

import math
import os
import reprlib
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Ints
from batchwell.store.columns import Bytes, Image, Schema, column_of
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, OptionError, RowError, whole
from batchwell.store.hashing import mix, to_unit
from batchwell.store.query import matching_rows
from batchwell.store.source import Selection, Source

if TYPE_CHECKING:
    import PIL.Image

    from batchwell.store.export import Exported

Many: TypeAlias = slice | Sequence[int] | Sequence[bool] | NDArray[Any]


class View:
    """Rows to read, by position, slice, list or mask. Taking some of them copies no data."""

    def __init__(self, source: Source, *, splits: int = 0) -> None:
        """`splits` counts the splits that these rows came through."""
        self.source, self._splits = source, splits

    @property
    def schema(self) -> Schema:
        """Each column's type, by name."""
        return self.source.schema

    def __len__(self) -> int:
        return len(self.source)

    @overload
    def __getitem__(self, key: str) -> "Column": ...
    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: Many) -> "View": ...
    def __getitem__(self, key: str | int | Many) -> "Column | dict[str, Any] | View":
        """A name gives a column, a position gives that row's values, and the rest give a view."""
        if isinstance(key, str):
            return Column(self.source, key)
        rows, single = _rows_of(key, len(self))
        if single:
            return {name: Column(self.source, name).decode(rows)[0] for name in self.schema}
        return View(Selection(self.source, rows), splits=self._splits)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = [self[name] for name in self.schema]
        names = list(self.schema)
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def __repr__(self) -> str:
        return f"<View: {len(self)} rows, {dict(self.schema)}>"

    def filter(self, expression: str) -> "View":
        """The rows where `expression` holds, such as "label == 'dog' and image.width >= 224".

        It has Python's syntax, and is parsed, never run. Only the columns that it names are read.
        """
        return self[matching_rows(self.source, expression)]

    def export(
        self, dest: str | os.PathLike[str], *, format: str, progress: bool = True, **options: Any
    ) -> "Exported":
        """Writes the rows into the new folder `dest`: all of them, or nothing.

        The format "lmdb" is what Caffe's Data layer reads. It takes `resize=(height, width)`,
        `gray`, `encoded`, `shuffle`, `seed`, `column` and `label_column`.
        """
        from batchwell.store.export import export

        return export(self.source, dest, format, options, progress=progress)

    def split(self, shares: Sequence[float], *, seed: int = 0) -> tuple["View", ...]:
        """Deals the rows into views of about these shares, which must add up to 1.

        A row's side depends only on `seed` and its id, so it stays there as the dataset grows.
        Splitting a side again draws anew.
        """
        given = np.asarray(shares, object)
        if given.ndim != 1 or not all(isinstance(one, Real) and float(one) > 0 for one in given):
            raise OptionError(f"shares is a list of positive fractions, not {shares!r}.")
        given = given.astype(float)
        if not math.isclose(given.sum(), 1, abs_tol=1e-6):
            raise OptionError(f"shares must add up to 1, and {shares!r} gives {given.sum():g}.")
        ids = self.source.ids(np.arange(len(self))).astype(np.uint64)
        # The draws that chose these rows cover only part of 0..1, so they cannot divide them again.
        key = mix(np.array([whole("seed", seed, 0)], np.uint64), _SPLIT + np.uint64(self._splits))
        sides = given.cumsum()[:-1].searchsorted(to_unit(mix(key, ids)), "right")
        views = tuple(
            View(Selection(self.source, np.flatnonzero(sides == side)), splits=self._splits + 1)
            for side in range(len(given))
        )
        for share, view in zip(shares, views, strict=True):
            if not len(view):
                raise OptionError(
                    f"The share {share} got none of the {len(self)} rows with seed {seed}. "
                    "Use a larger share or another seed."
                )
        return views


_SPLIT = np.uint64(0x73706C6974)  # Keeps splits apart from a loader's draws of the same seed.


class Column:
    """One column of one version. Numbers come as an array, and other values as a list."""

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name
        self._type = None if name == "_id" else column_of(source.schema, name)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, key: int | Many) -> Any:
        rows, single = _rows_of(key, len(self))
        return self.decode(rows)[0] if single else self.decode(rows)

    def __iter__(self) -> Iterator[Any]:
        step = min(self._type.rows_per_step, 1024) if self._type else 1024
        for at in range(0, len(self), step):
            yield from self[at : at + step]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<Column {self._name!r}: {len(self)} rows, {self._type or 'ids'}>"

    def decode(self, rows: Ints) -> Values:
        """The values at positions that are known to exist."""
        if self._type is None:
            return self._source.ids(rows)
        if not len(rows):
            return [] if self._type.varies else np.empty(0, self._type.record)
        cells = self._source.cells(self._name, rows)
        try:
            return self._type.decode(cells)
        except DataError as error:  # A source that is read in place has not been checked.
            if len(rows) == 1:
                place = f"Column {self._name!r}, {self._source.describe(int(rows[0]))}"
                raise error.within(place) from error.__cause__
        return [self.decode(rows[at : at + 1])[0] for at in range(len(rows))]

    def raw(self, key: int | Many) -> Any:
        """The file of an image, byte for byte as it came; or a list of them, for many rows."""
        rows, single = _rows_of(key, len(self))
        if not isinstance(self._type, Image | Bytes):
            raise OptionError(f"Column {self._name!r} holds no files: it is {self._type}.")
        files = self._source.map_cells(self._name, rows, self._type.file) if len(rows) else []
        return files[0] if single else files

    def pil(self, row: int) -> "PIL.Image.Image":
        """An image as Pillow opens it, turned upright."""
        from batchwell.store.images.pillow import load

        if not _rows_of(row, len(self))[1]:
            raise RowError(f"pil() opens the image of one row, not of {reprlib.repr(row)}.")
        return load(self.raw(row))


def _rows_of(key: object, length: int) -> tuple[Ints, bool]:
    """The positions that an index stands for, and whether it names a single row."""
    if isinstance(key, tuple):  # Whoever writes column[3, 1] does not mean rows 3 and 1.
        raise _not_rows(key)
    try:
        if isinstance(key, slice):
            return np.arange(*key.indices(length)), False
        index = np.asarray(key)
    except (TypeError, ValueError):
        raise _not_rows(key) from None
    if index.dtype == bool and index.ndim == 1:
        if len(index) != length:
            raise RowError(f"The mask has {len(index)} entries, and there are {length} rows.")
        return index.nonzero()[0], False
    huge = isinstance(key, Integral) and index.dtype == object
    if index.ndim > 1 or not (index.dtype.kind in "iu" or huge or not index.size):
        raise _not_rows(key)
    flat = index.reshape(-1)
    if (outside := flat[(flat < -length) | (flat >= length)]).size:
        raise RowError(f"There is no row {outside[0]}: there are {length} rows.")
    rows = flat.astype(np.int64)
    rows[rows < 0] += length
    return rows, index.ndim == 0


def _not_rows(key: object) -> RowError:
    shown = reprlib.repr(key)
    return RowError(f"Rows are chosen by an integer, slice, list or mask, not by {shown}.")
