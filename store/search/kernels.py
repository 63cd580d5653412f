"""The inner loops of search.

A query's best rows so far are a heap, with the worst first: one row of `distances` and the same
row of `found`. Of two rows at one distance the earlier is better, whichever was offered first.
"""

import math
from typing import Any

import numba
import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.native.jit import helper, kernel, quick, routine
from batchwell.store.native.simd import prefetch
from batchwell.store.search.metrics import COSINE, L2, LONGEST, Floats

STRIP = 64
"""How many rows are ruled out at once."""
AHEAD = 4
"""How many scattered rows are on their way from memory."""
TINY = float(np.finfo(np.float32).tiny)
ROUNDING = 4 * float(np.finfo(np.float64).eps)
"""More than each term adds to the relative error of the few float64 sums behind a bound."""

# A sum takes vector instructions only if its terms may be added in any order.
_summing: Any = numba.njit(fastmath={"reassoc"}, _nrt=False, error_model="numpy")


@_summing  # type: ignore[untyped-decorator]
def _dot(a: Floats, b: Floats) -> Any:
    total = np.float32(0)
    for at in range(len(a)):
        total += a[at] * b[at]
    return total


@_summing  # type: ignore[untyped-decorator]
def _sums(vector: Floats, other: Floats) -> Any:
    """In float64: the product of the two, the square of each, and that of their difference."""
    product = square = other_square = apart = 0.0
    for at in range(len(vector)):
        a, b = np.float64(vector[at]), other[at]
        product += a * b
        square += a * a
        other_square += b * b
        apart += (a - b) * (a - b)
    return product, square, other_square, apart


@helper
def _distance(vector: Floats, query: Floats, metric: int) -> Any:
    product, square, query_square, apart = _sums(vector, query)
    if metric == COSINE:
        return min(max(1 - product / math.sqrt(square * query_square), 0.0), 2.0)
    return math.sqrt(apart) if metric == L2 else 0 - product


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
def _offer(distances: Floats, found: Ints, distance: float, row: int) -> None:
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


@kernel
def measure(vectors: Floats, centre: Floats, lengths: Floats, spreads: Floats) -> None:
    """Notes each vector's length, and its squared distance from `centre`."""
    for at in range(len(vectors)):
        _, square, _, spreads[at] = _sums(vectors[at], centre)
        lengths[at] = math.sqrt(square)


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
            strip = slice(first, first + STRIP)
            product, length, spread = products[query][strip], lengths[strip], spreads[strip]
            hopeful = 0
            for at in range(len(product)):
                least = scale * product[at] + per_spread * spread[at] + per_length * length[at]
                hopeful |= np.int64(least <= limit) << at
            for at in range(len(product) if hopeful else 0):
                if hopeful >> at & 1:
                    distance = _distance(vectors[slots[first + at]], queries[query], metric)
                    _offer(heap, found[query], distance, positions[first + at])


@quick
def accept(
    walked: tuple[Ints, Floats],
    places: Ints,
    lengths: Floats,
    metric: int,
    reach: float,
    distances: Floats,
    found: Ints,
    needed: Ints,
) -> int:
    """Offers each query the graph's entries that were walked for it, and have `places`.

    A walk is trusted only for its first 1 / `reach`. A query whose answer lies further on gets
    nothing, and the width of walk that it `needed`. It returns how many are left like that.
    """
    entries, scores = walked
    width, k, left = entries.shape[1], found.shape[1], 0
    for query in range(len(entries)):
        heap, rank, matches = distances[query], 0, 0
        while rank < width and matches < k:
            if _from_score(scores[query, rank], lengths[query], metric) > heap[0]:
                matches = k
            else:
                matches += places[entries[query, rank]] >= 0
                rank += 1
        needed[query] = int(reach * rank * k / max(matches, 0.5)) + (matches < k)
        if needed[query] > width:
            left += 1
            continue
        for at in range(width):  # Past `rank` too, for ties.
            distance = _from_score(scores[query, at], lengths[query], metric)
            if distance > heap[0]:
                break
            position = places[entries[query, at]]
            if position >= 0:
                _offer(heap, found[query], distance, position)
    return left


@helper
def _from_score(score: float, query_length: float, metric: int) -> Any:
    """The distance for a score of the graph's. See `graph.embedded`."""
    if metric == COSINE:
        return min(score / 2.0, 2.0)
    return math.sqrt(np.float64(score)) if metric == L2 else (score - 1.0) * query_length / LONGEST
