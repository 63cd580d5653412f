"""Reads a part's cells, and finds its nulls and the rows that cannot be read."""

from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, cast

import numpy as np

from batchwell.layers.engine.contents import Contents, Forms
from batchwell.layers.engine.part import Part
from batchwell.store.columns.media import MediaType
from batchwell.store.errors import CorruptDataError, DataError
from batchwell.store.source import Source


class Reader:
    """Safe across threads, so all producers share one."""

    def __init__(self, source: Source, contents: Contents, forms: Forms) -> None:
        self._source, self._contents = source, contents
        self._lists = [name for name in contents.kinds if name in forms.lists and name != "_id"]

    def by_nulls(self, part: Part) -> Iterator[Part]:
        """Splits a part into those whose samples are null in the same list columns."""
        flags = {}
        for name in self._lists:
            rows = len(part)
            part, nulls = _attempt(part, name, lambda n, part: self._source.nulls(n, part.rows))
            if len(part) < rows:
                yield from self.by_nulls(part) if len(part) else ()
                return
            if nulls is not None:
                flags[name] = nulls
        if not flags:
            yield part
            return
        patterns, groups = np.unique(np.stack([*flags.values()], 1), axis=0, return_inverse=True)
        for group, pattern in enumerate(patterns):
            piece = part.take((groups == group).nonzero()[0])
            piece.nulls = frozenset(compress(flags, pattern))
            yield piece

    def read(self, part: Part) -> Part:
        """The part with its stored cells, less any rows that are skipped."""
        for name in self._contents.kinds:
            if name not in part.nulls:
                part, cells = _attempt(part, name, self._cells)
                if not len(part):
                    return part
                part.columns[name] = cells
        for key, name in self._contents.original_sizes.items():
            is_null = name in part.nulls
            part.columns[key] = np.zeros((len(part), 2), np.int64) if is_null else part.sizes(name)
        return part

    def recordings(self, name: str, part: Part) -> list[Any]:
        """A reader for each row. It fetches nothing yet, since a file may be hours long."""
        reader = cast(MediaType, self._contents.kinds[name]).reader
        return [reader.at(self._source, name, row) for row in part.rows.tolist()]

    def _cells(self, name: str, part: Part) -> Any:
        if name == "_id":
            return self._source.ids(part.rows)
        if name in self._contents.recordings:
            self._refuse_nulls(name, part)
            return self.recordings(name, part)
        try:
            return self._source.cells(name, part.rows)
        except DataError:
            self._refuse_nulls(name, part)
            raise

    def _refuse_nulls(self, name: str, part: Part) -> None:
        if self._source.nulls(name, part.rows) is not None:
            raise DataError(
                f"It is null, which an array cannot hold. Filter such rows out, or get a list with "
                f"ragged=[{name!r}]."
            ) from None


def _attempt(part: Part, name: str, read: Callable[[str, Part], Any]) -> tuple[Part, Any]:
    """The rows that `read` works on, and what it gives for them."""
    try:
        return part, read(name, part)
    except (DataError, CorruptDataError):
        pass
    for i in range(len(part)):  # One at a time, to find the rows at fault.
        try:
            read(name, part.take(np.array([i])))
        except (DataError, CorruptDataError) as error:
            part.reject(name, i, error)
    part = part.accepted()
    return part, read(name, part) if len(part) else None
