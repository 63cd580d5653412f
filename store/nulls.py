"""Nulls among values: None in a list, and masked in an array."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from batchwell.store.cells import Flags, Ints
from batchwell.store.columns.base import Values


def around_nulls(nulls: Flags | None, rows: Ints, read: Callable[[Ints], Values]) -> Values:
    """What `read` gives for the rows that are not null, with nulls in the others' places."""
    if nulls is None:
        return read(rows)
    values = read(rows[~nulls])
    if not isinstance(values, np.ndarray):
        rest = iter(values)
        return [None if null else next(rest) for null in nulls.tolist()]
    spread = np.ma.array(np.zeros((len(rows), *values.shape[1:]), values.dtype), mask=True)
    spread[~nulls] = values
    return spread


def without_nulls(values: Values) -> tuple[Values, Flags | None]:
    """The values that are not null; and which are null, or None if none is."""
    if isinstance(values, range) or (type(values) is np.ndarray and values.dtype != object):
        return values, None
    if isinstance(values, np.ma.MaskedArray):
        nulls = _masked_rows(values)
        rest = values[~nulls]
        return rest if np.ma.is_masked(rest) else rest.data, nulls if nulls.any() else None
    flags = [value is None or value is np.ma.masked for value in values]
    if not any(flags):
        return values, None
    return [value for value, null in zip(values, flags, strict=True) if not null], np.array(flags)


def with_nulls_kept(series: Any) -> list[Any] | None:
    """A pandas, Polars or Arrow column as a list, if it has nulls, which numpy would make NaN."""
    if hasattr(series, "is_null"):
        nulls = np.asarray(series.is_null())
    elif hasattr(series, "isna") and hasattr(series, "to_list"):
        is_plain_float = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
        nulls = np.asarray(series.isna()) & (not is_plain_float)  # There, NaN is a number.
    else:
        return None
    if not nulls.any():
        return None
    items = series.to_pylist() if hasattr(series, "to_pylist") else series.to_list()
    return [None if null else item for item, null in zip(items, nulls.tolist(), strict=True)]


def each_of(values: Values) -> Iterable[Any]:
    """The values one by one, with None for a null."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    nulls = _masked_rows(values)
    return [None if null else value for value, null in zip(values.data, nulls, strict=True)]


def _masked_rows(values: Any) -> Any:
    return np.ma.getmaskarray(values).all(tuple(range(1, values.ndim)))


def first_of(values: Values) -> Any:
    return next(iter(each_of(values)))
