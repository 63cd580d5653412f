"""Search through a graph, of which only some entries count: those that are right, and in view."""

import math
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.native.jit import quick
from batchwell.store.search.graph import Graph, distance_of
from batchwell.store.search.metrics import METRICS, Floats
from batchwell.store.search.nearest import Nearest, offer

MEASURED_K = 10
"""An effort is the width of a walk that finds this many nearest entries. More take a wider one."""
ROWS_PER_WIDTH, NUMBERS_PER_WIDTH = 40, 16_000
"""In the time that widens a walk by one, a scan for one query gets through about this many rows,
and then as many more as hold these numbers."""
WALKED_AT_ONCE = 1 << 20
_NONE = np.empty(0, np.int64)


def first_width(k: int, effort: float, share: float) -> int:
    """How wide a walk will mostly do, if a `share` of the entries count, and they lie anywhere."""
    rank = (k + 2 * math.sqrt(k * (1 - share))) / share
    return math.ceil(max(effort, MEASURED_K) * max(rank / MEASURED_K, 1))


def widest(rows: int, dimensions: int, queries: int) -> int:
    """Past this width, scanning `rows` is quicker. A scan gains more from many queries."""
    rows_per_width = ROWS_PER_WIDTH + NUMBERS_PER_WIDTH / dimensions
    return int(rows / rows_per_width / min(1 + (queries - 1) / 4, 8))


class Walk(NamedTuple):
    graph: Graph
    places: Ints
    """Each entry's position in the view, or -1."""
    rows: int
    """How many have one."""

    def search(self, nearest: Nearest, effort: float, limit: int) -> Ints:
        """Adds to `nearest`, but for the queries that it returns, which need a walk past `limit`.

        Where a filter leaves a query's surroundings empty, its walk is repeated, wider.
        """
        width = first_width(nearest.found.shape[1], effort, self.rows / len(self.places))
        if width > limit:
            return np.arange(len(nearest.queries))
        needed = np.empty(len(nearest.queries), np.int64)
        if self._attempt(nearest, effort, width, needed) <= width:
            return _NONE
        while len(again := np.flatnonzero((width < needed) & (needed <= limit))):
            width = min(max(2 * width, int(needed[again].min())), limit)
            self._attempt(some := nearest.of(again), effort, width, further := needed[again])
            needed[again] = further
            nearest.put(again, some)
        return np.flatnonzero(needed > limit)

    def _attempt(self, nearest: Nearest, effort: float, width: int, needed: Ints) -> int:
        """Notes the width that each query `needed`, and returns the greatest."""
        metric, queries, lengths, distances, found = nearest
        if len(queries) > (step := WALKED_AT_ONCE // width or 1):
            batches = (slice(at, at + step) for at in range(0, len(queries), step))
            return max(self._attempt(nearest.of(b), effort, width, needed[b]) for b in batches)
        entries, scores = self.graph.walk(queries, lengths, width)
        rule = METRICS.index(metric), max(effort, MEASURED_K) / MEASURED_K
        return _accept(entries, scores, self.places, lengths, *rule, distances, found, needed)


@quick
def _accept(
    entries: Ints,
    scores: Floats,
    places: Ints,
    lengths: Floats,
    metric: int,
    reach: float,
    distances: Floats,
    found: Ints,
    needed: Ints,
) -> int:
    """Offers each query its walk, if its answer lies in the first 1 / `reach` of that."""
    width, k, greatest = entries.shape[1], found.shape[1], 0
    for query in range(len(entries)):
        heap, score, rank, matches = distances[query], scores[query], 0, 0
        while rank < width and matches < k:
            if distance_of(score[rank], lengths[query], metric) > heap[0]:
                matches = k
            else:
                matches += places[entries[query, rank]] >= 0
                rank += 1
        needed[query] = int(reach * rank * k / max(matches, 0.5)) + (matches < k)
        # Equal vectors link mostly to each other, so a walk that is half full of them may be stuck.
        if score[0] == np.inf:
            needed[query] = len(places) + 1
        elif score[width // 2] == score[0] or score[width // 2] == score[-1]:
            needed[query] = max(needed[query], 4 * width)
        greatest = max(greatest, needed[query])
        for at in range(width if needed[query] <= width else 0):  # Past `rank` too, for ties.
            distance = distance_of(score[at], lengths[query], metric)
            if distance > heap[0]:
                break
            if places[entries[query, at]] >= 0:
                offer(heap, found[query], distance, places[entries[query, at]])
    return greatest
