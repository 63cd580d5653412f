"""How an epoch's positions are cut into steps, and dealt among ranks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.errors import OptionError


class Cursor(NamedTuple):
    """A place in the run. It is the same on every rank: `position` counts the rows of them all."""

    epoch: int
    position: int


@dataclass(frozen=True)
class Schedule:
    """A step is a run of positions, of which position p goes to rank `p % ranks`."""

    rows: int
    batch_size: int
    rank: int
    ranks: int
    last: str

    @property
    def step_rows(self) -> int:
        return self.batch_size * self.ranks

    def steps_from(self, position: int) -> int:
        """How many batches each rank has left in the epoch."""
        left = max((2**62 if self.last == "endless" else self.rows) - position, 0)
        return left // self.step_rows if self.last == "drop" else -(-left // self.step_rows)

    def step_end(self, position: int) -> int:
        """Where the step that starts at `position` ends."""
        end = position + self.step_rows
        if self.last != "keep":
            return end
        # Rather than leave a rank's last batch empty, each gives a row of this one to the next.
        return end - self.ranks if 0 < self.rows - end < self.ranks else min(end, self.rows)

    def tail(self, position: int) -> list[int]:
        """The rows in the last two steps from `position`. No other step can be short."""
        steps = self.steps_from(position)
        edges = [position + max(steps - 2, 0) * self.step_rows]
        for _ in range(min(steps, 2)):
            edges.append(self.step_end(edges[-1]))
        return [end - start for start, end in pairwise(edges)]

    def positions(self, start: int, end: int) -> Ints:
        """This rank's share of the positions from `start` to `end`."""
        return np.arange(start + (self.rank - start) % self.ranks, end, self.ranks)

    def following(self, cursor: Cursor) -> Cursor:
        """The start of the step after the one at `cursor`, which may be in the next epoch."""
        end = self.step_end(cursor.position)
        return Cursor(cursor.epoch, end) if self.steps_from(end) else Cursor(cursor.epoch + 1, 0)

    def after(self, cursor: Cursor, steps: int) -> Cursor:
        """Where the run stands `steps` batches on from `cursor`, across epochs."""
        left = self.steps_from(cursor.position)
        if steps >= left:
            epochs, steps = divmod(steps - left, self.steps_from(0))
            cursor = Cursor(cursor.epoch + 1 + epochs, 0)
        if not steps:
            return cursor
        return Cursor(cursor.epoch, self.step_end(cursor.position + (steps - 1) * self.step_rows))

    def check(self, position: int) -> None:
        """Refuses an epoch, or the rest of one, that cannot give every rank the same batches."""
        left, steps = self.rows - position, self.steps_from(position)
        if position == 0 and not steps:
            raise OptionError(
                f'last="drop" leaves no batch: there are {self.rows} rows, and a step takes '
                f"{self.step_rows}."
            )
        if self.last == "keep" and 0 < left < steps * self.ranks:
            raise OptionError(
                f"{left} rows in batches of {self.batch_size} would leave one of the {self.ranks} "
                'ranks an empty batch. Use last="pad", "wrap" or "drop".'
            )
