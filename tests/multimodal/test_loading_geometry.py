"""Images, masks and boxes move together."""

import numpy as np
import pytest
from PIL import Image
from transforms.loading import ChannelsFirst, any_geometry

import batchwell as bw
from batchwell import transforms as T

MIRROR = T.RandomFlip(1)


def dataset(**columns):
    ds = bw.create("memory://", {name: kind for name, (kind, _) in columns.items()})
    with ds.write() as w:
        w.extend({name: values for name, (_, values) in columns.items()})
    return ds


def scenes(dtype="uint8", count=10):
    """Box k of a row covers just the pixels of class k, and the image shows the mask."""
    rng, masks, rows = np.random.default_rng(0), [], []
    for row in range(count):
        mask, boxes = np.zeros(rng.integers(60, 120, 2), dtype), []
        for k in range(row % 4):
            (x1, x2), y1 = sorted(rng.choice(mask.shape[1], 2, replace=False)), 20 * k + row
            mask[y1 : y1 + 9, x1:x2] = k + 1 if dtype == "uint8" else 1000 * k + 1000
            boxes.append([x1, y1, x2, y1 + 9])
        masks.append(mask)
        rows.append({"boxes": boxes, "labels": range(1, len(boxes) + 1), "id": range(len(boxes))})
    return dataset(
        image=(bw.Image(), [np.dstack([mask.astype(np.uint8)] * 3) for mask in masks]),
        mask=(bw.Mask(dtype), masks),
        boxes=(bw.Boxes(fields={"id": "int16"}), rows),
    )


@pytest.fixture(scope="module")
def ds():
    return scenes()


def load(ds, transforms, epochs=1, **options):
    options.setdefault("ragged", [name for name in ("image", "mask") if name in ds.schema])
    loader = bw.Loader(ds, len(ds), transforms=transforms, **options)
    return [next(iter(list(loader))) for _ in range(epochs)][-1]


def constant_geometry(rng):
    while getattr(transform := any_geometry(rng), "padding_mode", "constant") != "constant":
        pass
    return transform


def unchanged(sample, rng):
    return sample


def test_boxes_are_moved_clipped_and_dropped_with_their_fields():
    row = {
        "boxes": [[10, 4, 30, 8], [0, 0, 10, 20], [-5, 12, 15, 99], [12, 6, 12, 9]],
        "labels": [5, 6, 7, 8],
        "score": [0.5, 0.25, 1, 0],
    }
    ds = dataset(
        image=(bw.Image(), [np.zeros((20, 40, 3), np.uint8)]),
        boxes=(bw.Boxes(fields={"score": "float32"}), [row]),
    )
    steps = [T.Resize((40, 20)), T.CenterCrop((30, 10)), T.Pad((1, 2, 3, 4)), MIRROR]
    (found,) = load(ds, steps)["boxes"]
    assert {key: array.tolist() for key, array in found.items()} == {
        "boxes": [[3, 5, 13, 13], [10.5, 21, 13, 32]],
        "labels": [5, 7],
        "score": [0.5, 1],
    }


def test_each_box_covers_its_pixels_of_the_mask_after_any_geometry(ds):
    rng, checked = np.random.default_rng(1), 0
    for _ in range(60):
        steps = [constant_geometry(rng) for _ in range(rng.integers(1, 4))]
        if sum(step.resizes for step in steps) > 1:  # The second would magnify rounding.
            continue
        batch = load(ds, steps)
        for image, mask, row in zip(*batch.values(), strict=True):
            assert image.shape[:2] == mask.shape
            assert (row["id"] + 1 == row["labels"]).all()
            assert (row["boxes"][:, 2:] > row["boxes"][:, :2]).all()
            ys, xs = np.indices(mask.shape) + 0.5
            assert set(np.unique(mask)) <= {0, *row["labels"]}
            for (x1, y1, x2, y2), label in zip(row["boxes"], row["labels"], strict=True):
                depth = np.minimum(np.minimum(xs - x1, x2 - xs), np.minimum(ys - y1, y2 - ys))
                assert (mask[depth > 1e-3] == label).all(), steps
                assert (mask[depth < -1e-3] != label).all(), steps
                checked += 1
    assert checked > 300


