"""Finds how wide a walk a graph needs, by trying it on a sample of its own data."""

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search.approximate import MEASURED_K, Walk, widest
from batchwell.store.search.exact import Scan
from batchwell.store.search.graph import Graph
from batchwell.store.search.nearest import Nearest
from batchwell.store.search.vectors import Vectors

SAMPLE = 500
LEAST_EFFORT = 16
TARGET_RECALL = 0.98
"""The promise is 0.95. The rest is for the luck of the sample, and for queries unlike the rows."""


def measure_effort(graph: Graph, vectors: Vectors, places: Ints, unseen: Ints, least: int) -> int:
    """`places` are the entries' rows. The queries are the rows `unseen`, and others if too few.

    If no walk that is quicker than a scan will do, the result is too wide to be used.
    """
    rows, effort = np.sort(places[places >= 0]), max(least, LEAST_EFFORT)
    if effort > (limit := widest(len(rows), 1)):
        return effort
    others = np.random.default_rng(0).choice(rows, SAMPLE - len(unseen))
    sample = np.sort(np.append(unseen, others))
    blocks = vectors.stream(sample, sample, graph.metric)
    queries = np.concatenate([block.vectors for block in blocks], dtype=np.float64)
    truth = Nearest.empty(graph.metric, queries, MEASURED_K)
    Scan(vectors, rows, rows, graph.metric).search(truth)
    while effort <= limit:
        nearest = Nearest.empty(graph.metric, queries, MEASURED_K)
        scanned = Walk(graph, places, len(rows)).search(nearest, effort, limit)
        nearest.put(scanned, truth.of(scanned))
        right = (nearest.found[:, :, None] == truth.found[:, None]).any(2)
        tied = np.isclose(nearest.distances, truth.distances[:, :1], rtol=1e-6, atol=0)
        if (right | tied).mean() >= TARGET_RECALL:
            break
        effort += effort // 4
    return effort
