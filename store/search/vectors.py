"""One column's vectors: read from a source, and kept in memory while there is room."""

import math
import weakref
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search import kernels
from batchwell.store.search.metrics import LONGEST, Floats, Metric, check_lengths, vector_shape
from batchwell.store.source import Source, naming_the_row
from batchwell.store.threads import ProcessLock, usable_memory

STEP_BYTES = 8 << 20
KEPT_BYTES = usable_memory() // 4
"""For all sources together."""

_kept_bytes: "weakref.WeakKeyDictionary[Vectors, int]" = weakref.WeakKeyDictionary()
_counting = ProcessLock()


class Block(NamedTuple):
    """Some rows to scan. Row i is `vectors[slots[i]]`, and `slots` never descends."""

    vectors: Floats
    slots: Ints
    lengths: Floats
    spreads: Floats
    """Squared distances from the centre."""
    positions: Ints

    def part(self, rows: slice) -> "Block":
        return Block(self.vectors, *(array[rows] for array in self[1:]))


class Vectors:
    """Kept rows fill slots in the order that they were asked for, so a filter's lie together.

    It does not keep its source alive. Safe across threads and `fork`.
    """

    def __init__(self, source: Source, column: str) -> None:
        self.source, self.column = cast(Source, weakref.proxy(source)), column
        self.dimensions = math.prod(vector_shape(source.schema, column))
        self.dtype = np.promote_types(source.schema[column].record.base, np.float32)
        self.centre = np.empty(0)
        """Any point will do. One amid the vectors lets a scan rule out the most."""
        self._row_bytes = self.dimensions * self.dtype.itemsize + 16
        self.step = max(STEP_BYTES // self._row_bytes, 1)
        capacity = min(len(source), KEPT_BYTES // self._row_bytes)
        # These take memory only as they fill.
        self._vectors = np.empty((capacity, self.dimensions), self.dtype)
        self._lengths, self._spreads = np.empty((2, capacity))
        self._slots, self._used = np.full(len(source), -1), 0
        self._lock = ProcessLock()

    def keep(self, rows: Ints, positions: Ints, metric: Metric) -> tuple[Block, Ints]:
        """Keeps what fits of `rows`. It returns those, and which of them did not fit."""
        with self._lock:
            wanted = np.zeros(len(self._slots), bool)
            wanted[rows] = True
            missing = np.flatnonzero(wanted & (self._slots < 0))
            for some, block in self._blocks(missing[: self._reserve(len(missing))]):
                to = slice(self._used, self._used + len(some))
                self._vectors[to], _, self._lengths[to], self._spreads[to], _ = block
                self._used = to.stop
                self._slots[some] = block.slots + to.start
            slots = self._slots[rows]
        left, kept = np.split(slots.argsort(kind="stable"), [np.count_nonzero(slots < 0)])
        slots = slots[kept]
        self._check(rows[kept], lengths := self._lengths[slots], metric)
        return Block(self._vectors, slots, lengths, self._spreads[slots], positions[kept]), left

    def stream(self, rows: Ints, positions: Ints, metric: Metric) -> Iterator[Block]:
        """Reads `rows` a few at a time, and keeps none."""
        for at, (some, block) in enumerate(self._blocks(rows)):
            self._check(some, block.lengths, metric)
            yield block._replace(positions=positions[at * self.step :][: len(some)])

    def _reserve(self, rows: int) -> int:
        with _counting:
            _kept_bytes[self] = self._used * self._row_bytes
            room = max(KEPT_BYTES - sum(_kept_bytes.values()), 0) // self._row_bytes
            rows = min(rows, room, len(self._vectors) - self._used)
            _kept_bytes[self] += rows * self._row_bytes
        return rows

    def _blocks(self, rows: Ints) -> Iterator[tuple[Ints, Block]]:
        for at in range(0, len(rows), self.step):
            vectors = self._read(some := rows[at : at + self.step])
            with self._lock:
                if not len(self.centre):
                    sample = np.nan_to_num(vectors[:63].astype(np.float64))
                    self.centre = np.median(sample.clip(-LONGEST, LONGEST), axis=0)
            lengths, spreads = np.empty((2, len(some)))
            kernels.measure(vectors, self.centre, lengths, spreads)
            yield some, Block(vectors, np.arange(len(some)), lengths, spreads, some)

    def _read(self, rows: Ints) -> Floats:
        read = partial(self.source.cells, self.column)
        cells = cast(Floats, naming_the_row(self.source, self.column, read, rows))
        # numba would compile anew for each other kind of array.
        return np.require(cells.reshape(len(rows), -1), self.dtype, ["C", "A", "W"])

    def _check(self, rows: Ints, lengths: Floats, metric: Metric) -> None:
        def name(at: int) -> str:
            return f"Column {self.column!r}, {self.source.describe(int(rows[at]))}"

        check_lengths(lengths, metric, name)
