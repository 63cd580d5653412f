"""Queries, and the best rows that have been found for them.

A walk of a graph takes some 50 microseconds, and a call of numpy a few, so what every search does
is compiled.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.native.jit import F, helper, quick, routine
from batchwell.store.search.metrics import (
    COSINE,
    LONGEST,
    METRICS,
    SHORTEST,
    Floats,
    Metric,
    check_lengths,
)

NO_ROW = np.iinfo(np.int64).max


class Nearest(NamedTuple):
    """Each array has a row for each query. Any number of scans and walks can add to it.

    A query's `distances` and `found` are a heap, with the worst first. Of two rows at one distance
    the earlier is better, whichever was offered first.
    """

    metric: Metric
    queries: Floats
    lengths: Floats
    distances: Floats
    found: Ints
    """Positions in the view."""

    @classmethod
    def empty(
        cls,
        metric: Metric,
        queries: Floats,
        k: int,
        max_distance: float = math.inf,
        name: Callable[[int], str] = "Query {}".format,
    ) -> "Nearest":
        """`queries` are float64, and contiguous."""
        shape = len(queries), k
        arrays = queries, np.empty(len(queries)), np.empty(shape), np.empty(shape, np.int64)
        if not _start(*arrays, METRICS.index(metric), max_distance):
            check_lengths(arrays[1], metric, name)
        return cls(metric, *arrays)

    def of(self, which: slice | Ints) -> "Nearest":
        """Some of the queries. Only a slice shares memory: `put` the others back."""
        return Nearest(self.metric, *(array[which] for array in self[1:]))

    def put(self, which: Ints, some: "Nearest") -> None:
        self.distances[which], self.found[which] = some.distances, some.found


def summing(function: F) -> F:
    """A `routine` that may add its terms in any order, as vector instructions need to."""
    return cast(F, numba.njit(function, fastmath={"reassoc"}, _nrt=False, error_model="numpy"))


@summing
def square(vector: Floats) -> Any:
    total = 0.0
    for at in range(len(vector)):
        total += np.float64(vector[at]) ** 2
    return total


@quick
def _start(
    queries: Floats, lengths: Floats, distances: Floats, found: Ints, metric: int, worst: float
) -> bool:
    """Fills the last three arrays, and says whether all queries are fit for `metric`."""
    fit, shortest = True, SHORTEST if metric == COSINE else 0.0
    for query in range(len(queries)):
        lengths[query] = math.sqrt(square(queries[query]))
        fit &= shortest <= lengths[query] <= LONGEST
        for at in range(found.shape[1]):
            distances[query, at], found[query, at] = worst, NO_ROW
    return fit


@helper
def _is_better(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return distance < other_distance or (distance == other_distance and row < other_row)


@routine
def _replace_worst(distances: Floats, found: Ints, size: int, distance: float, row: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if _is_better(distances[child], found[child], distances[other], found[other]):
            child = other
        if not _is_better(distance, row, distances[child], found[child]):
            break
        distances[at], found[at], at = distances[child], found[child], child
    distances[at], found[at] = distance, row


@helper
def offer(distances: Floats, found: Ints, distance: float, row: int) -> None:
    if _is_better(distance, row, distances[0], found[0]):
        _replace_worst(distances, found, len(found), distance, row)


@quick
def sort_heaps(distances: Floats, found: Ints) -> None:
    """Puts each heap in order, best first."""
    for query in range(len(found)):
        heap, rows = distances[query], found[query]
        for last in range(len(rows) - 1, 0, -1):
            distance, row = heap[last], rows[last]
            heap[last], rows[last] = heap[0], rows[0]
            _replace_worst(heap, rows, last, distance, row)
