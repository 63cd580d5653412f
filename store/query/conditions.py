"""Terms that are true or false: comparisons and membership. A mistake is an `OptionError`."""

import ast
import operator
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from batchwell.store.cells import Blobs, Flags, Ints
from batchwell.store.columns import Boxes, Label, Text, Timestamp
from batchwell.store.columns.timestamp import moment
from batchwell.store.errors import OptionError, suggest
from batchwell.store.query import numbers, texts
from batchwell.store.query.logic import Condition, negated
from batchwell.store.query.terms import Bounds, Kind, Term, applied

_COMPARISONS: dict[type, numbers.Operator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def comparison(op: ast.cmpop, left: Term | list[Term], right: Term | list[Term]) -> Condition:
    """One link of a chain."""
    if isinstance(left, list):
        raise OptionError("A list goes on the right of `in`.")
    # As in pandas, == with a list means `in`.
    if isinstance(op, ast.NotIn) or (isinstance(op, ast.NotEq) and isinstance(right, list)):
        return negated(comparison(ast.In(), left, right))
    if isinstance(right, list):
        if not isinstance(op, ast.In | ast.Eq):
            raise OptionError("A list goes on the right of `in`.")
        return _among(left, right)
    if isinstance(op, ast.In):
        return _within(left, right)
    if (operation := _COMPARISONS.get(type(op))) is None:
        raise OptionError("Write == or != in place of `is`.")
    left, right = _comparable(left, right, ordered=not isinstance(op, ast.Eq | ast.NotEq))
    if left.kind == Kind.TEXT:
        return applied(Kind.CONDITION, partial(texts.compare, operation), left, right)
    if isinstance(left.column, Timestamp) and isinstance(right.column, Timestamp):
        units = _NANOSECONDS[left.column.unit], _NANOSECONDS[right.column.unit]
        return applied(Kind.CONDITION, partial(_compare_moments, operation, *units), left, right)
    term = applied(Kind.CONDITION, partial(numbers.compare, operation), left, right)
    return replace(term, bounds=_bounds(operation, left, right))


def _bounds(operation: numbers.Operator, left: Term, right: Term) -> Bounds | None:
    if left.constant is not None and right.name is not None:
        mirrored = {operator.lt: operator.gt, operator.le: operator.ge}
        mirrored |= {after: before for before, after in mirrored.items()}
        return _bounds(mirrored.get(operation, operation), right, left)
    if left.name is None or right.constant is None:
        return None

    def outcomes(low: Any, high: Any) -> tuple[Flags, Flags]:
        if operation in (operator.eq, operator.ne):
            same, different = _outcomes_among([right.constant], low, high)
            return (same, different) if operation is operator.eq else (different, same)
        at_low, at_high = (numbers.compare(operation, end, right.constant) for end in (low, high))
        return at_low | at_high, ~(at_low & at_high)

    return Bounds(left.name, outcomes)


def _outcomes_among(choices: Sequence[Any], low: Any, high: Any) -> tuple[Flags, Flags]:
    some = numbers.any_between(low, high, choices)
    return some, ~(some & (low == high))


def _among(term: Term, items: list[Term]) -> Term:
    choices = [_comparable(term, item, ordered=False)[1].constant for item in items]
    if term.kind == Kind.BOXES:
        raise OptionError("Boxes go on the right of `in`, as in 'car' in boxes.")
    if term.kind == Kind.TEXT:
        return applied(Kind.CONDITION, partial(texts.is_among, choices=choices), term)
    among = applied(Kind.CONDITION, partial(numbers.is_among, choices=choices), term)
    bounds = Bounds(term.name, partial(_outcomes_among, choices)) if term.name else None
    return replace(among, bounds=bounds)


def _within(part: Term, whole: Term) -> Term:
    if isinstance(boxes := whole.column, Boxes) and type(part.constant) in (str, int):
        number = _class_number(boxes.names, part.constant, must_exist=True)
        return applied(Kind.CONDITION, partial(_has_class, boxes, number), whole)
    if (part.kind, whole.kind) != (Kind.TEXT, Kind.TEXT):
        raise OptionError(
            "`in` takes a list on its right, as in [1]; or text on both sides; "
            "or a class and a column of boxes."
        )
    return applied(Kind.CONDITION, texts.contains, whole, part)


def _has_class(boxes: Boxes, number: int, cells: Blobs) -> Flags:
    rows, classes = boxes.classes_of(cells)
    found = np.zeros(len(cells), bool)
    found[rows[classes == number]] = True
    return found


def _comparable(a: Term, b: Term, *, ordered: bool) -> tuple[Term, Term]:
    """The two as terms of one kind, with class names as numbers and ISO text as moments."""
    if isinstance(b.column, Label | Timestamp) and not isinstance(a.column, Label | Timestamp):
        return _comparable(b, a, ordered=ordered)[::-1]
    if isinstance(a.column, Timestamp) and isinstance(b.constant, str):
        return a, Term.of(_count(b.constant, a.column.unit))
    if isinstance(a.column, Label):
        a, b = _as_classes(a, a.column.names, b, ordered=ordered)
    if Kind.BOXES in (a.kind, b.kind):
        raise OptionError("Boxes are not compared. Write len(boxes) > 0, or 'car' in boxes.")
    is_flag = any(t.kind == Kind.NUMBER and t.constant in (0, 1) for t in (a, b))
    if a.kind != b.kind and not (is_flag and Kind.CONDITION in (a.kind, b.kind)):
        raise OptionError(f"One side is {a.kind}, and the other is {b.kind}.")
    return a, b


def _as_classes(a: Term, names: Sequence[str], b: Term, *, ordered: bool) -> tuple[Term, Term]:
    theirs = b.column.names if isinstance(b.column, Label) else []
    by_name = b.kind == Kind.TEXT or bool(names and theirs and theirs != names)
    if by_name and names and ordered:
        raise OptionError("Class names have no order. Use ==, != or `in`.")
    if type(b.constant) in (str, int):
        return a, Term.of(_class_number(names, b.constant, must_exist=not ordered))
    if not by_name:
        return a, b
    if b.kind == Kind.TEXT:
        return named(a), b
    ours = {name: number for number, name in enumerate(names)}
    return a, applied(Kind.NUMBER, np.array([ours.get(name, -1) for name in theirs]).take, b)


def named(term: Term) -> Term:
    """A column of labels as their names. Any other term stays as it is."""
    if not isinstance(term.column, Label):
        return term
    if not term.column.names:
        raise OptionError(_NO_NAMES)
    return replace(applied(Kind.TEXT, Text().encode(term.column.names).take, term), slow=True)


_NO_NAMES = "These classes are numbers with no names. Compare them with a number."


def _class_number(names: Sequence[str], given: str | int, *, must_exist: bool) -> int:
    if isinstance(given, str):
        if given not in names:
            unknown = f"There is no class {given!r}. {suggest(given, names)}"
            raise OptionError(unknown if names else _NO_NAMES)
        return names.index(given)
    # Folders named 1 to 10 sort as text, so `label == 2` may not be the class that it seems.
    if (name := str(given)) in names and (actual := names.index(name)) != given:
        raise OptionError(
            f"The class named {name!r} has the number {actual}. Put a name in quotes, "
            "or add 0 to the column to compare its numbers."
        )
    if names and must_exist and given not in range(len(names)):
        raise OptionError(f"There is no class {given}: there are {len(names)}, from 0.")
    return given


def _count(text: str, unit: str) -> int | Fraction:
    """Exactly how many of `unit` the moment is after 1970, even past a column's range."""
    given = moment(text)
    nanoseconds = int(given.astype(np.int64)) * _NANOSECONDS[np.datetime_data(given.dtype)[0]]
    count = Fraction(nanoseconds, _NANOSECONDS[unit])
    return int(count) if count.denominator == 1 else count


def _compare_moments(test: numbers.Operator, unit_a: int, unit_b: int, a: Ints, b: Ints) -> Any:
    """In the coarser unit, since the finer may not reach as far."""
    if unit_a == unit_b:
        return test(a, b)
    coarser = max(unit_a, unit_b)
    a, rest_a = np.divmod(a, np.int64(coarser // unit_a))  # They may have come in a narrower dtype.
    b, rest_b = np.divmod(b, np.int64(coarser // unit_b))
    return np.where(a == b, test(rest_a, rest_b), test(a, b))
