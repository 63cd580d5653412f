"""Exact search. A fast, rough product rules most rows out, and the rest are measured in full."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.search import kernels
from batchwell.store.search.forks import this_thread
from batchwell.store.search.metrics import METRICS, Floats, Metric
from batchwell.store.search.nearest import Nearest
from batchwell.store.search.vectors import Block, Vectors

QUERIES_AT_ONCE = 1024
PRODUCTS_AT_ONCE = 1 << 20
QUERIES_WORTH_A_COPY = 8
"""From this many, scattered rows are gathered for BLAS."""


class Probes(NamedTuple):
    """The queries in a form that turns a distance into a product p = `units[i]` . x:

        dot:     -q . x     = scale * p
        cosine:  1 - cos    = 1 + p / |x|
        l2:      |x - q|^2  = scale * p + |x - c|^2 + offset

    For l2 the unit points from q to the centre c. Far from the origin, the error of p then grows
    only as |x|, where that of the usual |x|^2 - 2 q . x + |q|^2 grows as its square.
    """

    units: Floats
    scales: Floats
    offsets: Floats

    @classmethod
    def of(cls, nearest: Nearest, vectors: Vectors) -> "Probes":
        metric, queries, lengths, *_ = nearest
        scales, offsets = np.ones_like(lengths) if metric == "cosine" else lengths, 0 * lengths
        if metric == "l2":
            centre = vectors.centre
            lengths = np.linalg.norm(queries := queries - centre, axis=1)
            error = kernels.ROUNDING * (vectors.dimensions + 8)
            margins = error * lengths * (lengths + 2 * np.linalg.norm(centre))
            offsets = lengths * lengths + 2 * np.einsum("ij,j->i", queries, centre) - margins
            scales = 2 * lengths
        units = queries / -np.where(lengths, lengths, 1)[:, None]
        return cls(units.astype(vectors.dtype), scales, offsets)


class Scan:
    """Searches some rows of a column, none of them null. They have `positions` in a view."""

    def __init__(self, vectors: Vectors, rows: Ints, positions: Ints, metric: Metric) -> None:
        self._vectors = vectors
        self._kept, left = vectors.keep(rows, positions, metric)
        self._is_stretch = bool((np.diff(self._kept.slots) == 1).all())
        self._left = rows[left], positions[left]

    def search(self, nearest: Nearest) -> None:
        streamed = ((block, True) for block in self._vectors.stream(*self._left, nearest.metric))
        kept = [(self._kept, self._is_stretch)] if len(self._kept.slots) else []
        batches = [
            nearest.of(slice(at, at + QUERIES_AT_ONCE))
            for at in range(0, len(nearest.queries), QUERIES_AT_ONCE)
        ]
        probes: list[Probes] = []
        for block, is_stretch in chain(kept, streamed):
            # The centre is known only once a block has been read.
            probes = probes or [Probes.of(batch, self._vectors) for batch in batches]
            for batch, its_probes in zip(batches, probes, strict=True):
                self._sift(block, is_stretch, batch, its_probes)

    def _sift(self, block: Block, is_stretch: bool, nearest: Nearest, probes: Probes) -> None:
        units, metric = probes.units, METRICS.index(nearest.metric)
        error = float(np.finfo(units.dtype).eps + kernels.ROUNDING) * (units.shape[1] + 8)
        copies = not is_stretch and len(units) >= QUERIES_WORTH_A_COPY
        step = min(PRODUCTS_AT_ONCE // len(units), self._vectors.step if copies else 1 << 17)
        buffer = np.empty(len(units) * min(step, len(block.slots)), units.dtype)
        for at in range(0, len(block.slots), step):
            vectors, slots, *_ = part = block.part(slice(at, at + step))
            products = buffer[: len(units) * len(slots)].reshape(len(units), -1)
            if is_stretch or copies:
                dense = vectors.take(slots, axis=0) if copies else vectors[slots[0] : slots[-1] + 1]
                with this_thread.no_fork:
                    np.matmul(units, dense.T, products)
            else:
                kernels.multiply_scattered(units, vectors, slots, products)
            asked = nearest.queries, probes.scales, probes.offsets
            kernels.sift(products, part[:], asked, metric, error, nearest.distances, nearest.found)
