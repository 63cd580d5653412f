"""Search through a graph, of which only some entries count: those that are right, and in view."""

import math
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search import kernels
from batchwell.store.search.graph import Graph
from batchwell.store.search.metrics import METRICS
from batchwell.store.search.nearest import Nearest

MEASURED_K = 10
"""An effort is the width of a walk that finds this many nearest entries. More take a wider one."""
ROWS_PER_WIDTH = 64
"""A scan for one query gets through about this many rows in the time that widens a walk by one."""
WALKED_AT_ONCE = 1 << 20
_NONE = np.empty(0, np.int64)


def first_width(k: int, effort: int, share: float) -> int:
    """How wide a walk will mostly do, if a `share` of the entries count, and they lie anywhere."""
    rank = (k + 2 * math.sqrt(k * (1 - share))) / share
    return math.ceil(max(effort, MEASURED_K) * max(rank / MEASURED_K, 1))


def widest(rows: int, queries: int) -> int:
    """Past this width, scanning `rows` is quicker. A scan gains more from many queries."""
    return int(rows / ROWS_PER_WIDTH / min(1 + (queries - 1) / 4, 8))


class Walk(NamedTuple):
    graph: Graph
    places: Ints
    """Each entry's position in the view, or -1."""
    rows: int
    """How many have one."""

    def search(self, nearest: Nearest, effort: int, limit: int) -> Ints:
        """Adds to `nearest`, but for the queries that it returns, which need a walk past `limit`.

        Where a filter leaves a query's surroundings empty, its walk is repeated, wider.
        """
        width = first_width(nearest.found.shape[1], effort, self.rows / len(self.places))
        if width > limit:
            return np.arange(len(nearest.queries))
        needed = self._attempt(nearest, effort, width)
        if needed is None:
            return _NONE
        while len(again := np.flatnonzero((width < needed) & (needed <= limit))):
            width = min(max(2 * width, int(needed[again].min())), limit)
            further = self._attempt(some := nearest.of(again), effort, width)
            needed[again] = 0 if further is None else further
            nearest.put(again, some)
        return np.flatnonzero(needed > limit)

    def _attempt(self, nearest: Nearest, effort: int, width: int) -> Ints | None:
        """The width that each query needs, or None if this one did for all."""
        count, step = len(nearest.queries), max(WALKED_AT_ONCE // width, 1)
        needed, left = np.empty(count, np.int64), 0
        reach, metric = max(effort / MEASURED_K, 1.0), METRICS.index(nearest.metric)
        for at in range(0, count, step):
            some = slice(at, at + step)
            _, queries, lengths, *heaps = nearest.of(some) if count > step else nearest
            if walked := self.graph.walk(queries, lengths, width):
                left += kernels.accept(
                    walked, self.places, lengths, metric, reach, *heaps, needed[some]
                )
            else:
                needed[some], left = len(self.places) + 1, count
        return needed if left else None
