"""Finds rows by their ids, which may come as a list, an array or a tensor."""

import reprlib
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.errors import RowError
from batchwell.store.source import Source


def rows_with_ids(source: Source, ids: Any) -> Ints:
    """The row that has each of `ids`."""
    try:
        given = np.atleast_1d(ids.cpu() if hasattr(ids, "cpu") else ids)
    except (TypeError, ValueError):
        given = np.array([None])
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu") or np.ma.is_masked(given):
        raise RowError(f"ids is a list of whole numbers, not {reprlib.repr(ids)}.")
    rows = source.rows_of_ids(given.astype(np.int64))
    if len(missing := given[rows < 0]):
        more = f" Nor has any row {len(missing) - 1} more of the ids." if len(missing) > 1 else ""
        raise RowError(f"No row has the id {missing[0]}.{more}")
    return rows
