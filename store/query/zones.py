"""Which rows a condition can be true of, going by the bounds of their columns alone."""

from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Flags, Ints, starts_of
from batchwell.store.format.parsing import parsing
from batchwell.store.format.steps import spelt_out
from batchwell.store.query.logic import Condition, Joined
from batchwell.store.source import Source, Zones


class _Stretches(NamedTuple):
    """Stretch i starts at row `starts[i]`. Unless it is `open`, no row of it matches or fails."""

    starts: Ints
    open: Flags

    def at(self, rows: Ints) -> Flags:
        return self.open[self.starts.searchsorted(rows, "right") - 1]


_ALL = _Stretches(np.zeros(1, np.int64), np.ones(1, bool))


def candidates(source: Source, condition: Condition, step: int) -> Iterator[Ints | range]:
    """The rows that must be read to judge `condition`, in order, `step` of them at a time."""
    if not len(source):
        return
    stretches = _possible(condition, cache(lambda name: _zones(source, name)))
    changes = np.flatnonzero(np.diff(stretches.open, prepend=False, append=False))
    firsts, ends = np.append(stretches.starts, len(source))[changes].reshape(-1, 2).T
    before = starts_of(ends - firsts)  # How many candidates lie before each run of them.
    for at in range(0, before[-1], step):
        stop = min(at + step, before[-1])
        runs = slice(before.searchsorted(at, "right") - 1, before.searchsorted(stop))
        lows = firsts[runs] + np.maximum(at - before[runs], 0)
        highs = np.minimum(firsts[runs] + stop - before[runs], ends[runs])
        yield range(lows[0], highs[0]) if len(lows) == 1 else spelt_out(lows, highs - lows)


def _zones(source: Source, name: str) -> Zones | None:
    """In the column's own dtype, so that a bound compares just as a cell does."""
    with parsing(f"A bound of column {name!r}"):  # No chunk has been checked against its type yet.
        zones = source.zones(name)
    if zones is None:
        return None
    dtype = source.schema[name].record.base
    low, high = (np.where(zones.known, side, 0).astype(dtype) for side in (zones.low, zones.high))
    return zones._replace(low=low, high=high)


def _possible(condition: Condition, zones_of: Callable[[str], Zones | None]) -> _Stretches:
    if not isinstance(condition, Joined):
        if condition.bounds is None or (zones := zones_of(condition.bounds.column)) is None:
            return _ALL
        may_be_true, _ = condition.bounds.outcomes(zones.low, zones.high)
        return _Stretches(zones.starts, may_be_true | ~zones.known)
    parts = []
    for part in condition.parts:
        parts.append(_possible(part, zones_of))
        if condition.every and part.may_fail:  # Skipping by a later part would hide its error.
            break
    starts = np.unique(np.concatenate([part.starts for part in parts]))
    join = np.logical_and if condition.every else np.logical_or
    return _Stretches(starts, reduce(join, (part.at(starts) for part in parts)))
