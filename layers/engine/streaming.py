"""Reads remote rows well ahead of the decoders, in large requests and bounded memory."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchwell.layers.engine.window import Window
from batchwell.layers.order import Order
from batchwell.layers.schedule import Cursor, Schedule
from batchwell.store.cells import Cells, Flags, Ints, Records, joined
from batchwell.store.columns.base import Values
from batchwell.store.columns.media import MediaType
from batchwell.store.native.scratch import aligned
from batchwell.store.pool import BufferPool
from batchwell.store.source import ReadPart, Source

WINDOW_BYTES, MAX_WINDOW_BYTES = 128 << 20, 512 << 20
"""What is read ahead at once, unless a round of lanes sets it; and the most that it may set."""
SMALL_ROW_BYTES, SMALL_COLUMNS_BYTES = 256, 128 << 20
"""Columns of values this small are read whole, up to this much in all. Otherwise each run would
cost a request for its labels."""


def whole_and_streamed(source: Source, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that are read whole, and those read ahead. Recordings are read in parts."""
    whole, streamed, room = list[str](), list[str](), SMALL_COLUMNS_BYTES
    names = [n for n in names if n in source.schema and not isinstance(source.schema[n], MediaType)]
    for name in sorted(names, key=source.row_bytes):
        room -= source.row_bytes(name) * len(source)
        is_small = source.row_bytes(name) <= SMALL_ROW_BYTES and room >= 0
        (whole if is_small else streamed).append(name)
    return whole, streamed


class Stream(Source):
    """Stands in for a remote source. It holds the rows of a window of positions, and of the next.

    What no window has, such as a row that failed to read, comes from the source itself.
    """

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        order: Order,
        schedule: Schedule,
        threads: int,
        needs: Callable[[Ints], Ints],
    ) -> None:
        """`needs` picks the rows that will really be read."""
        self._source, self.schema = source, source.schema
        self._order, self._schedule = order, schedule
        self._needs, self._threads = needs, threads
        self._whole_names, self._names = whole_and_streamed(source, names)
        row_bytes = sum(map(source.row_bytes, self._names)) + 64
        budget = MAX_WINDOW_BYTES if order.lanes else WINDOW_BYTES
        self._span = max(budget // row_bytes * schedule.ranks, schedule.step_rows)
        self._pool = BufferPool(2, aligned)
        self._whole: Window | None = None
        self._windows: deque[tuple[Cursor, Window]] = deque()
        """Each with the place where it ends."""

    def follow(self, first: Cursor, end: Cursor, epoch: int) -> None:
        """Holds the positions from `first` to `end`, and a window more if that is in `epoch`.

        The consumer may never start another epoch, so only the queue itself reads into one.
        """
        if self._whole is None:
            self._whole = self._window(self._whole_names, lambda: np.arange(len(self)), None)
        while self._windows and self._windows[0][0] <= first:
            self._windows.popleft()[1].cancel()
        while self._names:
            start = self._windows[-1][0] if self._windows else first
            if start >= end and (len(self._windows) > 1 or start.epoch > epoch):
                return
            self._add(start)

    def restart(self) -> None:
        while self._windows:
            self._windows.pop()[1].cancel()

    def _add(self, start: Cursor) -> None:
        schedule, (epoch, position) = self._schedule, start
        end = min(self._order.round_end(position), position + self._span // (1 if position else 4))
        end = max(end, position + 1)
        is_last = schedule.last != "endless" and end >= schedule.rows
        if is_last and schedule.last in ("pad", "wrap"):
            end += schedule.step_rows

        def rows() -> Ints:
            return self._needs(self._order.at(epoch, schedule.positions(position, end))[0])

        window = self._window(self._names, rows, self._windows[-1][1] if self._windows else None)
        self._windows.append((Cursor(epoch + 1, 0) if is_last else Cursor(epoch, end), window))

    def _window(self, names: list[str], rows: Callable[[], Ints], after: Window | None) -> Window:
        return Window(self._source, names, rows, self._pool, self._threads, after)

    def cells(self, column: str, rows: Ints) -> Cells:
        windows = [window for _, window in self._windows.copy()]
        pieces, places, left = [], [], np.arange(len(rows))
        for window in filter(None, [self._whole] if column in self._whole_names else windows):
            if len(left) and column in window.names and (found := window.take(column, rows[left])):
                pieces.append(found[1])
                places.append(left[found[0]])
                left = left[~found[0]]
        if len(left) or not pieces:
            pieces.append(self._source.cells(column, rows[left]))
        return joined(pieces, [*places, left])

    def __len__(self) -> int:
        return len(self._source)

    @property
    def identity(self) -> str:
        return self._source.identity

    def read(self, column: str, rows: Ints) -> Values:
        return self._source.read(column, rows)

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        return self._source.nulls(column, rows)

    def facts(self, column: str, rows: Ints) -> Records:
        return self._source.facts(column, rows)

    def part_reader(self, column: str, row: int) -> tuple[ReadPart, Any]:
        return self._source.part_reader(column, row)

    def ids(self, rows: Ints) -> Ints:
        return self._source.ids(rows)

    def describe(self, row: int) -> str:
        return self._source.describe(row)
