"""An hnswlib graph, which rows its entries stand for, and its stored form."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Bytes, Ints
from batchwell.store.errors import CorruptDataError, MissingExtraError, StorageError
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.steps import spelt_out
from batchwell.store.native.jit import helper, quick
from batchwell.store.search.forks import this_thread
from batchwell.store.search.metrics import COSINE, L2, LONGEST, Floats, Metric
from batchwell.store.snapshot import Snapshot
from batchwell.store.storage import Storage
from batchwell.store.threads import map_in_order, usable_cores

FORMAT = "hnsw-1"
LINKS = 16
"""A node has up to this many on each upper level, and twice as many on the lowest."""
BUILD_EFFORT = 100
BLOCK_BYTES = 16 << 20

_ENTRY = np.dtype([("id", "<i8"), ("stamp", "<i8")])
_UPPER = np.dtype([("count", "<u4"), ("links", "<u4", LINKS)])


@quick
def _embed(vectors: Floats, lengths: Floats, length: float, points: Floats) -> None:
    """Gives each of `vectors` that `length`, or with 0 keeps its own."""
    for row in range(len(vectors)):
        factor = length / lengths[row] if length and lengths[row] else 1.0
        for at in range(vectors.shape[1]):
            points[row, at] = vectors[row, at] * factor


@helper
def distance_of(score: float, query_length: float, metric: int) -> Any:
    """Undoes `Graph._points`."""
    if metric == COSINE:
        return min(score / 2.0, 2.0)
    return math.sqrt(np.float64(score)) if metric == L2 else (score - 1.0) * query_length / LONGEST


class Graph:
    """Entry n is the value that the row `entries["id"][n]` had under `entries["stamp"][n]`.

    Entries are only ever added. Walks are safe across threads and `fork`, once that is done.
    """

    def __init__(self, metric: Metric, dimensions: int) -> None:
        try:
            import hnswlib
        except ImportError as error:
            raise MissingExtraError.of("search") from error
        self.metric, self.entries = metric, np.empty(0, _ENTRY)
        self.native = hnswlib.Index("ip" if metric == "dot" else "l2", dimensions)
        self.native.init_index(1, LINKS, BUILD_EFFORT)
        # A walk is as wide as `ef`, which threads share, or as the count that it asks for.
        self.native.ef = 1
        self.native.num_threads = usable_cores()

    def rows_in(self, snapshot: Snapshot, column: str) -> Ints:
        """For each entry, the row of any version that has just that value, or -1."""
        ids, stamps = self.entries["id"], snapshot.root.columns[column].stamps.steps
        return np.where(stamps.at(ids) == self.entries["stamp"], snapshot.rows_of_ids(ids), -1)

    def reserve(self, snapshot: Snapshot, column: str, rows: Ints) -> Ints:
        """Makes entries for `rows`, and returns their numbers, for `add`."""
        new = np.empty(len(rows), _ENTRY)
        new["id"] = ids = snapshot.ids(rows)
        new["stamp"] = snapshot.root.columns[column].stamps.steps.at(ids)
        self.entries = np.append(self.entries, new)
        self.native.resize_index(max(len(self.entries), 1))
        return np.arange(len(self.entries) - len(rows), len(self.entries))

    def add(self, entries: Ints, vectors: Floats, lengths: Floats) -> None:
        self.native.add_items(self._points(vectors, lengths, queries=False), entries)

    def walk(self, queries: Floats, lengths: Floats, width: int) -> tuple[Ints, Floats]:
        """Each query's `width` nearest entries, and their scores: infinite if it reaches fewer."""
        points = self._points(queries, lengths, queries=True)
        with suppress(RuntimeError), this_thread.no_fork:
            return cast(tuple[Ints, Floats], self.native.knn_query(points, width))
        entries = np.zeros((len(points), width), np.uint64)
        scores = np.full(entries.shape, np.inf, np.float32)
        for at, point in enumerate(points if len(points) > 1 else ()):
            with suppress(RuntimeError), this_thread.no_fork:
                entries[at], scores[at] = self.native.knn_query(point, width)
        return cast(Ints, entries), scores

    def _points(self, vectors: Floats, lengths: Floats, *, queries: bool) -> Floats:
        """Vectors as hnswlib takes them. It scores by squared distance, or by 1 - a . b.

        The 1 would swallow small products. So cosine goes by the distance of unit vectors, and a
        query for dot is made as long as can be.
        """
        length = LONGEST if queries and self.metric == "dot" else float(self.metric == "cosine")
        _embed(vectors, lengths, length, points := np.empty(vectors.shape, np.float32))
        return points

    def stored(self, packs: PackWriter) -> dict[str, Any]:
        """What `StoredColumn.index` needs to `load` it."""
        [state], count = self.native.__getstate__(), len(self.entries)
        arrays = self.entries, state["element_levels"][:count], state["data_level0"]
        spans = [
            list(packs.add(array.view(np.uint8)[at : at + BLOCK_BYTES].tobytes()))
            for array in (*arrays, state["link_lists"])
            for at in range(0, array.nbytes, BLOCK_BYTES)
        ]
        start = state["enterpoint_node"] if count else 0
        sizes = {"entries": count, "start": start, "spans": spans}
        return {"format": FORMAT, "metric": self.metric, **sizes}

    @classmethod
    def load(cls, storage: Storage, index: Mapping[str, Any], dimensions: int) -> "Graph":
        if index["format"] != FORMAT:
            raise StorageError(f"This batchwell has no index {index['format']!r}. Upgrade it.")
        graph, count = cls(index["metric"], dimensions), index["entries"]
        if not count:
            return graph
        entries, levels, nodes, uppers = _split(storage, index, dimensions)
        [state] = graph.native.__getstate__()
        state |= {
            "max_elements": count,
            "cur_element_count": count,
            "ep_added": True,
            "enterpoint_node": index["start"],
            "max_level": int(levels[index["start"]]),
            "seed": count,  # Or every refresh would draw the same levels.
            "element_levels": levels,
            "data_level0": nodes.view(np.int8),
            "link_lists": uppers.view(np.int8),
            "label_lookup_external": nodes["entry"],
            "label_lookup_internal": np.arange(count, dtype=np.uint32),
        }
        graph.entries, graph.native = entries.copy(), type(graph.native)(state)
        return graph


