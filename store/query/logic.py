"""`and`, `or` and `not`.

A `not` is moved down to the single tests, where it leaves a null null. So from there up, a null
can count as false, and plain flags give the answers of three-valued logic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from batchwell.store.cells import Flags
from batchwell.store.query.terms import Bounds, Kind, Rows, Term, applied

_FEW = 1 / 16
"""Of more than this share of some rows, it is faster to test all than to pick them out."""


@dataclass(frozen=True)
class Joined:
    """`and` if `every`, and otherwise `or`."""

    parts: Sequence["Condition"]
    every: bool

    @property
    def may_fail(self) -> bool:
        return any(part.may_fail for part in self.parts)

    @property
    def slow(self) -> bool:
        return any(part.slow for part in self.parts)


Condition: TypeAlias = Term | Joined


def negated(condition: Condition) -> Condition:
    if isinstance(condition, Joined):
        return Joined(list(map(negated, condition.parts)), not condition.every)
    term = applied(Kind.CONDITION, np.logical_not, condition)
    if (bounds := condition.bounds) is None:
        return term
    return replace(term, bounds=Bounds(bounds.column, lambda *zone: bounds.outcomes(*zone)[::-1]))


def where(condition: Condition, rows: Rows) -> Flags:
    """Which rows it is true of. As in Python, a part fails only on rows that are still open."""
    if isinstance(condition, Term):
        return condition.compute(rows).flags()
    first, *rest = condition.parts
    result = where(first, rows)
    for part in rest:
        undecided = result if condition.every else ~result
        if not (count := np.count_nonzero(undecided)):
            break
        if count == len(rows) or not (part.may_fail or part.slow or count < _FEW * len(rows)):
            result = (np.logical_and if condition.every else np.logical_or)(
                result, where(part, rows)
            )
        else:
            which = np.flatnonzero(undecided)
            result = result.copy()  # It may be the cells of a column of bools.
            result[which] = where(part, rows.take(which))
    return result
