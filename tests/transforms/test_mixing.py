"""MixUp and CutMix: each row is its own and its partner's, in the shares that its label says."""

import numpy as np
import pytest
from frameworks.adapters import assert_same
from transforms.loading import ChannelsFirst

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine.delivery import Delivery
from batchwell.store.native.scratch import aligned

ROWS = 11
NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
FINISH = [NORMALIZE, T.RandomErasing(value="random")]
EITHER = T.RandomChoice([T.MixUp(), T.CutMix()])


def dataset(labels=range(ROWS), kind=None):
    """By default each row is a class of its own."""
    kind = kind or bw.Label([f"class {row}" for row in range(ROWS)])
    images = np.random.default_rng(0).integers(0, 256, (ROWS, 50, 30, 3), np.uint8)
    with (ds := bw.create("memory://", {"image": bw.Image(), "label": kind})).write() as w:
        w.extend({"image": list(images), "label": list(labels)})
    return ds


def epochs(ds, size, steps, count=1, **options):
    loader = bw.Loader(ds, size, transforms=steps, **options)
    return [batch for _ in range(count) for batch in loader]


def test_mixup_blends_each_row_with_the_one_before_it_in_its_own_batch():
    plain, mixed = (epochs(dataset(), 4, steps, 2) for steps in (FINISH, [*FINISH, T.MixUp()]))
    shares = set()
    for before, batch in zip(plain, mixed, strict=True):
        shares.add(share := batch["label"][0, before["label"][0]])
        for name, given in [("image", before["image"]), ("label", np.eye(ROWS)[before["label"]])]:
            assert batch[name].dtype == np.float32
            expected = share * given + (1 - share) * np.roll(given, 1, 0)
            np.testing.assert_allclose(batch[name], expected, atol=2e-6)
    assert len(shares) == 6


@pytest.mark.parametrize("steps", [[], FINISH])
def test_cutmix_pastes_one_box_and_labels_follow_its_area(steps):
    plain, mixed = (epochs(dataset(), ROWS, s, 8) for s in (steps, [*steps, T.CutMix()]))
    for before, batch in zip(plain, mixed, strict=True):
        changed = (batch["image"] != before["image"]).any((0, 3))
        box = np.outer(changed.any(1), changed.any(0))
        expected = np.where(box[..., None], np.roll(before["image"], 1, 0), before["image"])
        np.testing.assert_array_equal(batch["image"], expected, strict=True)
        np.testing.assert_allclose(batch["label"][1, :2], [box.mean(), 1 - box.mean()], atol=1e-6)


def test_a_choice_is_made_once_for_each_batch():
    mix, kinds = T.RandomApply([T.RandomChoice([T.MixUp(), T.CutMix()], [3, 1])], 0.8), []
    for batch in epochs(dataset()[[0, 1] * 300], 2, [T.Normalize(0, 1), mix]):
        levels = batch["image"] * 255
        [is_blended] = set((abs(levels - levels.round()) > 1e-3).any((1, 2, 3)))
        kinds.append(0 if batch["label"].max() == 1 else 1 if is_blended else 2)
    np.testing.assert_allclose(np.bincount(kinds) / 300, [0.2, 0.6, 0.2], atol=0.07)


@pytest.mark.parametrize("size", [4, 5])
def test_padding_leaks_into_no_real_row(size):
    short, padded = (
        epochs(dataset(), size, [*FINISH, EITHER], 4, last=last) for last in ("keep", "pad")
    )
    assert_same([{n: b[n][b["_valid"]] for n in ("image", "label")} for b in padded], short)
    np.testing.assert_allclose(np.concatenate([b["label"] for b in padded]).sum(1), 1, atol=1e-6)


def test_a_label_out_of_range_is_named_or_skipped_and_then_is_nobody_s_partner():
    ds = dataset([0, 1, 99, *range(3, ROWS)], bw.Label())
    steps = [NORMALIZE, T.MixUp(num_classes=ROWS)]
    with pytest.raises(bw.DataError, match="row 2, column 'label': The label is 99"):
        epochs(ds, 4, steps)
    batch = epochs(ds, 4, steps, on_error="skip")[0]
    assert batch["_valid"].tolist() == [True, True, False, True]
    pairs = [row.nonzero()[0].tolist() for row in batch["label"][batch["_valid"]]]
    assert pairs == [[0, 3], [0, 1], [1, 3]]


def test_soft_labels_and_a_function_s_labels_are_mixed_too():
    def renamed(sample, rng):
        return {"image": sample["image"], "target": int(sample["label"])}

    expected = epochs(dataset(), 4, [T.RandomFlip(0), T.CutMix()])
    soft = dataset(np.eye(ROWS), bw.Array("float32", (ROWS,)))
    assert_same(epochs(soft, 4, [T.RandomFlip(0), T.CutMix()]), expected)
    found = epochs(dataset(), 4, [renamed, T.CutMix(labels="target", num_classes=ROWS)])
    assert_same([{"image": b["image"], "label": b["target"]} for b in found], expected)


def test_threads_queues_preloading_and_resuming_change_no_bit():
    ds, steps = dataset(), [T.RandomCrop(24), T.TrivialAugmentWide(), *FINISH, EITHER]
    expected = epochs(ds, 4, steps, 2, shuffle=True, threads=1)
    options = {"shuffle": True, "threads": 3, "queue_size": 1, "preload": "1MB"}
    assert_same(epochs(ds, 4, steps, 2, **options), expected)
    resumed = bw.Loader(ds, 4, shuffle=True, transforms=steps)
    resumed.load_state_dict(resumed.state_dict(steps=4))
    assert_same(list(resumed), expected[4:])


@pytest.mark.parametrize("steps", [FINISH, [NORMALIZE, EITHER]])
def test_a_gpu_is_left_no_normalize_that_something_follows(steps):
    class ToGpu(Delivery):
        gpu, allocate = 0, staticmethod(aligned)

        def receiver(self, scalings):
            assert not scalings
            return super().receiver(scalings)

    expected = epochs(dataset(), 4, steps)
    assert_same(list(bw.Loader(dataset(), 4, transforms=steps).deliver(ToGpu())), expected)
    planar = bw.Loader(dataset(), 4, transforms=steps).deliver(ChannelsFirst())
    assert_same([b | {"image": b["image"].transpose(0, 2, 3, 1)} for b in planar], expected)


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([T.MixUp()], {}, "put Normalize before it"),
        ([T.CutMix(), NORMALIZE], {}, "put it last"),
        ([T.CutMix()], {"columns": ["image"]}, "finds no 'label'"),
        ([T.CutMix(labels="image")], {}, "cannot mix 'image' as labels"),
        ([T.CutMix()], {"padded": ["image"]}, "needs 'image' stacked"),
        ([T.RandomApply([T.CutMix(), T.CutMix()])], {}, "mix a batch twice"),
        ([T.RandomChoice([T.CutMix(), T.CutMix(num_classes=3)])], {}, "the same labels"),
    ],
)
def test_what_cannot_be_mixed_is_refused(steps, options, message):
    with pytest.raises(bw.OptionError, match=message):
        epochs(dataset(), 4, steps, **options)


def test_labels_without_names_need_num_classes():
    with pytest.raises(bw.OptionError, match="needs num_classes"):
        bw.Loader(dataset(kind=bw.Label()), 4, transforms=[T.CutMix()])
