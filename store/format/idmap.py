"""A stored number for every row id, which costs a commit only what it changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import expect
from batchwell.store.format.steps import END, Steps, where
from batchwell.store.storage import Storage

UNSET = -(1 << 63)
"""In a patch, the value of the ids that it leaves alone."""
TOP_RANGES = 16
RANGE_BYTES = 24
_SOUND = "ranges of ids that ascend, with values that their map can have"
_NO_PATCH = Steps.constant(UNSET)

Allows: TypeAlias = Callable[[Any, Any, Any], Any]
"""Whether a map may give the ids from a first up to an end a value. It takes ints or arrays."""


def _anything(first: Any, end: Any, value: Any) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class IdMap:
    """Patches over a default: the stored `levels`, oldest first, and a `top` that the root holds.

    Each level is over twice the size of the next, so there are few, and a large one is rewritten
    only once as much again has changed.
    """

    storage: Storage
    default: int
    levels: Sequence[Span] = ()
    top: Steps = field(default_factory=lambda: _NO_PATCH)
    allows: Allows = _anything
    """Checks the levels that it was stored with, once they are read."""

    @cached_property
    def steps(self) -> Steps:
        patch = self.top
        for level in reversed(self.levels):
            patch = _over(patch, self._read(level))
        return _over(patch, self.default)

    @property
    def key(self) -> object:
        """Equal for maps that are stored alike."""
        return *self.levels, self.top.edges.tobytes(), self.top.values.tobytes()

    def patched(self, patch: Steps) -> "IdMap":
        return replace(self, top=_over(patch, self.top))

    def with_values(self, ids: Steps, values: Steps | int) -> "IdMap":
        return self.patched(where(ids, values, UNSET))

    def following(self, other: Steps, ids: Steps) -> "IdMap":
        """This map with the values that `other` has for `ids`."""
        return self.with_values(ids & (self.steps != other), other)

    def folded(self) -> "IdMap":
        return self.holding(self.steps) if self.levels else self

    def pruned(self, ids: Steps) -> "IdMap":
        """With no history, and no range that holds none of `ids`. No range is cut."""
        edges, values = self.steps.edges, self.steps.values
        used = where(ids, Steps(edges, np.arange(len(values))), 0).values
        kept = np.full_like(values, self.default)
        kept[used] = values[used]
        return self.holding(Steps(edges, kept))

    def holding(self, steps: Steps) -> "IdMap":
        """A map of just these values, with no history."""
        return replace(self, levels=(), top=where(steps != self.default, steps, UNSET))

    def stored(self, packs: PackWriter) -> "IdMap":
        """This map with a large top moved into a level."""
        levels, top = list(self.levels), self.top
        if len(top.edges) <= TOP_RANGES or len((ranges := top.ranges(UNSET))[0]) <= TOP_RANGES:
            return self
        while levels and levels[-1].expanded_bytes <= 2 * RANGE_BYTES * len(ranges[0]):
            top = _over(top, self._read(levels.pop()))
            ranges = top.ranges(UNSET)
        firsts, ends, values = ranges
        block = np.stack([np.diff(firsts, prepend=0), ends - firsts, values])
        return IdMap(self.storage, self.default, [*levels, packs.add(block.tobytes())])

    def to_json(self) -> dict[str, Any]:
        return {"levels": self.levels, "top": np.array(self.top.ranges(UNSET)).T.tolist()}

    @classmethod
    def from_json(
        cls,
        storage: Storage,
        default: int,
        fields: Mapping[str, Any] | None,
        allows: Allows = _anything,
    ) -> "IdMap":
        if fields is None:
            return cls(storage, default)
        before = 0
        for first, end, value in fields["top"]:  # A top is too short for numpy to pay.
            expect(type(first) is type(end) is type(value) is int, _SOUND)
            expect(_in_order(before, first, end) and allows(first, end, value), _SOUND)
            before = end
        firsts, ends, values = np.array(fields["top"], np.int64).reshape(-1, 3).T
        levels = [Span.from_json(level) for level in fields["levels"]]
        return cls(storage, default, levels, Steps.of_ranges(firsts, ends, values, UNSET), allows)

    def _read(self, level: Span) -> Steps:
        with level.being_parsed(self.storage):
            gaps, counts, values = np.frombuffer(level.read(self.storage), np.int64).reshape(3, -1)
            firsts = gaps.cumsum()
            ends = firsts + counts
            in_order = _in_order(np.append(0, ends)[:-1], firsts, ends)
            expect(np.all(in_order & self.allows(firsts, ends, values)), _SOUND)
        return Steps.of_ranges(firsts, ends, values, UNSET)


def _in_order(before: Ints | int, first: Ints | int, end: Ints | int) -> Any:
    return (before <= first) & (first <= end) & (end <= END)


def _over(patch: Steps, below: Steps | int) -> Steps:
    return where(patch != UNSET, patch, below)
