"""Some rows on their way from remote storage, fetched in the order in which they will be used."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np

from batchwell.store.cells import SLACK, Blobs, Bytes, Cells, Flags, Ints
from batchwell.store.errors import Error
from batchwell.store.pool import BufferPool, destination
from batchwell.store.source import Source
from batchwell.store.storage.runtime import in_background, run_each

GROUP_BYTES = 6 << 20
"""Read by one call, whose requests go out together."""
MIN_GROUPS_AT_ONCE, MAX_GROUPS_AT_ONCE = 6, 32


class Window:
    """It starts once the window that it comes `after` has arrived, so as not to slow that one."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        rows: Callable[[], Ints],
        pool: BufferPool,
        threads: int,
        after: "Window | None",
    ) -> None:
        self.names, self._source, self._pool = names, source, pool
        self._rows, self._group_of = np.empty(0, np.int64), np.empty(0, np.int64)
        self._columns: dict[str, _Column] = {}
        self._arrived: list[threading.Event] = []
        self._planned, self._done, self._cancelled = threading.Event(), threading.Event(), False
        at_once = min(max(2 * threads, MIN_GROUPS_AT_ONCE), MAX_GROUPS_AT_ONCE)
        turn = after._done if after else None
        in_background(lambda: self._fill(rows, at_once, turn))

    def cancel(self) -> None:
        self._cancelled = True

    def take(self, name: str, rows: Ints) -> tuple[Flags, Cells] | None:
        """Which of `rows` it has, and their cells; or None. It waits for them to arrive."""
        self._planned.wait()
        if not len(self._rows):
            return None
        slots = self._rows.searchsorted(rows).clip(max=len(self._rows) - 1)
        found = self._rows[slots] == rows
        for group in set(self._group_of[slots[found]].tolist()):
            self._arrived[group].wait()
        column = self._columns[name]
        found &= column.held[slots]
        return (found, column.cells.take(slots[found], axis=0)) if found.any() else None

    def _fill(self, rows: Callable[[], Ints], at_once: int, turn: threading.Event | None) -> None:
        try:
            groups = self._plan(rows()) if self.names else []
            self._planned.set()
            if turn:
                turn.wait()
            run_each(self._fetch, list(enumerate(groups)), at_once)
        finally:  # Whatever went wrong, nobody is left waiting.
            for event in self._planned, *self._arrived, self._done:
                event.set()

    def _plan(self, in_order: Ints) -> list[Ints]:
        """Groups of slots. Neighbouring rows stay together, since they are one request."""
        rows, first_use = np.unique(in_order, return_index=True)
        if not len(rows):
            return []
        size = max(GROUP_BYTES // (sum(map(self._source.row_bytes, self.names)) + 1), 1)
        starts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (rows % size == 0))
        counts, turns = np.diff(starts, append=len(rows)), np.minimum.reduceat(first_use, starts)
        by_turn = turns.argsort()
        groups = np.empty(len(starts), np.int64)
        groups[by_turn] = np.unique(counts[by_turn].cumsum() // size, return_inverse=True)[1]
        self._group_of = groups.repeat(counts)
        self._columns = {
            name: _Column(self._source, name, len(rows), self._pool) for name in self.names
        }
        self._arrived = [threading.Event() for _ in range(groups.max() + 1)]
        self._rows = rows
        ends = np.bincount(self._group_of).cumsum()
        return np.split(self._group_of.argsort(kind="stable"), ends[:-1])

    def _fetch(self, group: tuple[int, Ints]) -> None:
        number, slots = group
        for name, column in self._columns.items():
            # The producer then reads these rows itself, and finds just which of them fail.
            with suppress(Error):
                if self._cancelled:
                    break
                nulls = self._source.nulls(name, self._rows[slots])
                if len(some := slots if nulls is None else slots[~nulls]):
                    column.fill(some, partial(self._source.cells, name, self._rows[some]))
        self._arrived[number].set()


class _Column:
    """One buffer for a whole window, so that a part takes cells from all over it with no copy."""

    def __init__(self, source: Source, name: str, rows: int, pool: BufferPool) -> None:
        record, self.held = source.schema[name].record, np.zeros(rows, bool)
        self._used, self._lock = 0, threading.Lock()
        self._holds_files = source.schema[name].varies and not source.schema[name].compressible
        self.cells: Cells
        if source.schema[name].varies:
            # Rows may be larger than their average. What is not used takes no memory.
            room = 2 * rows * (source.row_bytes(name) + 1) + GROUP_BYTES
            data = pool.take(name, (room,), np.uint8)
            self.cells = Blobs(data, np.empty(rows, np.int64), np.empty(rows, record))
        else:
            self.cells = pool.take(name, (rows, *record.shape), record.base)

    def fill(self, slots: Ints, read: Callable[[], Cells]) -> None:
        token = destination.set(self._room if self._holds_files else None)
        try:
            cells = read()
        finally:
            destination.reset(token)
        if isinstance(self.cells, Blobs) and isinstance(cells, Blobs):
            if not np.may_share_memory(cells.data, self.cells.data):
                first, end = cells.starts.min(), (cells.starts + cells.facts["size"]).max()
                if (room := self._room(end - first)) is None:
                    return
                room[: end - first] = cells.data[first:end]
                cells = Blobs(room, cells.starts - first, cells.facts)
            at = cells.data.ctypes.data - self.cells.data.ctypes.data
            self.cells.starts[slots], self.cells.facts[slots] = cells.starts + at, cells.facts
        else:
            self.cells[slots] = cells  # type: ignore[index]
        self.held[slots] = True

    def _room(self, size: int) -> Bytes | None:
        with self._lock:
            at, self._used = self._used, self._used + size
        room = cast(Blobs, self.cells).data[at : at + size + SLACK]
        return room if len(room) == size + SLACK else None
