"""Step functions agree with the arrays that they stand for."""

import numpy as np
import pytest

from batchwell.store.format.steps import Steps, where

POINTS = np.arange(60)


def random_steps(rng, low, high):
    ids = rng.integers(40, size=rng.integers(30))
    values, dense = rng.integers(low, high, len(ids)), np.zeros(len(POINTS) + 20, np.int64)
    for id, value in zip(ids, values, strict=True):
        dense[id] = value
    return Steps.of_ids(ids, values, 0), dense


@pytest.mark.parametrize("seed", range(5))
def test_every_operation_equals_numpys(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        (a, dense_a), (b, dense_b) = random_steps(rng, -3, 4), random_steps(rng, 0, 3)
        x, y, moved = dense_a[POINTS], dense_b[POINTS], POINTS + dense_a[POINTS]
        assert np.array_equal(a.moved(POINTS), moved)
        assert np.array_equal(where(a > b, a + b, 7).at(POINTS), np.where(x > y, x + y, 7))
        assert np.array_equal(a.then(b).at(POINTS), np.where(moved < 0, 0, dense_b[moved]))
        assert np.array_equal(a.within(5, 20).at(POINTS[5:20]), x[5:20])
        chosen, members = (a != 0) & ~(b == 1), np.flatnonzero((x != 0) & (y != 1))
        assert (chosen.members().tolist(), bool(chosen)) == (members.tolist(), bool(len(members)))
        assert np.array_equal(chosen.ranks().moved(np.arange(chosen.count())), members)
        assert (np.diff(a.then(b).edges) > 0).all()
