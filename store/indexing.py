"""What may stand between square brackets."""

import reprlib
from collections.abc import Sequence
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


def _not_rows(key: object) -> RowError:
    shown = reprlib.repr(key)
    return RowError(f"Rows are chosen by an integer, slice, list or mask, not by {shown}.")
