"""Filters: expressions in Python's syntax that pick rows. They are parsed, and never run."""

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.query.compiler import compile_filter
from batchwell.store.query.terms import Rows
from batchwell.store.source import Source

ROWS_PER_STEP = 1 << 16


def matching_rows(source: Source, expression: str) -> Ints:
    """The positions of the rows where `expression` holds, in order."""
    condition = compile_filter(expression, source.schema)
    found = [np.empty(0, np.int64)]
    for at in range(0, len(source), ROWS_PER_STEP):
        positions = np.arange(at, min(at + ROWS_PER_STEP, len(source)))
        found.append(positions[Rows(source, positions).where(condition)])
    return np.concatenate(found)
