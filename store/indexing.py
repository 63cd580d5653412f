"""Choosing rows: by what may stand between square brackets, or all of them in runs."""

import reprlib
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints
from batchwell.store.errors import RowError

Many: TypeAlias = slice | Sequence[int] | Sequence[bool] | NDArray[Any]


def rows_of(key: object, length: int) -> tuple[Ints, bool]:
    """The positions that an index stands for, and whether it names a single row."""
    if isinstance(key, tuple):  # Whoever writes column[3, 1] does not mean rows 3 and 1.
        raise _not_rows(key)
    key = _plain_mask(key)
    try:
        if isinstance(key, slice):
            return np.arange(*key.indices(length)), False
        index = np.asarray(key)
    except (TypeError, ValueError):
        raise _not_rows(key) from None
    if isinstance(key, np.ma.MaskedArray) and key.mask.any():
        if index.dtype != bool:
            raise _not_rows(key)
        index = index & ~key.mask  # A comparison with a null chooses nothing.
    if index.dtype == bool and index.ndim == 1:
        if len(index) != length:
            raise RowError(f"The mask has {len(index)} entries, and there are {length} rows.")
        return index.nonzero()[0], False
    huge = isinstance(key, Integral) and index.dtype == object
    if index.ndim > 1 or not (index.dtype.kind in "iu" or huge or not index.size):
        raise _not_rows(key)
    flat = index.reshape(-1)
    if (outside := flat[(flat < -length) | (flat >= length)]).size:
        raise RowError(f"There is no row {outside[0]}: there are {length} rows.")
    rows = flat.astype(np.int64)
    rows[rows < 0] += length
    return rows, index.ndim == 0


def runs(length: int, size: int) -> Iterator[Ints]:
    """All the rows in order, `size` at a time."""
    return (np.arange(at, min(at + size, length)) for at in range(0, length, size))


def _plain_mask(key: Any) -> Any:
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


def _not_rows(key: object) -> RowError:
    shown = reprlib.repr(key)
    return RowError(f"Rows are chosen by an integer, slice, list or mask, not by {shown}.")
