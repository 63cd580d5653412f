"""Policies, affine maps, blur, erasing and choices, beside Pillow, numpy and scipy."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage
from transforms.loading import dataset, load, load_one

import batchwell as bw
from batchwell import transforms as T

NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
RED = (255, 0, 0)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(20, 230, shape, np.uint8)


def shifted(image, by, axis):
    return ndimage.shift(image, np.eye(3)[axis] * by, order=0)


def test_rand_augment_gives_each_of_pillow_s_operations():
    pixels = noise(33, 40, 3)
    image, factors = Image.fromarray(pixels), (0.55, 1.45)
    enhancers = [ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast]
    recoloured = [
        *(kind(image).enhance(f) for kind in [*enhancers, ImageEnhance.Sharpness] for f in factors),
        ImageOps.posterize(image, 6),
        ImageOps.solarize(image, 128),
        ImageOps.autocontrast(image),
        ImageOps.equalize(image),
        image,
    ]
    shears = [(1, s, 0, 0, 1, 0) for s in (0.15, -0.15)] + [
        (1, 0, 0, s, 1, 0) for s in (0.15, -0.15)
    ]
    moved = [
        *(image.transform(image.size, Image.Transform.AFFINE, matrix) for matrix in shears),
        *(image.rotate(angle) for angle in (15, -15)),
        *(shifted(pixels, by, axis) for by, axis in [(7, 0), (-7, 0), (9, 1), (-9, 1)]),
    ]
    expected = np.array([*map(np.asarray, recoloured + moved)], int)
    found = np.unique(load([pixels] * 400, [T.RandAugment(1, 15)]), axis=0)
    wrong = (abs(found[:, None] - expected) > 1).mean((2, 3, 4))
    assert sorted(wrong.argmin(1)) == list(range(23))
    assert wrong.min(1).max() < 0.005


def test_trivial_augment_shifts_by_up_to_32_pixels_either_way():
    pixels = noise(3, 70, 3)
    shifts = {shifted(pixels, by, 1).tobytes(): by for by in range(-40, 41)}
    found = load(dataset([pixels])[[0] * 8000], [T.TrivialAugmentWide()])
    seen = {shifts.get(image.tobytes(), 0) for image in found}
    assert seen == {sign * (32 * number // 30) for number in range(31) for sign in (1, -1)}


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_a_quarter_turn_is_clockwise_for_image_mask_and_boxes(interpolation):
    image, mask = noise(20, 20, 3), noise(20, 20).astype(np.uint16) * 200
    kinds = {"image": bw.Image(), "mask": bw.Mask("uint16"), "boxes": bw.Boxes()}
    with (ds := bw.create("memory://", kinds)).write() as w:
        w.append({"image": image, "mask": mask, "boxes": {"boxes": [[1, 2, 5, 9]], "labels": [0]}})
    (batch,) = bw.Loader(ds, 1, transforms=[T.RandomAffine((90, 90), interpolation=interpolation)])
    np.testing.assert_array_equal(batch["image"][0], np.rot90(image, -1))
    np.testing.assert_array_equal(batch["mask"][0], np.rot90(mask, -1))
    np.testing.assert_allclose(batch["boxes"][0]["boxes"], [[11, 1, 18, 5]], atol=1e-5)


def test_affine_fills_each_its_own_way_and_revives_no_box_that_was_cropped_out():
    kinds = {"image": bw.Image(), "mask": bw.Mask(), "boxes": bw.Boxes()}
    boxes = {"boxes": [[0, 15, 5, 25], [18, 18, 22, 22]], "labels": [0, 1]}
    with (ds := bw.create("memory://", kinds)).write() as w:
        w.append({"image": noise(40, 40), "mask": np.ones((40, 40), np.uint8), "boxes": boxes})
    steps = [T.CenterCrop(20), T.RandomAffine((45, 45), scale=(0.5, 0.5), fill=RED)]
    (batch,) = bw.Loader(ds, 1, transforms=steps, mask_fill=255)
    np.testing.assert_array_equal((batch["image"] == RED).all(-1), batch["mask"] == 255)
    assert np.unique(batch["mask"]).tolist() == [1, 255]
    assert batch["boxes"][0]["labels"].tolist() == [1]


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (9, 70), (40, 64)])
def test_blur_is_a_gaussian_with_mirrored_edges(size):
    image = noise(*size, 3)
    exact = ndimage.gaussian_filter(image / 1, 1.5, mode="mirror", radius=(2, 5), axes=(0, 1))
    assert abs(load_one(image, T.GaussianBlur((11, 5), 1.5)) - exact).max() < 0.51


@pytest.mark.parametrize("channels_first", [False, True])
def test_erasing_sets_the_same_box_before_and_after_normalize(channels_first):
    images, options = [noise(40, 60, 3), noise(40, 60)] * 20, {"channels_first": channels_first}
    levels = np.array(load(images, [T.RandomFlip(0), T.RandomErasing(0.7, value=RED)]))
    boxes, plain = (levels == RED).all(-1, keepdims=True), load(images, [NORMALIZE])
    shares = boxes.mean((1, 2, 3))
    assert 20 < (shares > 0).sum() < 36
    assert 0.015 < shares[shares > 0].min() < shares.max() < 0.35
    erasing = T.RandomErasing(0.7, value=(0.1, -2, 3))
    for last in ([], [lambda sample, rng: sample]):
        for form in ({}, {"ragged": ["image"]}, {"padded": ["image"]}):
            found = load(images, [NORMALIZE, erasing, *last], **options, **form)
            np.testing.assert_array_equal(found, np.where(boxes, np.float32(erasing.value), plain))


def test_random_erasing_is_standard_normal_noise():
    erasing = T.RandomErasing(1, (0.5, 0.5), (1, 1), "random")
    found = np.array(load([np.zeros((64, 64, 3), np.uint8)] * 20, [T.Normalize(0, 1), erasing]))
    values = found[found != 0].reshape(20, 45, 45, 3)
    assert abs(values.mean()) < 0.01
    assert abs(values.std() - 1) < 0.01
    for axis in range(4):
        assert abs((values * np.roll(values, 1, axis)).mean()) < 0.01


def test_choices_apply_their_transforms_as_often_as_they_say():
    ds, dim = dataset([noise(8, 8, 3)])[[0] * 1000], T.ColorJitter((0.5, 0.5))
    gray, dimmed, both = (
        load(ds[:1], steps)[0] for steps in ([T.Grayscale(3)], [dim], [dim, T.Grayscale(3)])
    )
    for choice, shares in [
        (T.RandomApply([dim, T.Grayscale(3)], 0.3), (0, 0, 0.3)),
        (T.RandomChoice([T.Grayscale(3), T.RandomApply([dim])], [1, 4]), (0.2, 0.4, 0)),
    ]:
        found = np.array(load(ds, [choice]))
        counted = [(found == one).all((1, 2, 3)).mean() for one in (gray, dimmed, both)]
        np.testing.assert_allclose(counted, shares, atol=0.04)


EVERYTHING = [
    T.RandAugment(4, 20, interpolation="bilinear", fill=RED),
    T.TrivialAugmentWide(),
    T.RandomApply([T.GaussianBlur(9), T.RandomErasing(value=RED)]),
    T.RandomAffine(30, (0.2, 0.2), (0.5, 2), 10, "bilinear"),
    T.RandomFlip(),
    NORMALIZE,
    T.RandomErasing(value="random"),
]


def test_a_gray_image_gives_what_its_three_channels_would_at_any_size():
    grays = [noise(h, w) for h in (1, 2, 3, 65) for w in (1, 2, 3, 64, 130)] * 3
    found, expected = (
        load(images, EVERYTHING, ragged=["image"])
        for images in (grays, [np.dstack([gray] * 3) for gray in grays])
    )
    np.testing.assert_equal(found, expected)


def test_threads_batch_size_and_preloading_change_no_bit():
    ds = dataset([noise(30 + row, 50, 3, seed=row) for row in range(24)])
    steps = [T.Resize((32, 32)), *EVERYTHING]
    epochs = []
    for size, options in [(24, {"threads": 1}), (5, {"threads": 3, "preload": "1MB"})]:
        loader = bw.Loader(ds, size, shuffle=True, transforms=steps, **options)
        epochs.append(np.concatenate([batch["image"] for batch in [*loader, *loader]]))
    np.testing.assert_array_equal(*epochs)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [T.RandomErasing(value="random")], "straight after Normalize"),
        (lambda: [T.RandomErasing(value=0.5)], "levels from 0 to 255"),
        (lambda: [T.Grayscale(), T.RandomErasing(value=RED)], "the images have one"),
        (lambda: [NORMALIZE, T.RandAugment()], "put it before Normalize"),
        (lambda: [T.RandomApply([T.Grayscale()])], "num_output_channels=3"),
        (lambda: [T.RandomApply([T.RandomFlip()])], "RandomApply's transforms are all"),
        (lambda: [T.RandomApply([T.Grayscale(3, on="image")])], "their own on="),
        (lambda: [T.RandomApply([T.Grayscale(3), T.RandAugment(fill=RED)])], "Keep them apart"),
    ],
)
def test_lists_that_have_no_right_result_are_refused(steps, message):
    with pytest.raises(bw.OptionError, match=message):
        load([noise(8, 8, 3)], steps())


@pytest.mark.parametrize(
    "make", [T.RandAugment, lambda **on: T.RandomApply([T.TrivialAugmentWide()], **on)]
)
def test_a_policy_does_not_leave_a_mask_behind_unasked(make):
    with (ds := bw.create("memory://", {"image": bw.Image(), "mask": bw.Mask()})).write() as w:
        w.append({"image": noise(8, 8, 3), "mask": noise(8, 8)})
    with pytest.raises(bw.OptionError, match="'mask' cannot follow"):
        bw.Loader(ds, 1, transforms=[make()])
    (batch,) = bw.Loader(ds, 1, transforms=[make(on="image")])
    np.testing.assert_array_equal(batch["mask"][0], noise(8, 8))
