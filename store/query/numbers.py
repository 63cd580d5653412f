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
_FEW_CHOICES = 16
DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


def calculate(operation: Operator, left: Any, right: Any) -> NDArray[Any]:
    """Integers give exact int64 or an error, whatever their dtypes. The rest gives float64."""
    a, b = np.asarray(left), np.asarray(right)
    if operation in DIVISIONS and not b.all():
        raise DataError("It divides by zero. Rule that out first, as in `b != 0 and a / b > 1`.")
    if "f" in (a.dtype.kind, b.dtype.kind) or operation is operator.truediv:
        return _in(np.float64, operation, a, b)
    if operation is operator.pow and (b < 0).any():
        raise DataError("It raises an integer to a negative power. Write one side as a float.")
    sizes = _largest(a), _largest(b)
    grows = operation if operation in (operator.mul, operator.pow) else operator.add
    if max(*sizes, float(_in(np.float64, grows, *sizes))) < _SURELY_FITS:
        return _in(np.int64, operation, a, b)
    # Floats are too coarse to tell near the limit. Far past it, Python might never finish.
    if _largest(_in(np.float64, operation, a, b)) < 2.0**65:
        exact = np.asarray(operation(a.astype(object), b.astype(object)), object)
        if -(2**63) <= exact.min(initial=0) <= exact.max(initial=0) < 2**63:
            return exact.astype(np.int64)
    raise DataError("The result does not fit a 64-bit integer. Write one side as a float.")


def absolute(values: Any) -> NDArray[Any]:
    if np.asarray(values).dtype.kind == "f":
        return np.asarray(np.abs(values))
    return calculate(operator.mul, values, np.sign(values))  # In int8, abs(-128) would be -128.


def compare(operation: Operator, left: Any, right: Any) -> Any:
    """Exact, except that a fraction is first rounded as its float column's values were."""
    a, b = _like(right, left), _like(left, right)
    kinds = {a.dtype.kind, b.dtype.kind}
    whole = b if a.dtype.kind == "f" else a
    if "f" in kinds and kinds & set("iu") and _largest(whole) >= _EXACT_IN_FLOAT:
        return _in(object, operation, a, b).astype(bool)
    return operation(a, b)


def is_among(values: Any, choices: Sequence[Any]) -> NDArray[np.bool_]:
    """Whether each value equals one of `choices`, as `compare` has it."""
    values = np.asarray(values)
    # "sort" makes one quick pass for each of a few choices.
    return np.isin(
        values, _held(values, choices), kind="sort" if len(choices) <= _FEW_CHOICES else None
    )


def any_between(low: NDArray[Any], high: NDArray[Any], choices: Sequence[Any]) -> NDArray[np.bool_]:
    """Whether one of `choices` lies from each `low` to its `high`."""
    held = np.sort(_held(low, choices))
    return held.searchsorted(low, "left") < held.searchsorted(high, "right")


def _held(column: NDArray[Any], choices: Sequence[Any]) -> NDArray[Any]:
    """Those of `choices` that a value of `column` could equal."""
    converted = (_converted(choice, column.dtype) for choice in choices)
    return np.array([choice for choice in converted if choice is not None], column.dtype)


def _like(column: Any, value: Any) -> NDArray[Any]:
    """A constant in its column's dtype where it can be, which spares converting the column."""
    if isinstance(column, np.ndarray) and not isinstance(value, np.ndarray):
        value = value if (converted := _converted(value, column.dtype)) is None else converted
    return np.asarray(value)


def _converted(value: Any, dtype: np.dtype[Any]) -> Any:
    """`value` in `dtype`, or None if that would change it."""
    try:
        with np.errstate(all="ignore"):
            converted = dtype.type(value)
    except (OverflowError, ValueError):
        return None
    # So that `score == 0.1` finds the float32 that was written as 0.1.
    rounded = type(value) is float and dtype.kind == "f" and 0 < abs(converted) < np.inf
    return converted if rounded or converted.item() == value else None


def _in(dtype: type, operation: Operator, a: Any, b: Any) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.asarray(operation(np.asarray(a, dtype), np.asarray(b, dtype)))


def _largest(values: NDArray[Any]) -> float:
    return max(-float(values.min(initial=0)), float(values.max(initial=0)))
