"""Filters: expressions in Python's syntax that pick rows. They are parsed, and never run."""

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Text
from batchwell.store.query.compiler import compile_filter
from batchwell.store.query.terms import Rows
from batchwell.store.source import Source

STEP_ROWS, STEP_BYTES = 1 << 16, 16 << 20


def matching_rows(source: Source, expression: str) -> Ints:
    """The positions of the rows where `expression` holds, in order."""
    condition = compile_filter(expression, source.schema)
    found = [np.empty(0, np.int64)]
    texts = (name for name, column in source.schema.items() if isinstance(column, Text))
    step = min(STEP_BYTES // (sum(map(source.row_bytes, texts)) + 1) + 1, STEP_ROWS)
    for at in range(0, len(source), step):
        positions = np.arange(at, min(at + step, len(source)))
        found.append(positions[Rows(source, positions).where(condition)])
    return np.concatenate(found)
