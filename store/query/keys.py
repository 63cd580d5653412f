"""Choosing rows with other libraries' objects: a data frame's column, or a tensor of ids."""

import reprlib
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.errors import RowError
from batchwell.store.source import Source


def plain_key(key: Any) -> Any:
    """A pandas or Polars series of bools as an array, false where null. Other keys stay."""
    if isinstance(key, np.ndarray) or "bool" not in str(getattr(key, "dtype", "")).lower():
        return key
    if hasattr(key, "fill_null"):  # Polars
        return key.fill_null(False).to_numpy()
    if not hasattr(key, "iloc"):  # Not pandas
        return key
    if key.index.dtype.kind in "iu" and not key.index.is_monotonic_increasing:
        raise RowError(
            "The series has been reordered, and a mask goes by position. "
            "Call sort_index() on it, or to_numpy() if its order is that of the rows."
        )
    return key.fillna(False).to_numpy(bool)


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
