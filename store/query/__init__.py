"""Filters: expressions in Python's syntax that pick rows. They are parsed, and never run."""

import numpy as np

from batchwell.store.cells import Ints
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
    step = min(STEP_BYTES // (sum(map(source.row_bytes, test.cells)) + 1) + 1, STEP_ROWS)
    found = [np.empty(0, np.int64)]
    for positions in candidates(source, test.condition, step):
        # Indexing with the flags themselves is several times slower.
        found.append(positions.take(where(test.condition, Rows(source, positions)).nonzero()[0]))
    return np.concatenate(found)
