"""Keeps samples in memory, as they stand before the first random transform."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.ranks import local_ranks
from batchwell.store.cells import Blobs, Cells, Ints, allocate, starts_of
from batchwell.store.errors import OptionError
from batchwell.store.sizes import parse_size
from batchwell.store.threads import ProcessLock, usable_memory

_ABSENT, _CLAIMED = -1, -2
"""In place of a row's slot. A thread claims the rows that it is copying, so that no other does."""


def budget_bytes(preload: object) -> int:
    """This rank's share of the memory that the `preload` option allows."""
    memory = usable_memory()
    if isinstance(preload, bool):
        budget = preload * memory // 2
    elif (size := parse_size(preload)) is not None:
        budget = size
    else:
        raise OptionError(
            f'preload is True, False, bytes or a size such as "4GB", not {preload!r}.'
        )
    return min(budget, memory) // local_ranks()


class Preload:
    """Fills as rows are first loaded, and never evicts: a shuffled epoch would defeat any policy.

    Its arrays are reserved at once, but take memory only as they fill. Safe across threads.
    """

    def __init__(self, rows: int, budget: int) -> None:
        self.rows_held = self.bytes_held = 0
        self.is_full = False
        self._budget, self._lock = budget, ProcessLock()
        self._slots = np.full(rows, _ABSENT)
        self._data, self._data_used = allocate(budget), 0
        self._columns: dict[str, Cells] = {}
        self._capacity = 0

    def holds(self, rows: Ints) -> NDArray[np.bool_]:
        return self._slots[rows] >= 0

    def take(self, rows: Ints, names: Iterable[str]) -> dict[str, Any]:
        """The columns of rows that it holds. Blobs share its memory, so do not change them."""
        slots = self._slots[rows]
        return {name: self._columns[name].take(slots, 0) for name in names}

    def keep(self, rows: Ints, columns: dict[str, Any]) -> None:
        """Copies in as many of these rows as fit. The columns where they are null are left out."""
        blobs = [cells for cells in columns.values() if isinstance(cells, Blobs)]
        sizes: Any = sum((cells.facts["size"] for cells in blobs), np.zeros(len(rows), np.int64))
        row_bytes = sum(map(_fixed_bytes, columns.values()))
        with self._lock:
            if not self._columns:
                self._capacity = min(len(self._slots), self._budget // row_bytes)
            for name in columns.keys() - self._columns.keys():
                self._columns[name] = self._reserve(columns[name], self._capacity)
            new = np.unique(rows, return_index=True)[1]
            new = new[self._slots[rows[new]] == _ABSENT]
            fits = self.bytes_held + (sizes[new] + row_bytes).cumsum() <= self._budget
            fits[self._capacity - self.rows_held :] = False
            new, self.is_full = new[fits], self.is_full or not fits.all()
            slots = np.arange(len(new)) + self.rows_held
            starts = starts_of(sizes[new]) + self._data_used
            self._slots[rows[new]] = _CLAIMED
            self.rows_held += len(new)
            self.bytes_held += int(sizes[new].sum()) + row_bytes * len(new)
            self._data_used = int(starts[-1])
        for name, cells in columns.items():
            self._copy(cells.take(new, 0), self._columns[name], slots, starts[:-1])
        self._slots[rows[new]] = slots

    def _reserve(self, cells: Cells, capacity: int) -> Cells:
        if isinstance(cells, Blobs):
            starts, facts = np.empty(capacity, np.int64), np.empty(capacity, cells.facts.dtype)
            return Blobs(self._data, starts, facts)
        return np.empty((capacity, *cells.shape[1:]), cells.dtype)

    def _copy(self, cells: Any, kept: Any, slots: Ints, starts: Ints) -> None:
        """Copies one column. Blobs go to `starts`, which then move past them."""
        if not isinstance(cells, Blobs):
            kept[slots] = cells
            return
        kept.starts[slots], kept.facts[slots] = starts, cells.facts
        for start, value in zip(starts.tolist(), cells.views(), strict=True):
            self._data[start : start + len(value)] = value
        starts += cells.facts["size"]


def _fixed_bytes(cells: Any) -> int:
    return int(8 + cells.facts.itemsize if isinstance(cells, Blobs) else cells[:1].nbytes)
