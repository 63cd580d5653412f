"""The quality of the shuffle, and weighted sampling. Seeds are fixed, so no test is flaky."""

import math

import numpy as np
import pytest
from scipy import stats

import batchwell as bw
from batchwell.layers.order import Order

UNLIKELY = 1e-4


def epochs(table, rows, count, seed=0):
    order = Order(table[np.zeros(rows, int)].source, seed, True, None)
    return order.at(0, np.arange(rows * count))[0].reshape(count, rows)


def drawn(data, weights, **options):
    loader = bw.Loader(data, 20_000, columns=["_id"], weights=weights, last="wrap", **options)
    return next(iter(loader))["_id"]


@pytest.mark.parametrize("rows", [1, 2, 3, 15, 16, 17, 255, 256, 257, 4097, 100_003])
def test_every_epoch_is_a_permutation(table, rows):
    assert (np.sort(epochs(table, rows, 3)) == np.arange(rows)).all()


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 6])
def test_all_orders_of_a_few_rows_are_equally_likely(table, rows):
    _, counts = np.unique(epochs(table, rows, 50_000) @ rows ** np.arange(rows), return_counts=True)
    assert len(counts) == math.factorial(rows)
    assert stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.parametrize("rows", [13, 16, 17, 32, 64, 100])
def test_one_position_says_nothing_of_another(table, rows):
    orders = epochs(table, rows, 2_000_000 // rows)
    for apart in (1, 2, 4, 8):
        gaps = (orders[:, apart:] - orders[:, :-apart]) % rows
        pairs = np.bincount(orders[:, 0] * rows + orders[:, apart], minlength=rows * rows)
        assert stats.chisquare(np.bincount(gaps.ravel())[1:]).pvalue > UNLIKELY
        assert stats.chisquare(pairs[~np.eye(rows, dtype=bool).ravel()]).pvalue > UNLIKELY


def test_batches_of_sorted_classes_are_mixed_like_random_ones(table):
    labels = epochs(table, 128_000, 1).reshape(500, 256) // 1280
    counts = [np.bincount(batch, minlength=100) for batch in labels]
    assert UNLIKELY < stats.chi2_contingency(counts).pvalue < 1 - UNLIKELY


def test_nearby_seeds_and_epochs_share_nothing(table):
    orders = np.concatenate([epochs(table, 10_000, 4, seed) for seed in range(4)])
    assert abs(np.corrcoef(orders) - np.eye(16)).max() < 0.045  # 4.5 deviations.


@pytest.mark.parametrize("form", ["name", "column", "array", "list", "huge"])
def test_rows_are_drawn_in_proportion_to_their_weights(table, form):
    scores = table["score"][:].astype(float)
    forms = {"name": "score", "column": table["score"], "array": scores, "list": scores.tolist()}
    counts = np.bincount(drawn(table, forms.get(form, scores * 1e307)), minlength=200)
    assert not counts[scores == 0].any()
    expected = scores[scores > 0] / scores.sum() * counts.sum()
    assert stats.chisquare(counts[scores > 0], expected).pvalue > UNLIKELY


def test_a_label_column_balances_the_classes_of_the_view(table):
    rows = drawn(table[100:], "label")
    assert stats.chisquare(np.bincount(table["label"][rows])).pvalue > UNLIKELY
    assert (drawn(table[100:], table[100:]["label"], threads=3) == rows).all()
    assert (drawn(table[100:], "label", seed=1) != rows).mean() > 0.9


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], "each of the 3 rows"),
        ({0: 1, 1: 2, 2: 1}, "each of the 3 rows"),
        ([1, [2, 3], 1], "weights: "),
        ([1, -1, 1], "-1 for row 1"),
        ([1, 1, np.nan], "nan for row 2"),
        ([0, 0, 0], "all zero"),
        ("note", "Label column or one of numbers"),
        ("scor", "Did you mean 'score'"),
    ],
)
def test_bad_weights_are_named(table, weights, message):
    with pytest.raises(bw.Error, match=message):
        bw.Loader(table[:3], 1, weights=weights)
