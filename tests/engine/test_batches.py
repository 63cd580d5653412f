"""What a batch holds, and that no option of the engine changes it."""

import io

import numpy as np
import pytest
from PIL import Image

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine import line, part
from batchwell.layers.engine.delivery import Delivery


class Planar(Delivery):
    channels_first = True


def noisy(sample, rng):
    return sample | {"image": sample["image"] ^ np.uint8(rng.integers(256)), "draw": rng.random()}


RECIPES = {
    "training": [T.RandomResizedCrop(24), T.RandomFlip()],
    "evaluation": [T.Resize(32), T.CenterCrop(28), T.Normalize(0.5, 0.25)],
    "fixed, then random": [
        T.Resize(36),
        T.RandomCrop(32, padding=3),
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ],
    "colour after fixed": [T.Resize((20, 30)), T.ColorJitter(0.5)],
    "gray": [T.Grayscale(), T.RandomResizedCrop(24), T.Normalize(0.5, 0.5)],
    "function between": [T.Resize(40), noisy, T.RandomCrop(24), T.Normalize(0.5, 0.5)],
    "function last": [T.RandomResizedCrop(16), T.Normalize(0.5, 0.5), lambda sample, rng: sample],
}


def two_epochs(data, recipe, delivery=Delivery(), **options):  # noqa: B008
    loader = bw.Loader(data, 16, shuffle=True, transforms=RECIPES[recipe], **options)
    return [*loader.deliver(delivery), *loader.deliver(delivery)]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    "options",
    [
        {"threads": 5},
        {"threads": 7, "queue_size": 1},
        {"threads": 3, "preload": True},
        {"threads": 3, "preload": "60KB"},
    ],
    ids=str,
)
def test_threads_queue_and_preload_change_no_bit(dataset, recipe, options):
    np.testing.assert_equal(
        two_epochs(dataset, recipe, **options), two_epochs(dataset, recipe, threads=1)
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_folder_in_place_gives_the_datasets_batches(dataset, photos, recipe):
    np.testing.assert_equal(two_epochs(bw.source(photos), recipe), two_epochs(dataset, recipe))


@pytest.mark.parametrize("recipe", RECIPES)
def test_channels_first_holds_the_same_pixels(dataset, recipe):
    for planar, plain in zip(
        two_epochs(dataset, recipe, Planar()), two_epochs(dataset, recipe), strict=True
    ):
        assert planar["image"].flags.c_contiguous
        np.testing.assert_array_equal(
            planar["image"].transpose(0, 2, 3, 1), plain["image"], strict=True
        )


@pytest.mark.parametrize("preload", [False, True])
def test_how_work_is_cut_changes_no_bit(dataset, monkeypatch, preload):
    expected = two_epochs(dataset, "fixed, then random")
    monkeypatch.setattr(line, "PART_BYTES", 40_000)
    monkeypatch.setattr(part, "PART_PIXELS", 5000)
    np.testing.assert_equal(two_epochs(dataset, "fixed, then random", preload=preload), expected)


def test_epochs_and_seeds_differ(dataset):
    first, other_seed = two_epochs(dataset, "training"), two_epochs(dataset, "training", seed=1)
    assert (
        len({tuple(batch["path"]) for batch in (first[0], first[4], other_seed[0], other_seed[4])})
        == 4
    )


def test_every_kind_of_column_stays_with_its_row(stored):
    rows = range(50)
    ds = stored(
        image=(bw.Image(), [np.full((4, 6, 3), row, np.uint8) for row in rows]),
        vector=(bw.Array("float16", 3), [[row] * 3 for row in rows]),
        points=(bw.Array("int32", (None, 2)), [[[row, 0]] * 2 for row in rows]),
        name=(bw.Text(), map(str, rows)),
        blob=(bw.Bytes(), [bytes(row) for row in rows]),
    )
    loader = bw.Loader(ds[::2], 8, shuffle=True, columns=[*ds.schema, "_id"], preload=True)
    for batch in [*loader, *loader]:
        ids = batch["_id"].tolist()
        assert batch["image"].shape == (len(ids), 4, 6, 3)
        assert batch["image"][:, 3, 5, 2].tolist() == batch["vector"][:, 2].tolist() == ids
        assert batch["vector"].dtype == np.float16
        assert isinstance(batch["points"], list)  # Though all have the same shape.
        assert [points[1, 0] for points in batch["points"]] == ids
        assert [int(name) for name in batch["name"]] == [len(blob) for blob in batch["blob"]] == ids


def test_ragged_images_come_whole_as_a_list(dataset):
    batch = next(iter(bw.Loader(dataset, 8, ragged=["image"])))
    for row, image in enumerate(batch["image"]):
        np.testing.assert_array_equal(image, dataset["image"].pil(row).convert("RGB"))


def test_image_columns_move_together_unless_told_apart(stored):
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 30, 3), np.uint8)
    ds = stored(
        left=(bw.Image(), images), right=(bw.Image(), images), half=(bw.Image(), images[:, :10])
    )
    crop = T.RandomResizedCrop(8)
    batch = next(iter(bw.Loader(ds, 6, columns=["left", "right"], transforms=[crop])))
    np.testing.assert_array_equal(batch["left"], batch["right"])
    with pytest.raises(bw.OptionError, match=r"'half' is \[10, 30\].*on="):
        next(iter(bw.Loader(ds, 6, transforms=[crop])))
    batch = next(iter(bw.Loader(ds, 6, transforms=[T.CenterCrop(4, on="half")])))
    np.testing.assert_array_equal(batch["left"], images)
    np.testing.assert_array_equal(batch["half"], images[:, 3:7, 13:17])


