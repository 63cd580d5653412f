"""Queries, and the best rows that have been found for them."""

import math
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search.metrics import Floats, Metric

NO_ROW = np.iinfo(np.int64).max


class Nearest(NamedTuple):
    """Each array has a row for each query. Any number of scans and walks can add to it."""

    metric: Metric
    queries: Floats
    lengths: Floats
    distances: Floats
    found: Ints
    """Positions in the view. With `distances`, they are the heaps that `kernels` describes."""

    @classmethod
    def empty(
        cls, metric: Metric, queries: Floats, k: int, max_distance: float = math.inf
    ) -> "Nearest":
        shape = len(queries), k
        heaps = np.full(shape, max_distance), np.full(shape, NO_ROW)
        return cls(metric, queries, lengths_of(queries), *heaps)

    def of(self, which: slice | Ints) -> "Nearest":
        """Some of the queries. Only a slice shares memory: `put` the others back."""
        return Nearest(self.metric, *(array[which] for array in self[1:]))

    def put(self, which: Ints, some: "Nearest") -> None:
        self.distances[which], self.found[which] = some.distances, some.found


def lengths_of(vectors: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)))
