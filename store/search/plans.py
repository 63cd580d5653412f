"""How a view is searched. That is worked out once, and lasts as long as the view."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, proxy

import numpy as np

from batchwell.store.cells import Ints, starts_of
from batchwell.store.concatenation import Concatenation
from batchwell.store.errors import CorruptDataError, MissingObjectError, OptionError
from batchwell.store.format import log
from batchwell.store.history import refs
from batchwell.store.search.approximate import Walk, first_width, widest
from batchwell.store.search.exact import Scan
from batchwell.store.search.graph import Graph
from batchwell.store.search.metrics import Metric, vector_shape
from batchwell.store.search.nearest import Nearest
from batchwell.store.search.vectors import Vectors
from batchwell.store.selection import base_and_rows
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.threads import ProcessLock

T = TypeVar("T")


class _Notes(dict[Hashable, Any]):
    """Makes each thing once, however many threads ask for it."""

    def __init__(self) -> None:
        self.lock = ProcessLock()

    def once(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        if key not in self:
            with self.lock:
                if key not in self:
                    self[key] = make(*arguments)
        found: T = self[key]
        return found


_notes: WeakKeyDictionary[object, _Notes] = WeakKeyDictionary()


def _notes_on(owner: object) -> _Notes:
    """They go with their owner, so nothing in them may keep it alive."""
    return _notes.get(owner) or _notes.setdefault(owner, _Notes())


def vectors_of(source: Source, column: str) -> Vectors:
    return _notes_on(source).once(("vectors", column), Vectors, source, column)


def plan_of(source: Source, column: str) -> "Plan":
    return _notes_on(source).once(("plan", column), Plan, source, column)


def held_rows(source: Source, column: str, rows: Ints) -> Ints:
    """Which of `rows` are not null."""
    nulls = source.nulls(column, rows)
    return np.arange(len(rows)) if nulls is None else np.flatnonzero(~nulls)


class Plan:
    """The search of one column of one view."""

    def __init__(self, source: Source, column: str) -> None:
        self.shape, self._column = vector_shape(source.schema, column), column
        self.parts = [Part(base, column, *rows) for base, *rows in _parts(source)]
        self._metrics: set[Metric] = {part.index["metric"] for part in self.parts if part.index}

    def default_metric(self) -> Metric:
        if len(self._metrics) > 1:
            raise OptionError(
                f"Column {self._column!r} is indexed by {' and '.join(sorted(self._metrics))} in "
                "the joined datasets. Give a metric."
            )
        return next(iter(self._metrics), "cosine")


def _parts(source: Source) -> Iterator[tuple[Source, Ints, Ints]]:
    """Each source that is behind this one, which rows of it are used, and at what positions."""
    base, rows = base_and_rows(source)
    if not isinstance(base, Concatenation):
        yield base, rows, np.arange(len(rows))
        return
    starts = starts_of(np.array(list(map(len, base.parts))))
    for part, first, end in zip(base.parts, starts, starts[1:], strict=False):
        positions = np.flatnonzero((first <= rows) & (rows < end))
        yield part, rows[positions] - first, positions


class Part:
    """The rows of a view that come from one source. It reads nothing until it has to."""

    def __init__(self, base: Source, column: str, rows: Ints, positions: Ints) -> None:
        held = held_rows(base, column, rows)
        self._rows, self._positions = rows[held], positions[held]
        self._vectors = vectors_of(base, column)
        self.index = base.root.columns[column].index if isinstance(base, Snapshot) else None
        self._base_notes, self._notes = proxy(_notes_on(base)), _Notes()

    def search(self, nearest: Nearest, effort: float | None, *, exact: bool) -> None:
        metric, index, dimensions = nearest.metric, self.index, self._vectors.dimensions
        count, k = nearest.found.shape
        if not len(self._rows):
            return
        if index and index["entries"] and index["metric"] == metric and not exact:
            effort, share = effort or index["effort"], min(len(self._rows) / index["entries"], 1)
            if first_width(k, effort, share) <= widest(len(self._rows), dimensions, count):
                self._search_graph(nearest, effort)
                return
        self._scan(("all", metric), slice(None), metric).search(nearest)

    def _search_graph(self, nearest: Nearest, effort: float) -> None:
        walk, walked, others = self._notes.once("walk", self._walk)
        if len(others):
            self._scan("others", others, nearest.metric).search(nearest)
        limit = widest(walk.rows, self._vectors.dimensions, len(nearest.found))
        if walk.rows and len(left := walk.search(nearest, effort, limit)):
            self._scan("walked", walked, nearest.metric).search(some := nearest.of(left))
            nearest.put(left, some)

    def _scan(self, name: Hashable, which: Ints | slice, metric: Metric) -> Scan:
        return self._notes.once(
            name, lambda: Scan(self._vectors, self._rows[which], self._positions[which], metric)
        )

    def _walk(self) -> tuple[Walk, Ints, Ints]:
        """Also which rows it answers for; and the others: new, changed, or in the view twice."""
        key = "graph", self._vectors.column
        graph, rows = self._base_notes.once(key, _graph, self._vectors)
        which = np.full(len(self._vectors.source) + 1, -1)  # The last is for entries of no row.
        which[self._rows] = np.arange(len(self._rows))
        which = which[rows]
        walked = np.zeros(len(self._rows) + 1, bool)
        walked[which] = True
        places, walked = np.append(self._positions, -1)[which], walked[:-1]
        walk = Walk(graph, places, int(walked.sum()))
        return walk, np.flatnonzero(walked), np.flatnonzero(~walked)


def _graph(vectors: Vectors) -> tuple[Graph, Ints]:
    """The column's graph, and its entries' rows. An open dataset keeps the last that it used of
    each column, so that a write between two searches does not load it again."""
    snapshot: Any = vectors.source
    storage, stored = snapshot.storage, snapshot.root.columns[vectors.column]
    with (notes := _notes_on(storage)).lock:
        if notes.get(stored.key, [None])[0] != stored.index:
            notes.pop(stored.key, None)
            try:
                notes[stored.key] = (
                    stored.index,
                    Graph.load(storage, stored.index, vectors.dimensions),
                )
            except (CorruptDataError, MissingObjectError) as error:
                refs.check_kept(storage, log.last_entry(storage), snapshot.entry.version)
                raise type(error)(
                    f"The index of column {vectors.column!r} cannot be used: {error} Or call "
                    "create_index to build it again, or search with exact=True (--exact)."
                ) from error
        graph: Graph = notes[stored.key][1]
    return graph, graph.rows_in(snapshot, vectors.column)
