import numpy as np
import pytest
from query.tables import Lists, ids, stored

import batchwell as bw


def labelled(labels):
    return bw.View(Lists(label=(bw.Label(grow=False), labels)))


@pytest.mark.parametrize("seed", range(60))
def test_every_class_and_the_whole_get_their_shares_to_within_a_row(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 5, rng.integers(2, 7))
    sizes = np.append(rng.integers(1, rng.choice([3, 12, 40]), rng.integers(1, 40)), 30)
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    sides = labelled(labels).split(weights / weights.sum(), seed=seed, stratify="label")
    assert sorted(id for side in sides for id in ids(side)) == list(range(len(labels)))
    for side, weight in zip(sides, weights, strict=True):
        counts = np.append(np.bincount(side["label"][:], minlength=len(sizes)), len(side))
        off = counts * weights.sum() - np.append(sizes, len(labels)) * weight
        assert abs(off).max() < weights.sum()


def test_totals_are_the_nearest_whole_rows_even_with_one_row_a_class():
    for labels in ([0] * 101, range(101)):
        assert list(map(len, labelled(labels).split([0.9, 0.1], stratify="label"))) == [91, 10]


def test_a_stratified_side_hangs_on_the_seed_and_not_on_order_or_repeats():
    view = labelled(np.arange(90) % 31)
    order = np.random.default_rng(0).permutation(180) % 90

    def val(view, seed):
        return set(ids(view.split([0.8, 0.2], seed=seed, stratify="label")[1]))

    assert val(view, 0) == val(view[order], 0) != val(view, 1)


def test_every_row_is_as_likely_to_be_held_out():
    view = labelled([0, 1, 2, 3, 4, 4, 5, 5])
    held = [ids(view.split([0.75, 0.25], seed=seed, stratify="label")[1]) for seed in range(400)]
    assert all(70 < count < 130 for count in np.bincount(np.ravel(held)))


@pytest.mark.parametrize(("kind", "value"), [(bw.Text(), ""), (bw.Array("int8"), 0)])
def test_nulls_are_a_class(kind, value):
    view = bw.View(Lists(c=(kind, [None, value] * 10)))
    for seed in range(5):
        val = list(view.split([0.8, 0.2], seed=seed, stratify="c")[1]["c"])
        assert (val.count(None), len(val)) == (2, 4)


def test_a_side_counts_its_splits_through_other_views():
    train, _ = labelled([0, 1] * 20).split([0.5, 0.5], stratify="label")
    kept = bw.concat([train.filter("label >= 0").select(["label"]).by_id(train["_id"][:])])
    assert [side.splits for side in kept.split([0.5, 0.5])] == [2, 2]


def test_what_cannot_be_stratified_is_named():
    ds = stored(v=(bw.Embedding(2), np.ones((3, 2))), label=(bw.Label(), [0, 0, 1]))
    with pytest.raises(bw.OptionError, match="'v' is Embedding"):
        ds.split([0.5, 0.5], stratify="v")
    with pytest.raises(bw.ColumnError, match="Did you mean 'label'"):
        ds.split([0.5, 0.5], stratify="lable")
    with pytest.raises(bw.OptionError, match="column's name"):
        ds.split([0.5, 0.5], stratify=ds["label"][:])
    for view in (ds, ds[:0]):
        with pytest.raises(bw.OptionError, match="got none"):
            view.split([0.99, 0.01], stratify="label")