def test_a_function_can_make_new_images_for_later_transforms(dataset):
    def two_views(sample, rng):
        return {"a": sample["image"], "b": sample["image"], "name": sample["path"]}

    steps = [
        two_views,
        T.RandomResizedCrop(16, on="a"),
        T.RandomResizedCrop(16, on="b"),
        T.Normalize(0, 1),
    ]
    batch = next(bw.Loader(dataset, 4, transforms=steps).deliver(Planar()))
    assert list(batch) == ["a", "b", "name"]
    assert batch["a"].shape == batch["b"].shape == (4, 3, 16, 16)
    assert not np.array_equal(batch["a"], batch["b"])
    assert batch["name"] == dataset["path"][:4]


def test_changing_a_sample_or_a_batch_never_reaches_what_is_kept(stored):
    def scribble(sample, rng):
        sample["image"] += 1
        sample["vector"] += 1
        return sample

    ds = stored(
        image=(bw.Image(), np.zeros((4, 2, 2, 3), np.uint8)),
        vector=(bw.Array("uint8", 2), np.zeros((4, 2))),
    )
    loader = bw.Loader(ds, 4, transforms=[scribble], preload=True)
    for _ in range(8):
        for column in next(iter(loader)).values():
            assert (column == 1).all()
            column += 5


@pytest.mark.parametrize(
    ("last", "tail", "valid"),
    [
        ("keep", [96, 97, 98, 99], None),
        ("drop", [90, 91, 92, 93, 94, 95], None),
        ("wrap", [96, 97, 98, 99, 0, 1], None),
        ("pad", [96, 97, 98, 99, 0, 1], [True] * 4 + [False] * 2),
    ],
)
def test_the_last_batch(numbers, last, tail, valid):
    loader = bw.Loader(numbers, 6, last=last)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert (batches[-1]["x"] // 3).tolist() == tail
    np.testing.assert_equal(batches[-1].get("_valid"), valid)


def test_an_endless_pass_runs_on_into_the_next_epochs(numbers):
    epochs = bw.Loader(numbers, 100, shuffle=True)
    expected = np.concatenate([batch["x"] for _ in range(3) for batch in epochs])
    endless = iter(bw.Loader(numbers, 30, shuffle=True, last="endless"))
    assert np.concatenate([next(endless)["x"] for _ in range(10)]).tolist() == expected.tolist()


def test_a_loader_keeps_its_version(numbers):
    loader = bw.Loader(numbers, 1000)
    with numbers.write() as writer:
        writer.append({"x": -1})
    assert next(iter(loader))["x"].tolist() == list(range(0, 300, 3))


def test_a_peek_leaves_its_batch_in_the_queue_and_is_the_caller_s_to_change(numbers):
    seen = []

    def note(sample, rng):
        seen.append(int(sample["x"]))
        return sample

    loader = bw.Loader(numbers, 10, transforms=[note], queue_size=2)
    for _ in range(3):
        peeked = loader.peek()["x"]
        assert peeked.tolist() == list(range(0, 30, 3))
        peeked += 1
    assert next(iter(loader))["x"].tolist() == list(range(0, 30, 3))
    assert seen.count(0) == 1


def test_two_passes_of_one_loader_can_be_read_in_turn(numbers):
    loader, alone = (bw.Loader(numbers, 10, shuffle=True) for _ in range(2))
    first = iter(loader)
    start = [next(first), next(first)]
    pairs = list(zip(first, loader, strict=False))
    np.testing.assert_equal(start + [a for a, _ in pairs], list(alone))
    np.testing.assert_equal([b for _, b in pairs], list(alone)[:8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"batch_size": 61, "last": "drop"}, "leaves no batch"),
        ({"last": "kep"}, "Did you mean 'keep'"),
        ({"on_error": "ignore"}, "on_error cannot be"),
        ({"shuffle": "no"}, "shuffle is True or False"),
        ({"seed": -1}, "seed must be"),
        ({"threads": 0}, "threads must be"),
        ({"queue_size": 0}, "queue_size must be"),
        ({"preload": "lots"}, "preload is True"),
        ({"columns": ["imgae"]}, "Did you mean 'image'"),
        ({"columns": []}, "columns is empty"),
        ({"ragged": ["imgae"]}, "Did you mean 'image'"),
        ({"transforms": T.RandomFlip()}, "transforms is a list"),
        ({"transforms": [T.RandomFlip]}, "is a class"),
        ({"transforms": [lambda image: image]}, r"f\(sample, rng\)"),
        ({"transforms": [T.Normalize(0, 1), T.RandomFlip()]}, "before Normalize"),
        ({"transforms": [T.Grayscale(), T.Normalize([0, 0, 0], 1)]}, "three channels"),
        ({"transforms": [T.RandomFlip(on="label")]}, "not a loaded Image column"),
        ({"transforms": [T.RandomFlip()], "columns": ["label"]}, "needs an Image column"),
    ],
)
def test_a_wrong_option_is_refused_at_once(dataset, options, message):
    with pytest.raises(bw.Error, match=message):
        bw.Loader(dataset, **{"batch_size": 4, **options})


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_tiny_files_load_without_decoding_and_stay_as_they_came(stored, monkeypatch, mode):
    noise = np.random.default_rng(0).integers(0, 256, (28, 30, 3), np.uint8)
    image, file = Image.fromarray(noise).convert(mode), io.BytesIO()
    image.save(file, "png")
    ds = stored(image=(bw.Image(), [file.getvalue()] * 3))
    monkeypatch.delattr(Image, "open")
    np.testing.assert_array_equal(next(iter(bw.Loader(ds, 3)))["image"][2], image.convert("RGB"))
    assert ds["image"].raw(1) == file.getvalue()
