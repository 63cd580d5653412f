"""The inner loops of a scan."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from batchwell.store.cells import Ints
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.simd import get, prefetch
from batchwell.store.search.metrics import COSINE, L2, Floats
from batchwell.store.search.nearest import offer, square, summing

STRIP = 64
"""How many rows are ruled out at once."""
AHEAD = 4
"""How many scattered rows are on their way from memory."""
TINY = float(np.finfo(np.float32).tiny)
ROUNDING = 4 * float(np.finfo(np.float64).eps)
"""More than each term adds to the relative error of the few float64 sums behind a bound."""


@summing
def _dot(a: Floats, b: Floats) -> Any:
    total = np.float32(0)
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@summing
def _squared_apart(vector: Floats, other: Floats) -> Any:
    total = 0.0
    for at in range(len(vector)):
        total += (vector[at] - other[at]) ** 2
    return total


@summing
def _cosine(vector: Floats, other: Floats) -> Any:
    """In one loop, so that the sums agree to the bit for equal vectors."""
    product = own_square = other_square = 0.0
    for at in range(len(vector)):
        a, b = np.float64(vector[at]), other[at]
        product += a * b
        own_square += a * a
        other_square += b * b
    return product / math.sqrt(own_square * other_square)


@helper
def _distance(vector: Floats, query: Floats, metric: int) -> Any:
    """In float64, as the query is."""
    if metric == COSINE:
        return min(max(1 - _cosine(vector, query), 0.0), 2.0)
    return math.sqrt(_squared_apart(vector, query)) if metric == L2 else 0 - _dot(vector, query)


@kernel
def measure(vectors: Floats, centre: Floats, lengths: Floats, spreads: Floats) -> None:
    """Notes each vector's length, and its squared distance from `centre`."""
    for at in range(len(vectors)):
        lengths[at] = math.sqrt(square(vectors[at]))
        spreads[at] = _squared_apart(vectors[at], centre)


@kernel
def multiply_scattered(probes: Floats, vectors: Floats, slots: Ints, products: Floats) -> None:
    """`probes @ vectors[slots].T`, without the copy."""
    dimensions = vectors.shape[1]
    for at in range(len(slots)):
        coming = slots[min(at + AHEAD, len(slots) - 1)] * dimensions
        for line in range(0, min(dimensions, 256), 16):
            prefetch(vectors, coming + line)
        for query in range(len(probes)):
            products[query, at] = _dot(vectors[slots[at]], probes[query])


@helper
def _within(terms: Any, first: int, count: int, limit: float) -> Any:
    """A bit for each of these rows: whether the least that it can score is within `limit`."""
    products, spreads, lengths, scale, per_spread, per_length = terms
    bits = np.int64(0)
    for at in range(count):
        least = scale * get(products, first + at) + per_spread * get(spreads, first + at)
        bits |= np.int64(least + per_length * get(lengths, first + at) <= limit) << at
    return bits


@kernel
def sift(
    products: Floats,
    block: tuple[Floats, Ints, Floats, Floats, Ints],
    probes: tuple[Floats, Floats, Floats],
    metric: int,
    error: float,
    distances: Floats,
    found: Ints,
) -> None:
    """Offers each query the rows of `block` that `products` cannot rule out.

    A product may be wrong by `error` times its vector's length. The distances offered are not
    taken from it, but computed afresh. See `exact.Probes` for the algebra.
    """
    vectors, slots, lengths, spreads, positions = block
    queries, scales, offsets = probes
    per_spread = 1 - ROUNDING * (vectors.shape[1] + 8) if metric == L2 else 0.0
    for query in range(len(queries)):
        heap, scale = distances[query], scales[query]
        for first in range(0, len(slots), STRIP):
            worst, per_length = heap[0], -error * scale
            limit = scale * TINY * vectors.shape[1]  # Products that small may have been flushed.
            if metric == COSINE:
                per_length += 1 - worst
            else:
                limit += (worst * worst if metric == L2 else worst) - offsets[query]
            terms = products[query], spreads, lengths, scale, per_spread, per_length
            if first + STRIP <= len(slots):  # With a constant count, the loop is unrolled.
                hopeful = _within(terms, first, STRIP, limit)
            else:
                hopeful = _within(terms, first, len(slots) - first, limit)
            while hopeful:
                row = first + trailing_zeros(hopeful)
                hopeful &= hopeful - 1
                distance = _distance(vectors[slots[row]], queries[query], metric)
                offer(heap, found[query], distance, positions[row])
