"""Finds how wide a walk a graph needs, by trying it on rows that it does not hold yet.

A row that it holds is a far easier query than a new one, since it links to its own neighbours.
"""

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search.approximate import MEASURED_K, Walk, widest
from batchwell.store.search.exact import Scan
from batchwell.store.search.graph import Graph
from batchwell.store.search.nearest import Nearest
from batchwell.store.search.vectors import Vectors

LARGEST_SAMPLE, SMALLEST_SAMPLE = 500, 100
LEAST_EFFORT = 16
TARGET_RECALL = 0.98
"""The promise is 0.95. The rest is for the luck of the sample, and for queries unlike the rows."""


def measure_effort(
    graph: Graph, vectors: Vectors, places: Ints, sample: Ints, least: float
) -> float:
    """`places` are the rows of the entries that the graph has, or -1.

    If no walk that is quicker than a scan will do, the result is too wide to be used.
    """
    rows, effort = np.sort(places[places >= 0]), least
    blocks = vectors.stream(sample, sample, graph.metric)
    queries = np.concatenate([block.vectors for block in blocks], dtype=np.float64)
    truth = Nearest.empty(graph.metric, queries, MEASURED_K)
    Scan(vectors, rows, rows, graph.metric).search(truth)
    # The sample's own entries are still empty. Counted as dead, they would widen every walk.
    walk = Walk(graph, places, len(rows) + len(sample))
    limit = widest(len(places), vectors.dimensions, 1)
    while effort <= limit:
        nearest = Nearest.empty(graph.metric, queries, MEASURED_K)
        scanned = walk.search(nearest, effort, limit)
        nearest.put(scanned, truth.of(scanned))
        right = (nearest.found[:, :, None] == truth.found[:, None]).any(2)
        tied = np.isclose(nearest.distances, truth.distances[:, :1], rtol=1e-6, atol=0)
        if (right | tied).mean() >= TARGET_RECALL:
            break
        effort += effort // 4
    return effort
