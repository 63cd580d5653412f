"""A batch while its parts are being written."""

import threading
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.layers.engine.contents import size_key
from batchwell.layers.engine.delivery import Batch, copied
from batchwell.layers.engine.padding import Padding
from batchwell.layers.engine.stats import Skipped
from batchwell.store.cells import Ints
from batchwell.store.columns import Audio
from batchwell.store.errors import DataError, TransformError
from batchwell.store.pool import BufferPool
from batchwell.store.source import Source

Shape = tuple[int, ...]


class Draft:
    """Each part writes its own slots. The first to reach a column settles its shape."""

    def __init__(self, source: Source, size: int, pool: BufferPool, skips: bool) -> None:
        self.size = size
        self.skipped: dict[int, Skipped] = {}
        self._source, self._pool, self._skips = source, pool, skips
        self._rows = np.empty(size, np.int64)
        self._keys: list[str] = []
        self._columns: Batch = {}
        self._shaped_by: dict[str, int] = {}
        self._lock = threading.Lock()

    def on_error(self, slot: int, row: int, column: str | None, error: Exception) -> None:
        """Notes a bad row, or raises its error with the row, file and column named."""
        place = self._source.describe(row) + (f", column {column!r}" if column else "")
        message = f"Cannot load {place}: {error}"
        if not self._skips:
            raise type(error)(message) from error.__cause__
        self.skipped[slot] = Skipped(row, message)

    def expect(self, slots: Ints, rows: Ints, keys: list[str]) -> None:
        """Comes before a part's columns. Its functions must give the keys that they gave others."""
        self._rows[slots] = rows
        with self._lock:
            self._keys = self._keys or keys
        if set(keys) != set(self._keys):
            raise TransformError(f"A function returned the keys {self._keys}, then {keys}.")

    def array(self, name: str, slot: int, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """The column's array, in which `slot` needs this shape."""
        with self._lock:
            if name not in self._columns:
                self._columns[name] = self._pool.take(name, (self.size, *shape), dtype)
                self._shaped_by[name] = slot
        array: NDArray[Any] = self._columns[name]
        if array.shape[1:] != shape:
            raise self._uneven(name, {self._shaped_by[name]: array.shape[1:], slot: shape})
        return array

    def put(self, name: str, slots: Ints, values: Iterable[Any]) -> None:
        """Places values one by one. Whether they stack is decided when all are there."""
        column = self._columns.setdefault(name, [None] * self.size)
        for slot, value in zip(slots.tolist(), values, strict=True):
            column[slot] = value

    def finish(
        self, lists: Collection[str], padded: Mapping[str, Padding], valid: NDArray[np.bool_] | None
    ) -> Batch:
        """The batch, in which good rows stand in for skipped ones. `valid` marks the others."""
        if self.skipped:
            self._fill_skipped()
        batch = {}
        for name in self._keys:
            column = self._columns[name]
            if name in padded:
                stacked, sizes = padded[name].stack(name, column, self._pool.take)
                batch[name], batch[size_key(name)] = stacked, sizes
            elif isinstance(column, list) and name not in lists:
                stacked = self._stacked(name, column)
                batch[name] = copied(column) if stacked is column else stacked
            else:
                batch[name] = column
        if valid is not None:
            valid[list(self.skipped)] = False
            batch["_valid"] = valid
        return batch

    def _fill_skipped(self) -> None:
        good = [slot for slot in range(self.size) if slot not in self.skipped]
        if not good:
            raise DataError(f"No row of a batch could be loaded. {self.skipped[0].message}")
        for turn, slot in enumerate(sorted(self.skipped)):
            for column in (self._rows, *self._columns.values()):
                column[slot] = copied(column[good[turn % len(good)]])

    def _stacked(self, name: str, values: list[Any]) -> Any:
        """One array of a function's numbers. Anything else, such as text, stays a list."""
        try:
            arrays = [np.asarray(value) for value in values]
        except ValueError:  # Nested lists of several lengths.
            return values
        dtypes = {array.dtype for array in arrays}
        if any(dtype.kind not in "biufc" for dtype in dtypes):
            return values
        for slot, array in enumerate(arrays):
            if array.shape != arrays[0].shape:
                raise self._uneven(name, {0: arrays[0].shape, slot: array.shape})
        out = self._pool.take(name, (self.size, *arrays[0].shape), np.result_type(*dtypes))
        return np.stack(arrays, out=out)

    def _uneven(self, name: str, shapes: dict[int, Shape]) -> DataError:
        found = ", and ".join(
            f"{self._source.describe(int(self._rows[slot]))} gives {shape}"
            for slot, shape in shapes.items()
        )
        is_audio = isinstance(self._source.schema.get(name), Audio)
        example = "a Clip with mono=True" if is_audio else "Resize((224, 224))"
        return DataError(
            f"Column {name!r} cannot be stacked: {found}. Add a transform that fixes the size, "
            f"such as {example}, or set padded=[{name!r}] or ragged=[{name!r}]."
        )
