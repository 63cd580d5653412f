"""Reading one column of any source."""

import reprlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Ints
from batchwell.store.columns import column_of
from batchwell.store.columns.base import FileType, Values
from batchwell.store.columns.media import MediaType
from batchwell.store.errors import DataError, OptionError, RowError
from batchwell.store.indexing import Many, rows_of
from batchwell.store.nulls import around_nulls, each_of, first_of
from batchwell.store.source import Source, naming_the_row

if TYPE_CHECKING:
    import PIL.Image


class Column:
    """One column of one version. Numbers come as an array, and other values as a list.

    A null is None, or masked in an array.
    """

    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name
        self._type = None if name == "_id" else column_of(source.schema, name)

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, key: int | Many | tuple[int, int | Many]) -> Any:
        """Rows; or in video and audio, a row and which of its frames or samples."""
        if isinstance(key, tuple) and isinstance(self._type, MediaType):
            if len(key) != 2 or not rows_of(key[0], len(self))[1]:
                raise RowError(
                    f"Choose one row and then a part of it, as in [3, 10:20], not "
                    f"{reprlib.repr(key)}."
                )
            return None if (reader := self[key[0]]) is None else reader[key[1]]
        rows, single = rows_of(key, len(self))
        return first_of(self.decode(rows)) if single else self.decode(rows)

    def __iter__(self) -> Iterator[Any]:
        step = min(self._type.rows_per_step, 1024) if self._type else 1024
        for at in range(0, len(self), step):
            yield from each_of(self[at : at + step])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if isinstance(values := self[:], np.ma.MaskedArray):  # numpy would drop the mask.
            raise DataError(
                f"Column {self._name!r} has nulls, which a plain array cannot hold. Filter them "
                "out, or read it with [:] as a masked array."
            )
        try:
            return np.asarray(values, dtype)
        except ValueError as error:
            raise DataError(
                f"Column {self._name!r} does not fit one array, so read it with [:]. {error}"
            ) from None

    def __repr__(self) -> str:
        return f"<Column {self._name!r}: {len(self)} rows, {self._type or 'ids'}>"

    def decode(self, rows: Ints) -> Values:
        """The values at positions that are known to exist."""
        if self._type is None:
            return self._source.ids(rows)
        return around_nulls(self._source.nulls(self._name, rows), rows, self._decoded)

    def _decoded(self, rows: Ints) -> Values:
        kind = self._source.schema[self._name]
        if isinstance(kind, MediaType):
            return [kind.reader.at(self._source, self._name, row) for row in rows.tolist()]
        if not len(rows):
            return [] if kind.varies else kind.decode(np.empty(0, kind.record))

        def read(rows: Ints) -> Values:
            return kind.decode(self._source.cells(self._name, rows))

        return naming_the_row(self._source, self._name, read, rows)

    def raw(self, key: int | Many) -> Any:
        """A row's file, byte for byte as it came; or a list of them, for many rows."""
        rows, single = rows_of(key, len(self))
        if not isinstance(kind := self._type, FileType):
            raise OptionError(f"Column {self._name!r} holds no files: it is {kind}.")
        files = around_nulls(
            self._source.nulls(self._name, rows),
            rows,
            lambda rows: self._source.map_cells(self._name, rows, kind.file) if len(rows) else [],
        )
        return files[0] if single else files

    def pil(self, row: int) -> "PIL.Image.Image | None":
        """An image as Pillow opens it, turned upright."""
        from batchwell.store.images.pillow import load

        if not rows_of(row, len(self))[1]:
            raise RowError(f"pil() opens the image of one row, not of {reprlib.repr(row)}.")
        return None if (file := self.raw(row)) is None else load(file)
