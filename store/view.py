"""Reading rows and columns of any source."""

import math
import os
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from batchwell.store.column import Column
from batchwell.store.columns import Schema
from batchwell.store.errors import OptionError, whole
from batchwell.store.hashing import mix, to_unit
from batchwell.store.indexing import Many, rows_of
from batchwell.store.nulls import first_of
from batchwell.store.query import matching_rows
from batchwell.store.selection import Selection
from batchwell.store.source import Source

if TYPE_CHECKING:
    import pyarrow

    from batchwell.store.export import Exported


class View:
    """Rows to read, by position, slice, list or mask. Taking some of them copies no data."""

    def __init__(self, source: Source, *, splits: int = 0) -> None:
        """`splits` counts the splits that these rows came through."""
        self.source, self.splits = source, splits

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
        rows, single = rows_of(key, len(self))
        if single:
            return {name: first_of(Column(self.source, name).decode(rows)) for name in self.schema}
        return View(Selection(self.source, rows), splits=self.splits)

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

    def to_arrow(self, columns: Sequence[str] | None = None) -> "pyarrow.Table":
        """These columns, or all, as a table for pandas, Polars or DuckDB."""
        from batchwell.store.tables.arrow import to_table

        return to_table(self.source, columns)

    def export(
        self, dest: str | os.PathLike[str], *, format: str, progress: bool = True, **options: Any
    ) -> "Exported":
        """Writes the rows to the new file or folder `dest`: all of them, or nothing.

        docs/export.md lists the formats, and the options of each.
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
        key = mix(np.array([whole("seed", seed, 0)], np.uint64), _SPLIT + np.uint64(self.splits))
        sides = given.cumsum()[:-1].searchsorted(to_unit(mix(key, ids)), "right")
        views = tuple(
            View(Selection(self.source, np.flatnonzero(sides == side)), splits=self.splits + 1)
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
