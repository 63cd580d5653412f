"""`View.search`: from a caller's queries to views of their nearest rows."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns.array import exactly
from batchwell.store.errors import DataError, OptionError, one_of, whole
from batchwell.store.search.metrics import METRICS, Floats, Metric
from batchwell.store.search.nearest import NO_ROW, Nearest, sort_heaps
from batchwell.store.search.plans import plan_of
from batchwell.store.selection import Selection
from batchwell.store.source import Source
from batchwell.store.view import View


class Hits(View):
    """Rows that a search found, nearest first. Views of it keep their `distances`."""

    def __init__(self, source: Source, rows: Ints, distances: Floats, splits: int) -> None:
        super().__init__(Selection(source, rows), splits=splits)
        self.distances = distances

    def select(self, columns: Sequence[str]) -> "Hits":
        source = super().select(columns).source
        return Hits(source, np.arange(len(self)), self.distances, self.splits)

    def _of(self, rows: Ints) -> "Hits":
        return Hits(self.source, rows, self.distances[rows], self.splits)


def search(
    view: View,
    column: str,
    query: Any,
    k: int,
    metric: Metric | None,
    max_distance: float | None,
    effort: int | None,
    exact: bool,
) -> Hits | list[Hits]:
    source, splits = view.source, view.splits  # Another thread's write may move a dataset.
    if not isinstance(column, str):
        raise OptionError(f"search takes a column's name, and then the query, not {column!r:.50}.")
    plan = plan_of(source, column)
    if (metric := plan.default_metric() if metric is None else metric) not in METRICS:
        one_of("metric", metric, METRICS)
    k = min(k if type(k) is int and k > 0 else whole("k", k), len(source) or 1)
    effort = None if effort is None else whole("effort", effort, 1, 2**31)
    queries, single = _queries(query, column, plan.shape)
    name = "The query" if single else "Query {}"
    nearest = Nearest.empty(metric, queries, k, _limit(max_distance), name.format)
    for part in plan.parts if len(queries) else ():
        part.search(nearest, effort, exact=exact)
    sort_heaps(nearest.distances, nearest.found)
    hits = []
    for at in range(len(queries)):
        rows, distances = nearest.found[at], nearest.distances[at]
        if rows[-1] == NO_ROW:
            rows, distances = rows[rows != NO_ROW], distances[rows != NO_ROW]
        hits.append(Hits(source, rows, distances, splits))
    return hits[0] if single else hits


def _queries(query: Any, column: str, shape: tuple[int, ...]) -> tuple[Floats, bool]:
    """A row of float64 for each query, and whether just one was given."""
    try:
        is_plain = type(query) is np.ndarray and query.dtype.kind == "f"
        queries = query.astype(np.float64, "C") if is_plain else exactly(query, np.float64)
    except DataError as error:
        raise error.within("The query") from error.__cause__
    if shape not in (queries.shape, queries.shape[1:]):
        raise DataError(
            f"The query has shape {queries.shape}, and column {column!r} has shape {shape}. "
            "Give one such vector, or a list of them."
        )
    return np.ascontiguousarray(queries.reshape(-1, math.prod(shape))), queries.shape == shape


def _limit(max_distance: object) -> float:
    if max_distance is None:
        return math.inf
    if (
        isinstance(max_distance, bool)
        or not isinstance(max_distance, Real)
        or math.isnan(max_distance)
    ):
        raise OptionError(f"max_distance must be a number, not {max_distance!r}.")
    return float(max_distance)
