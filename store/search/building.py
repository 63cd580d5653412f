"""Building, refreshing and dropping a column's index."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Embedding, column_of
from batchwell.store.errors import (
    ConflictError,
    CorruptDataError,
    MissingObjectError,
    NotFoundError,
    one_of,
)
from batchwell.store.format.root import Root
from batchwell.store.format.stored_column import StoredColumn
from batchwell.store.history.head import Head
from batchwell.store.history.landing import Landing
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.search.effort import (
    LARGEST_SAMPLE,
    LEAST_EFFORT,
    SMALLEST_SAMPLE,
    measure_effort,
)
from batchwell.store.search.graph import Graph
from batchwell.store.search.metrics import METRICS, Metric
from batchwell.store.search.plans import held_rows, vectors_of
from batchwell.store.search.vectors import Vectors
from batchwell.store.snapshot import Snapshot

MOST_DEAD = 0.25
"""With a larger share of entries that stand for no row, a graph is built anew."""
ADDED_AT_ONCE = 2048
"""hnswlib cannot be interrupted, so it gets a fraction of a second's work at a time."""


def create_index(head: Head, column: str, metric: Metric | None, *, progress: bool) -> Head:
    head.check_writable(message := f"Index {column}")
    snapshot = head.snapshot
    vectors, stored = vectors_of(snapshot, column), snapshot.root.columns[column]
    old = stored.index or {}
    one_of("metric", metric := old.get("metric", "cosine") if metric is None else metric, METRICS)
    graph = _reusable(snapshot, vectors, metric)
    rows = held_rows(snapshot, column, np.arange(len(snapshot)))
    new = rows[~np.isin(rows, graph.rows_in(snapshot, column))] if graph else rows
    with head.landing() as landing:
        if graph and not len(new):
            is_current = _with_index(stored, old).type == stored.type
            return head if is_current else _commit(head, landing, column, old, message)
        least = old["effort"] if graph else LEAST_EFFORT
        graph = graph or Graph(metric, vectors.dimensions)
        with progress_bar("Indexing", len(new), progress) as advance:
            effort = _grow(graph, snapshot, vectors, new, least, advance)
        index = graph.stored(landing.packs) | {"effort": effort}
        return _commit(head, landing, column, index, message)


def drop_index(head: Head, column: str) -> Head:
    head.check_writable(message := f"Drop the index of {column}")
    kind = column_of(head.snapshot.schema, column)
    stored = head.snapshot.root.columns[column]
    if not stored.index and _with_index(stored, None).type == kind:
        raise NotFoundError(f"Column {column!r} has no index.")
    with head.landing() as landing:
        return _commit(head, landing, column, None, message)


def _reusable(snapshot: Snapshot, vectors: Vectors, metric: Metric) -> Graph | None:
    """A copy of the stored graph, if it is whole and worth adding to."""
    index = snapshot.root.columns[vectors.column].index
    if index and index["metric"] == metric:
        with suppress(CorruptDataError, MissingObjectError):
            graph = Graph.load(snapshot.storage.uncached(), index, vectors.dimensions)
            dead = graph.rows_in(snapshot, vectors.column) < 0
            return graph if dead.sum() <= MOST_DEAD * len(dead) else None
    return None


def _grow(
    graph: Graph, snapshot: Snapshot, vectors: Vectors, rows: Ints, least: float, advance: Advance
) -> float:
    """Adds `rows`, and returns the effort that a search then needs, which is at `least` that."""
    before, entries = len(graph.entries), graph.reserve(snapshot, vectors.column, rows)

    def add(which: Any) -> None:
        for block in vectors.stream(rows[which], entries[which], graph.metric):
            for at in range(0, len(block.slots), ADDED_AT_ONCE):
                _, slots, lengths, _, numbers = block.part(slice(at, at + ADDED_AT_ONCE))
                graph.add(numbers, block.vectors[slots], lengths)
                advance(len(numbers))

    if (size := min(LARGEST_SAMPLE, len(rows), len(graph.entries) // 10)) < SMALLEST_SAMPLE:
        add(slice(None))
        # Too few to measure by. At worst, the effort has to grow as the graph does.
        return least * len(graph.entries) / before if before else least
    held_out = np.random.default_rng(0).permutation(len(rows)) < size
    add(~held_out)
    places = graph.rows_in(snapshot, vectors.column)
    places[entries[held_out]] = -1
    effort = measure_effort(graph, vectors, places, rows[held_out], least)
    add(held_out)
    return effort


def _commit(
    head: Head, landing: Landing, column: str, index: Mapping[str, Any] | None, message: str
) -> Head:
    """An index knows which rows it is right for, so it lands on whatever others have written."""
    key = head.snapshot.root.columns[column].key

    def change(tip: Snapshot, _: int) -> Root:
        if (name := tip.root.name_of(key)) is None:
            raise ConflictError(
                f"{head.overtaken(tip)} There, column {column!r} is gone. Nothing was written."
            )
        indexed = _with_index(tip.root.columns[name], index)
        return replace(tip.root, columns={**tip.root.columns, name: indexed})

    shares = index is not None and index is head.snapshot.root.columns[column].index
    return head.commit(landing, message, change, needs=[head.version] if shares else [])


def _with_index(column: StoredColumn, index: Mapping[str, Any] | None) -> StoredColumn:
    if isinstance(kind := column.type, Embedding):
        kind = replace(kind, nonzero=index is not None and index["metric"] == "cosine")
    return replace(column, index=index).retyped(kind)