def _split(storage: Storage, index: Mapping[str, Any], dimensions: int) -> list[NDArray[Any]]:
    """The entries, levels, nodes and upper links. hnswlib follows links unchecked, so this does."""
    spans, count = [Span(*span) for span in index["spans"]], index["entries"]
    links = [("count", "<u4"), ("links", "<u4", 2 * LINKS)]
    node = np.dtype([*links, ("vector", "<f4", (dimensions,)), ("entry", "<u8")])
    data = _read(storage, spans)
    ends = np.cumsum([count * size for size in (_ENTRY.itemsize, 4, node.itemsize)])
    if 0 <= index["start"] < count and len(data) >= ends[-1]:
        *pieces, rest = np.split(data, ends)
        entries, levels, nodes = map(np.frombuffer, pieces, (_ENTRY, np.dtype("<i4"), node))
        fits = levels.min() >= 0 and len(rest) == levels.sum() * _UPPER.itemsize
        if fits and _is_closed(levels, nodes, uppers := rest.view(_UPPER)):
            return [entries, levels, nodes, uppers]
    place = f"{storage.location}/{spans[0].pack}" if spans else storage.location
    raise CorruptDataError(f"The graph that starts in {place} does not hold together.")


def _is_closed(levels: NDArray[Any], nodes: NDArray[Any], uppers: NDArray[Any]) -> bool:
    """Whether every link leads to a node that has the link's level."""
    targets = uppers["links"][np.arange(LINKS) < uppers["count"][:, None]]
    return bool(
        max(nodes["links"].max(), nodes["entry"].max(), targets.max(initial=0)) < len(nodes)
        and nodes["count"].max() <= 2 * LINKS
        and uppers["count"].max(initial=0) <= LINKS
        and (
            levels[targets] >= spelt_out(np.ones_like(levels), levels).repeat(uppers["count"])
        ).all()
    )


def _read(storage: Storage, spans: list[Span]) -> Bytes:
    if not all(0 < span.expanded_bytes <= BLOCK_BYTES for span in spans):
        return np.empty(0, np.uint8)
    data, at = np.empty(sum(span.expanded_bytes for span in spans), np.uint8), 0
    for block in map_in_order(lambda span: span.read(storage), spans):
        data.data[at : at + len(block)] = block
        at += len(block)
    return data
