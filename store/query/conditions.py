"""Terms that are true or false: comparisons, membership and logic."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from batchwell.store.columns import Label
from batchwell.store.errors import OptionError, suggest
from batchwell.store.query import numbers
from batchwell.store.query.terms import Kind, Rows, Term

_COMPARISONS: dict[type, numbers.Operator] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def joined(parts: Sequence[Term], *, every: bool) -> Term:
    """`and` or `or`. As in Python, a part sees only the rows that those before it left open."""

    def compute(rows: Rows) -> Any:
        result = rows.where(parts[0]).copy()
        for part in parts[1:]:
            if not len(undecided := np.flatnonzero(result == every)):
                break
            result[undecided] = rows.take(undecided).where(part)
        return result

    return Term(Kind.CONDITION, compute) if parts[1:] else parts[0]


def negated(condition: Term) -> Term:
    return Term(Kind.CONDITION, lambda rows: ~rows.where(condition))


def comparison(op: ast.cmpop, left: Term | list[Term], right: Term | list[Term]) -> Term:
    """One link of a chain. Sides that cannot be compared are an `OptionError`."""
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
        if (left.kind, right.kind) != (Kind.TEXT, Kind.TEXT):
            raise OptionError("`in` takes a list on its right, as in [1], or text on both sides.")
        return _on_both(_on_text(operator.contains), right, left)
    if (operation := _COMPARISONS.get(type(op))) is None:
        raise OptionError("Write == or != in place of `is`.")
    left, right = _comparable(left, right, ordered=not isinstance(op, ast.Eq | ast.NotEq))
    if left.kind == Kind.TEXT:
        return _on_both(_on_text(operation), left, right)
    return _on_both(partial(numbers.compare, operation), left, right)


def _among(term: Term, items: list[Term]) -> Term:
    choices = [_comparable(term, item, ordered=False)[1].constant for item in items]
    if term.kind != Kind.TEXT:
        return Term(Kind.CONDITION, lambda rows: numbers.is_among(term.compute(rows), choices))
    is_chosen = _on_text(frozenset(choices).__contains__, arguments=1)
    return Term(Kind.CONDITION, lambda rows: is_chosen(term.compute(rows)))


def _comparable(a: Term, b: Term, *, ordered: bool) -> tuple[Term, Term]:
    """The two as terms of one kind, with class names and numbers matched up."""
    if b.label and not a.label:
        return _comparable(b, a, ordered=ordered)[::-1]
    if a.label and a.label.names:
        by_name = b.kind == Kind.TEXT or bool(b.label and b.label.names not in ([], a.label.names))
        if by_name and ordered:
            raise OptionError("Class names have no order. Use ==, != or `in`.")
        if by_name and b.constant is not None:
            return a, Term.of(_class_number(a.label, b.constant))
        if by_name:
            return _named(a), _named(b)
        if type(b.constant) is int:
            _check_number(a.label, b.constant, must_exist=not ordered)
    elif a.label and b.kind == Kind.TEXT:
        raise OptionError("These labels are numbers with no names. Compare them with a number.")
    is_flag = any(t.kind == Kind.NUMBER and t.constant in (0, 1) for t in (a, b))
    if a.kind != b.kind and not (is_flag and Kind.CONDITION in (a.kind, b.kind)):
        raise OptionError(f"One side is {a.kind}, and the other is {b.kind}.")
    return a, b


def _class_number(label: Label, name: str) -> int:
    if name not in label.names:
        raise OptionError(f"There is no class {name!r}. {suggest(name, label.names)}")
    return label.names.index(name)


def _check_number(label: Label, number: int, *, must_exist: bool) -> None:
    """Folders named 1 to 10 sort as text, so `label == 2` may not be the class that it seems."""
    if (name := str(number)) in label.names and (actual := label.names.index(name)) != number:
        raise OptionError(
            f"The class named {name!r} has the number {actual}. Put a name in quotes, "
            "or add 0 to the column to compare its numbers."
        )
    if must_exist and number not in range(len(label.names)):
        raise OptionError(f"There is no class {number}: there are {len(label.names)}, from 0.")


def _named(term: Term) -> Term:
    if term.label is None:
        return term
    names = np.array(term.label.names, object)
    return Term(Kind.TEXT, lambda rows: names[term.compute(rows)])


def _on_both(test: numbers.Operator, left: Term, right: Term) -> Term:
    return Term(Kind.CONDITION, lambda rows: test(left.compute(rows), right.compute(rows)))


def _on_text(test: Callable[..., Any], arguments: int = 2) -> Callable[..., Any]:
    """`test` for arrays of Python's strings. numpy's own strings drop trailing null characters."""
    each = np.frompyfunc(test, arguments, 1)
    return lambda *texts: np.asarray(each(*(np.asarray(text, object) for text in texts)), bool)