@pytest.mark.parametrize(("dtype", "fill"), [("uint8", 255), ("uint16", 40_000)])
@pytest.mark.parametrize("classes", [1, 250], ids=["runs", "noise"])
def test_a_mask_takes_nearest_pixels_and_its_own_fill(dtype, fill, classes):
    mask = np.random.default_rng(0).integers(0, classes, (101, 77)).astype(dtype)
    mask[20:60, 30:] = 3
    mask *= 1 if dtype == "uint8" else 257
    steps = [T.Resize((60, 131), "bicubic"), T.CenterCrop((20, 141)), MIRROR]
    (found,) = load(dataset(mask=(bw.Mask(dtype), [mask])), steps, mask_fill=fill)["mask"]
    resized = np.array(Image.fromarray(mask.astype(np.int32)).resize((131, 60), 0), dtype)
    expected = np.pad(resized[20:40], [(0, 0), (5, 5)], constant_values=fill)[:, ::-1]
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_fusing_preloading_and_functions_change_no_bit(dtype):
    rng, ds = np.random.default_rng(2), scenes(dtype)
    for _ in range(15):
        steps = [constant_geometry(rng) for _ in range(rng.integers(1, 5))]
        # Draws depend on a transform's place in the list. A function ends a plan, and Pad(0) too.
        fused, cut, called = (
            [t for step in steps for t in (step, gap)]
            for gap in (T.RandomFlip(0), T.Pad(0), unchanged)
        )
        expected = load(ds, called, 2, mask_fill=200)
        for chain in (fused, cut):
            for preload in (False, "9MB", "60KB"):
                found = load(ds, chain, 2, mask_fill=200, preload=preload, threads=3)
                np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("last", [[], [T.ColorJitter(1, 1), T.Grayscale(), T.Normalize(0.5, 0.5)]])
def test_colour_and_layout_leave_masks_and_boxes_alone(ds, last):
    crop = [T.RandomResizedCrop(16, interpolation="nearest")]
    plain = load(ds, crop, ragged=[])
    np.testing.assert_array_equal(plain["image"][..., 0], plain["mask"], strict=True)
    (batch,) = bw.Loader(ds, 10, transforms=crop + last).deliver(ChannelsFirst())
    np.testing.assert_equal([batch["mask"], batch["boxes"]], [plain["mask"], plain["boxes"]])


def test_on_narrows_geometry(ds):
    batch = load(ds, [T.RandomFlip(1, on=["mask", "boxes"])])
    np.testing.assert_equal(batch["image"], ds["image"][:])
    np.testing.assert_equal(batch["mask"], [mask[:, ::-1] for mask in ds["mask"]])
    np.testing.assert_equal(load(ds, [T.Resize(9, on="image")])["boxes"], ds["boxes"][:])


def test_a_function_may_add_boxes_and_fields_that_geometry_then_follows(ds):
    def add(sample, rng):
        boxes = {"boxes": [[0, 0, 1, 1], [20, 20, 200, 200]], "name": ["corner", "most"]}
        return sample | {"boxes": boxes, "mask": sample["mask"] > 0}

    batch = load(ds, [add, T.CenterCrop(10)])
    assert all(row["name"].tolist() == ["most"] for row in batch["boxes"])
    assert {row["boxes"].tobytes() for row in batch["boxes"]} == {
        np.float32([0, 0, 10, 10]).tobytes()
    }
    assert {mask.dtype.name for mask in batch["mask"]} == {"uint8"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": np.zeros((4, 4))}, "column 'mask'.*float64"),
        ({"boxes": {"boxes": [[0, 0, 1, 1]], "labels": [1, 2]}}, "1 boxes, and 'labels'"),
        ({"boxes": np.zeros((1, 4))}, "column 'boxes'.*a dict"),
    ],
)
def test_what_a_function_spoils_is_a_bad_row(ds, change, message):
    steps = [lambda s, rng: s | change if s["_id"] == 3 else s, T.CenterCrop(9)]
    options = {"columns": [*ds.schema, "_id"], "ragged": []}
    with pytest.raises(bw.DataError, match=f"row 3.*{message}"):
        load(ds, steps, **options)
    assert load(ds, steps, on_error="skip", **options)["_valid"].tolist().index(False) == 3


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (T.RandomFlip(on="boxes"), "needs an Image column"),
        (T.ColorJitter(1, on="mask"), "'mask', which is not a loaded Image column"),
        (T.Pad(2, padding_mode="reflect"), "mirror objects"),
    ],
)
def test_a_transform_that_cannot_be_right_is_refused_at_once(ds, transform, message):
    with pytest.raises(bw.OptionError, match=message):
        bw.Loader(ds, 1, transforms=[unchanged, transform])


@pytest.mark.parametrize(
    "column", [(bw.Points(), [np.ones((2, 3))]), (bw.Boxes(dimensions=3), [{"boxes": []}])]
)
def test_3d_data_and_other_sizes_need_on(column):
    image, mask = (bw.Image(), [np.ones((4, 4), np.uint8)]), (bw.Mask(), [np.ones((2, 2), int)])
    ds = dataset(image=image, mask=mask, world=column)
    with pytest.raises(bw.OptionError, match=r"3D column 'world'.*on="):
        load(ds, [MIRROR])
    with pytest.raises(bw.OptionError, match=r"'mask' is \[2, 2\].*on="):
        load(ds, [MIRROR], columns=["image", "mask"])
    np.testing.assert_equal(load(ds, [T.RandomFlip(on="image")])["world"], ds["world"][:])
