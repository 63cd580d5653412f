"""Which row stands at each position of each epoch: a pure function, with no state to save."""

import copy
from typing import Any

import numpy as np

from batchwell.layers.draws import Floats, Keys, derive, uniform
from batchwell.layers.lanes import Lanes
from batchwell.store.cells import Ints
from batchwell.store.column import Column
from batchwell.store.columns import Label
from batchwell.store.columns.base import as_numpy
from batchwell.store.errors import DataError, OptionError
from batchwell.store.native.jit import helper, quick
from batchwell.store.source import Source, digest

_ORDER, _SAMPLE = range(2)


class Order:
    """In file order, shuffled, or drawn with replacement in proportion to `weights`."""

    def __init__(self, source: Source, seed: int, shuffle: bool, weights: Any) -> None:
        self.rows, self.seed, self._shuffle = len(source), seed, shuffle
        self.lanes: Lanes | None = None
        self._cumulative = np.empty(0) if weights is None else _cumulative(source, weights)
        self.kind = "shuffled" if shuffle else "sequential"
        if weights is not None:
            self.kind = f"weighted ({digest(self._cumulative)})"

    def at(self, epoch: int, positions: Ints) -> tuple[Ints, Keys]:
        """The rows at `positions`, and the keys of their random draws.

        A position past the end lies in the epochs that follow.
        """
        shuffles_rows = self._shuffle and not self.lanes
        rows, keys, order_keys = self._drawn(self.rows, shuffles_rows, epoch, positions)
        if self.lanes:
            count, tape = self.rows // self.lanes.run_rows, self.lanes.on_tape(rows, self.rows)
            runs, within = np.divmod(tape, self.lanes.run_rows)
            laps = positions // self.rows
            drawn = self._drawn(count, True, epoch, laps * count + runs % count)[0]
            rows = np.where(runs < count, drawn * self.lanes.run_rows + within, tape)
            # Each epoch cuts its runs at other rows.
            rows = (rows + (order_keys % np.uint64(self.rows)).astype(np.int64)) % self.rows
        return rows, keys

    def in_lanes(self, lanes: Lanes | None) -> "Order":
        """This order with those lanes, or none. Only a plain shuffle can have them."""
        changed = copy.copy(self)
        changed.lanes = lanes
        return changed

    def round_end(self, position: int) -> int:
        """The first position after `position` that shares no reads with those before it."""
        within = position % self.rows
        end = self.lanes.round_end(within, self.rows) if self.lanes else self.rows
        return position - within + end

    def _drawn(
        self, count: int, shuffle: bool, epoch: int, positions: Ints
    ) -> tuple[Ints, Keys, Keys]:
        rows, keys = np.empty(len(positions), np.int64), np.empty(len(positions), np.uint64)
        order_keys = np.empty_like(keys)
        _fill(count, self.seed, shuffle, self._cumulative, epoch, positions, rows, keys, order_keys)
        return rows, keys, order_keys


def _cumulative(source: Source, weights: Any) -> Floats:
    """The running total of `weights`: numbers, a column of them, or a label column to balance."""
    if isinstance(weights, str):
        weights = Column(source, weights)
    if isinstance(weights, Column):
        kind = weights._type
        if kind is not None and kind.varies:
            raise OptionError(f"weights needs a Label column or one of numbers, not {kind}.")
        if isinstance(kind, Label):
            _, classes, counts = np.unique(weights[:], return_inverse=True, return_counts=True)
            weights = 1 / counts[classes]
    try:
        values = as_numpy(weights)
    except DataError as error:
        raise OptionError(f"weights: {error}") from None
    if values.shape != (len(source),) or values.dtype.kind not in "biuf":
        raise OptionError(
            f"weights needs one number for each of the {len(source)} rows, "
            f"not {values.dtype} of shape {values.shape}."
        )
    if (bad := np.flatnonzero(~np.isfinite(values) | (values < 0))).size:
        raise OptionError(f"weights has {values[bad[0]]} for {source.describe(int(bad[0]))}.")
    if not values.any():
        raise OptionError("weights are all zero.")
    running: Floats = (values / np.float64(values.max())).cumsum()
    running /= running[-1]
    return running


@quick
def _fill(
    count: int, seed: int, shuffle: bool, cumulative: Floats,
    epoch: int, positions: Ints, rows: Ints, keys: Keys, order_keys: Keys,
) -> None:  # fmt: skip
    root, current = derive(np.uint64(seed), 0), -1
    order_key = sample_key = root
    for i in range(len(positions)):
        laps, rows[i] = divmod(positions[i], count) if positions[i] >= count else (0, positions[i])
        if laps != current:
            epoch_key, current = derive(root, epoch + laps), laps
            order_key, sample_key = derive(epoch_key, _ORDER), derive(epoch_key, _SAMPLE)
        order_keys[i], keys[i] = order_key, derive(sample_key, rows[i])
    if len(cumulative):
        for i in range(len(rows)):
            rows[i] = np.searchsorted(cumulative, uniform(order_keys[i], rows[i]), "right")
    elif shuffle:
        _permute(order_keys, rows, count)
        # Following a permutation of a wider range until it comes back permutes the narrower one.
        for i in range(len(rows)):
            while rows[i] >= count:
                _permute(order_keys[i : i + 1], rows[i : i + 1], count)


@helper
def _permute(keys: Keys, values: Ints, count: int) -> None:
    """A Feistel network: each round adds a hash of one part of the bits to the other part."""
    bits = 4
    while 1 << bits < count:
        bits += 1
    low_bits, high_bits = bits // 2, bits - bits // 2
    # Small parts often collide, and then mix nothing: 8 rounds of 5 bits favour some pairs by 10%.
    rounds = max(8, 128 // bits)
    for turn in range(rounds):
        for i in range(len(values)):  # Inside, so that it vectorises.
            low, high = values[i] & (1 << low_bits) - 1, values[i] >> low_bits
            hashed: Any = np.int64(derive(keys[i], low * rounds + turn))
            values[i] = low << high_bits | high + hashed & (1 << high_bits) - 1
        low_bits, high_bits = high_bits, low_bits
