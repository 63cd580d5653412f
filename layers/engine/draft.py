"""A batch while its parts are being written."""

import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.layers.engine.delivery import Batch
from batchwell.layers.engine.pool import BufferPool
from batchwell.layers.engine.stats import Skipped
from batchwell.store.cells import Ints
from batchwell.store.errors import DataError, TransformError
from batchwell.store.source import Source


class Draft:
    """Each part writes its own slots. The first to reach a column settles its shape."""

    def __init__(self, source: Source, size: int, pool: BufferPool, skips: bool) -> None:
        self.size = size
        self.skipped: dict[int, Skipped] = {}
        self._source, self._pool, self._skips = source, pool, skips
        self._columns: Batch = {}
        self._shaped_by: dict[str, int] = {}
        self._keys: list[str] | None = None
        self._lock = threading.Lock()

    def on_error(self, slot: int, row: int, column: str | None, error: Exception) -> None:
        """Notes a bad row, or raises its error with the row, file and column named."""
        place = self._source.describe(row) + (f", column {column!r}" if column else "")
        message = f"Cannot load {place}: {error}"
        if not self._skips:
            raise type(error)(message) from error.__cause__
        self.skipped[slot] = Skipped(row, message)

    def expect(self, keys: list[str]) -> None:
        """Refuses a part whose functions gave other columns than they gave an earlier part."""
        with self._lock:
            self._keys = self._keys or keys
        if set(keys) != set(self._keys):
            raise TransformError(f"A function returned the keys {self._keys}, then {keys}.")

    def array(self, name: str, row: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """The column's array, in which `row` needs a slot of this shape and dtype."""
        with self._lock:
            if name not in self._columns:
                self._columns[name] = self._pool.take(name, (self.size, *shape), dtype)
                self._shaped_by[name] = row
        array: NDArray[Any] = self._columns[name]
        if array.shape[1:] != shape or array.dtype != dtype:
            first, second = (self._source.describe(r) for r in (self._shaped_by[name], row))
            raise DataError(
                f"Column {name!r} cannot be stacked: {first} gives {array.dtype} {array.shape[1:]}, "
                f"and {second} gives {np.dtype(dtype)} {shape}. Add a transform that fixes the "
                f"size, such as Resize((224, 224)), or get a list with ragged=[{name!r}]."
            )
        return array

    def put_list(self, name: str, slots: Ints, values: Any) -> None:
        column = self._columns.setdefault(name, [None] * self.size)
        for slot, value in zip(slots.tolist(), values, strict=True):
            column[slot] = value

    def finish(self, valid: NDArray[np.bool_] | None) -> Batch:
        """The batch, in which good rows stand in for skipped ones. `valid` marks the others."""
        if len(self.skipped) == self.size:
            raise DataError(f"No row of a batch could be loaded. {self.skipped[0].message}")
        batch = {name: self._columns[name] for name in self._keys or ()}
        if self.skipped:
            good = [slot for slot in range(self.size) if slot not in self.skipped]
            for turn, slot in enumerate(sorted(self.skipped)):
                for column in batch.values():
                    value = column[good[turn % len(good)]]
                    column[slot] = value.copy() if isinstance(value, np.ndarray) else value
        if valid is not None:
            valid[list(self.skipped)] = False
            batch["_valid"] = valid
        return batch
