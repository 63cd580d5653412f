"""Step functions of the integers. They hold sets and maps of ids at the cost of their runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from batchwell.store.cells import Ints, starts_of

END = 1 << 61
"""No id, row or cell reaches this."""
_MANY = 4096
"""From this many points that ascend, it is quicker to find the edges among them."""


@dataclass(frozen=True, eq=False)
class Steps(NDArrayOperatorsMixin):
    """`values[i]` holds from `edges[i - 1]` up to `edges[i]`. Operators work as on arrays.

    With values of bool it is a set, which must be finite to be listed.
    """

    edges: Ints
    values: NDArray[Any]

    @classmethod
    def constant(cls, value: int) -> "Steps":
        return cls(np.empty(0, np.int64), np.array([value]))

    @classmethod
    def of_ranges(cls, firsts: Any, ends: Any, values: Any = True, other: int = False) -> "Steps":
        """`values` on ranges that ascend and do not overlap, and `other` elsewhere."""
        if len(firsts) == 1 and firsts[0] < ends[0]:  # As in most roots, and much quicker.
            three = np.array([other] * 3)
            three[1:2] = values
            if three[1] != other:
                return cls(np.array([firsts[0], ends[0]], np.int64), three)
        edges = np.empty(2 * len(firsts), np.int64)
        edges[::2], edges[1::2] = firsts, ends
        spread = np.full(len(edges) + 1, other)
        spread[1::2] = values
        lasting = np.ones(len(spread), bool)
        lasting[1:-1] = edges[1:] != edges[:-1]
        return _tidied(edges[lasting[1:]], spread[lasting])

    @classmethod
    def of_ids(cls, ids: Ints, values: Any = True, other: int = False) -> "Steps":
        """`values` at `ids`, and `other` elsewhere. Where an id repeats, its last value counts."""
        unique, last = np.unique(ids[::-1], return_index=True)
        values = np.broadcast_to(values, len(ids))[::-1][last]
        return cls.of_ranges(unique, unique + 1, values, other)

    def at(self, points: Ints) -> NDArray[Any]:
        if len(points) > _MANY + 4 * len(self.edges) and (points[1:] >= points[:-1]).all():
            counts = np.diff(points.searchsorted(self.edges), prepend=0, append=len(points))
            return self.values.repeat(counts)
        return self.values[self.edges.searchsorted(points, "right")]

    def moved(self, points: Ints) -> Ints:
        """Each point plus its value. The result may be `points` itself."""
        if len(self.edges):
            return np.asarray(points + self.at(points))
        return points + self.values[0] if self.values[0] else points

    def then(self, inner: "Steps") -> "Steps":
        """The function `inner(x + self(x))`."""
        first = np.append(0, inner.edges.searchsorted(self.edges + self.values[1:], "right"))
        last = np.append(inner.edges.searchsorted(self.edges + self.values[:-1]), len(inner.edges))
        counts = last - first + 1
        pieces = spelt_out(first, counts)
        edges = np.append(0, inner.edges)[pieces] - self.values.repeat(counts)
        edges[counts.cumsum()[:-1]] = self.edges
        return _tidied(edges[1:], inner.values[pieces]).within(0, END)

    def within(self, first: int, end: int) -> "Steps":
        """The same from `first` up to `end`, and without steps outside."""
        low, high = self.edges.searchsorted(first, "right"), self.edges.searchsorted(end)
        return Steps(self.edges[low:high], self.values[low : max(low, high) + 1])

    def ranges(self, other: int = False) -> tuple[Ints, Ints, NDArray[Any]]:
        """The firsts, ends and values of the steps that are not `other`. See `of_ranges`."""
        steps = np.flatnonzero(self.values != other)
        bounds = np.concatenate([[0], self.edges, [END]])
        return bounds[steps], bounds[steps + 1], self.values[steps]

    def members(self) -> Ints:
        firsts, ends, _ = self.ranges()
        return spelt_out(firsts, ends - firsts)

    def ranks(self) -> "Steps":
        """What moves n to this set's member number n."""
        firsts, ends, _ = self.ranges()
        starts = starts_of(ends - firsts)[:-1]
        return Steps(starts[1:], firsts - starts) if len(firsts) else Steps.constant(0)

    def count(self) -> int:
        firsts, ends, _ = self.ranges()
        return int((ends - firsts).sum())

    def __bool__(self) -> bool:
        return bool(self.values.any())

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **_: Any) -> "Steps":
        return combined(ufunc, *operands)


def where(condition: Steps, chosen: Steps | int, other: Steps | int) -> Steps:
    return combined(np.where, condition, chosen, other)


def spelt_out(firsts: Ints, counts: Ints) -> Ints:
    """The integers of these ranges."""
    starts = starts_of(counts)
    return np.asarray(np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts))


def combined(function: Callable[..., Any], *operands: Steps | int) -> Steps:
    """`function` of the operands' values, which it takes as arrays."""
    varying = [one.edges for one in operands if isinstance(one, Steps) and len(one.edges)]
    if len(varying) == 1:  # As in most roots, and much quicker.
        plain = (one.values if isinstance(one, Steps) else one for one in operands)
        return _tidied(varying[0], function(*plain))
    edges = np.concatenate([[-END], *varying])
    edges.sort(kind="stable")  # It merges sorted runs in linear time.
    values = (one.at(edges) if isinstance(one, Steps) else one for one in operands)
    return _tidied(edges[1:], function(*values))


def _tidied(edges: Ints, values: NDArray[Any]) -> Steps:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return Steps(edges[changes[1:]], values[changes])
