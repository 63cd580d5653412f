"""Reading rows and columns of any source."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.column import Column
from batchwell.store.columns import Schema, column_names, column_of
from batchwell.store.concatenation import concatenate
from batchwell.store.errors import OptionError
from batchwell.store.indexing import Many, rows_of
from batchwell.store.nulls import first_of
from batchwell.store.query import matching_rows
from batchwell.store.query.functions import Predicate
from batchwell.store.query.keys import rows_with_ids
from batchwell.store.selection import Selection
from batchwell.store.source import Source
from batchwell.store.splitting import split_rows

if TYPE_CHECKING:
    import pyarrow

    from batchwell.store.checking import Report
    from batchwell.store.export import Exported
    from batchwell.store.search.metrics import Metric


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
        return self._of(rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = [self[name] for name in self.schema]
        names = list(self.schema)
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def __repr__(self) -> str:
        return f"<View: {len(self)} rows, {dict(self.schema)}>"

    def _repr_html_(self) -> str:
        """What a notebook shows: the first rows, with thumbnails."""
        from batchwell.store.display.notebook import as_html

        return as_html(self.source)

    def filter(self, test: str | Predicate, /) -> "View":
        """The rows that `test` is true of, such as "label == 'dog' and image.width >= 224".

        Text has Python's syntax, and is parsed, never run. A function takes a row as a mapping,
        and returns a bool. Either way, only the columns that it uses are read.
        """
        return self._of(matching_rows(self.source, test))

    def by_id(self, ids: Any) -> "View":
        """The rows with these ids, in that order. They may be a tensor, such as `batch["_id"]`."""
        return self._of(rows_with_ids(self.source, ids))

    def select(self, columns: Sequence[str]) -> "View":
        """The same rows with only these columns."""
        schema = {name: column_of(self.schema, name) for name in column_names(columns)}
        return View(Selection(self.source, np.arange(len(self)), schema), splits=self.splits)

    def search(
        self,
        column: str,
        query: Any,
        k: int = 10,
        *,
        metric: "Metric | None" = None,
        max_distance: float | None = None,
        effort: int | None = None,
        exact: bool = False,
    ) -> Any:
        """The `k` nearest rows, as a view with `distances`; or for many queries, a list of views.

        A distance is 1 - cos for "cosine", Euclidean for "l2", and minus the product for "dot".
        `metric` is the index's by default, or else cosine. An index makes the result approximate,
        unless `exact`; a higher `effort` than its own finds more of the true nearest.
        """
        from batchwell.store.search.searching import search

        return search(self, column, query, k, metric, max_distance, effort, exact)

    def check(
        self, rules: Sequence[str] = (), *, duplicates: bool = True, progress: bool = True
    ) -> "Report":
        """Finds unreadable values, duplicate files, class sizes, and the rows that fail `rules`."""
        from batchwell.store.checking import check

        return check(self.source, rules, duplicates=duplicates, progress=progress)

    def to_arrow(self, columns: Sequence[str] | None = None) -> "pyarrow.Table":
        """These columns, or all, as a table for pandas, Polars or DuckDB."""
        from batchwell.store.tables.arrow import to_table

        return to_table(self.source, columns)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets DuckDB and Polars read the rows a few at a time."""
        from batchwell.store.tables.arrow import to_reader

        return to_reader(self.source).__arrow_c_stream__(requested_schema)

    def export(
        self,
        dest: str | os.PathLike[str],
        *,
        format: str | None = None,
        progress: bool = True,
        **options: Any,
    ) -> "Exported":
        """Writes the rows to the new file or folder `dest`: all of them, or nothing.

        docs/export.md lists the formats, and the options of each.
        """
        from batchwell.store.export import export

        return export(self.source, dest, format, options, progress=progress)

    def split(
        self, shares: Sequence[float], *, seed: int = 0, stratify: str | None = None
    ) -> tuple["View", ...]:
        """Deals the rows into views of about these shares, which must add up to 1.

        A row's side depends only on `seed` and its id, so it stays there as the dataset grows.
        With `stratify`, each class of that column gets the shares exactly instead, for these rows
        only. Splitting a side again draws anew.
        """
        sides = split_rows(self.source, shares, seed, self.splits, stratify)
        return tuple(View(Selection(self.source, rows), splits=self.splits + 1) for rows in sides)

    def _of(self, rows: Ints) -> "View":
        return View(Selection(self.source, rows), splits=self.splits)


def concat(views: Iterable[View]) -> View:
    """The rows of all `views`, in order, which have the same columns. It copies no data.

    Classes are matched by name. Each dataset after the first has its ids raised by a further 2**40.
    """
    given = list(views) if isinstance(views, Iterable) and not isinstance(views, View) else []
    if not given or not all(isinstance(view, View) for view in given):
        raise OptionError("concat takes a list of one or more datasets or views.")
    splits = max(view.splits for view in given)
    return View(concatenate([view.source for view in given]), splits=splits)
