"""The shuffle for remote data, which keeps neighbouring rows together so that reads are large."""

from typing import NamedTuple

import numpy as np

from batchwell.store.cells import Ints

RUN_BYTES, ROUND_BYTES = 1 << 20, 384 << 20
"""What a run takes, unless a rank's round of runs would then be too large."""
LANES_A_RANK = (96, 192, 384, 768, 1536)
"""They have many divisors, so that a run can resume on other numbers of ranks at full speed."""


class Lanes(NamedTuple):
    """Shuffled runs of rows lie end to end on a tape, and are dealt in rounds, one to each lane.

    Successive positions take a row from successive lanes. So a batch has each row from another run,
    and a rank has whole runs to itself if the number of ranks divides the number of lanes.
    """

    width: int
    """How many lanes there are."""
    run_rows: int

    @classmethod
    def chosen(cls, rows: int, row_bytes: int, batch_size: int, ranks: int) -> "Lanes | None":
        """None where runs would be single rows, which is a full shuffle."""
        ours = next((count for count in LANES_A_RANK if count >= batch_size), LANES_A_RANK[-1])
        count, run_bytes = ours * ranks, min(RUN_BYTES, ROUND_BYTES // ours)
        # With only a round or two, the same rows would meet in every epoch.
        run_rows = min(round(run_bytes / row_bytes), rows // (4 * count))
        return cls(count, run_rows) if run_rows > 1 else None

    def on_tape(self, positions: Ints, rows: int) -> Ints:
        """Where an epoch's positions lie on the tape."""
        shifted = (positions + self._shift) % rows
        steps, lanes = np.divmod(shifted % self._round_rows, self.width)
        first = shifted - shifted % self._round_rows
        # The last round is short, and its rows are shared out as evenly as they go.
        each, extra = np.divmod(np.minimum(rows - first, self._round_rows), self.width)
        return np.asarray(first + lanes * each + np.minimum(lanes, extra) + steps)

    def round_end(self, position: int, rows: int) -> int:
        """The first position of the epoch after `position` that reads other runs."""
        shifted = (position + self._shift) % rows
        left = min(self._round_rows - shifted % self._round_rows, rows - shifted)
        return min(position + left, rows)

    @property
    def _round_rows(self) -> int:
        return self.width * self.run_rows

    @property
    def _shift(self) -> int:
        """An epoch starts near the end of a round, so that its first batch waits for little."""
        return self.width * (self.run_rows * 3 // 4)
