"""Filters: expressions in Python's syntax that pick rows. They are parsed, and never run."""

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.pool import keep_freed_pages
from batchwell.store.query.compiler import Filter, compile_filter
from batchwell.store.query.functions import Predicate, accepted_rows
from batchwell.store.query.logic import where
from batchwell.store.query.terms import Rows
from batchwell.store.query.zones import candidates
from batchwell.store.source import Source

STEP_ROWS, STEP_BYTES = 1 << 18, 16 << 20


def matching_rows(source: Source, test: str | Filter | Predicate) -> Ints:
    """The positions of the rows that `test` is true of, in order."""
    if callable(test):
        return accepted_rows(source, test)
    if not isinstance(test, Filter):
        test = compile_filter(test, source.schema)
    keep_freed_pages(STEP_BYTES)
    step = min(STEP_BYTES // (sum(map(source.row_bytes, test.cells)) + 1) + 1, STEP_ROWS)
    found = [np.empty(0, np.int64)]
    for chosen in candidates(source, test.condition, step):
        rows = Rows(source, chosen)
        found.append(rows.take(where(test.condition, rows).nonzero()[0]).positions)
    return np.concatenate(found)
