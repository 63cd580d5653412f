"""Arithmetic and comparisons on arrays and constants, with Python's answers and numpy's speed."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.store.errors import DataError

Operator: TypeAlias = Callable[[Any, Any], Any]

_EXACT_IN_FLOAT = 2**53
_SURELY_FITS = 2.0**62


def calculate(operation: Operator, left: Any, right: Any) -> NDArray[Any]:
    """Integers give exact int64 or an error, whatever their dtypes. The rest gives float64."""
    a, b = np.broadcast_arrays(left, right)
    if operation in (operator.truediv, operator.floordiv, operator.mod) and not b.all():
        raise DataError("It divides by zero. Rule that out first, as in `b != 0 and a / b > 1`.")
    with np.errstate(all="ignore"):
        rough = np.asarray(operation(a.astype(float), b.astype(float)))
        if "f" in (a.dtype.kind, b.dtype.kind) or operation is operator.truediv:
            return rough
        if operation is operator.pow and (b < 0).any():
            raise DataError("It raises an integer to a negative power. Write one side as a float.")
        if max(map(_largest, (a, b, rough))) < _SURELY_FITS:
            return np.asarray(operation(a.astype(np.int64), b.astype(np.int64)))
    # Floats are too coarse to tell near the limit. Far past it, Python might never finish.
    if _largest(rough) < 2.0**65:
        exact = np.asarray(operation(a.astype(object), b.astype(object)), object)
        if -(2**63) <= exact.min() <= exact.max() < 2**63:
            return exact.astype(np.int64)
    raise DataError("The result does not fit a 64-bit integer. Write one side as a float.")


def compare(operation: Operator, left: Any, right: Any) -> Any:
    """Exact, except that a fraction is first rounded as its float column's values were."""
    left, right = _rounded_like(right, left), _rounded_like(left, right)
    a, b = np.asarray(left), np.asarray(right)
    kinds = {a.dtype.kind, b.dtype.kind}
    whole = b if a.dtype.kind == "f" else a
    if "f" in kinds and kinds & set("iu") and _largest(whole) >= _EXACT_IN_FLOAT:
        return np.asarray(operation(a.astype(object), b.astype(object)), bool)
    return operation(a, b)


def is_among(values: Any, choices: Sequence[int | float]) -> NDArray[np.bool_]:
    """Whether each value equals one of `choices`, as `compare` has it."""
    values = np.asarray(values)
    values = values.astype(np.uint8) if values.dtype == bool else values
    if values.dtype.kind == "f":
        wanted = [_rounded_like(values, choice) for choice in choices]
        wanted = [np.float64(choice) for choice in wanted if float(choice) == choice]
        return np.isin(values.astype(float), wanted)
    limits = np.iinfo(values.dtype)
    wanted = [int(c) for c in choices if limits.min <= c <= limits.max and c == int(c)]
    return np.isin(values, np.array(wanted, values.dtype))


def _rounded_like(column: Any, value: Any) -> Any:
    """So that `score == 0.1` finds the float32 that was written as 0.1."""
    if type(value) is not float or not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return value
    with np.errstate(all="ignore"):
        rounded = float(column.dtype.type(value))
    return rounded if 0 < abs(rounded) < np.inf else value


def _largest(values: NDArray[Any]) -> float:
    return max(-float(values.min(initial=0)), float(values.max(initial=0)))
