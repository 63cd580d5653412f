"""Resizes against Pillow, crops and flips against numpy, and chains against their own steps."""

import itertools

import cv2
import numpy as np
import pytest
from images.jpegs import any_jpeg, by_pillow, jpeg, picture, turned
from PIL import Image
from scipy import stats
from transforms.loading import MIRROR, MODES, UPSIDE_DOWN, any_geometry, dataset, load, load_one

import batchwell as bw
from batchwell import transforms as T

LEVEL = 0.001
"""Of the statistical tests, whose seeds are fixed."""


def worst_difference(rng, interpolation, contents):
    """From Pillow, over sizes from 1 to 3,000 and back."""
    sizes = [(1, 1), (1, 3000), (3000, 2), (64, 64), (513, 511), *rng.integers(1, 300, (8, 2))]
    images = [picture(rng, *size, content) for size in sizes for content in contents]
    ds, worst = dataset(images), 0
    targets = [(1, 1), (2, 3000), (3000, 1), (32, 32), (64, 128), *rng.integers(1, 400, (8, 2))]
    for height, width in targets:
        results = load(ds, [T.Resize((height, width), interpolation)])
        for image, result in zip(images, results, strict=True):
            expected = Image.fromarray(image).resize(
                (width, height), Image.Resampling[interpolation.upper()]
            )
            worst = max(worst, abs(result.astype(int) - expected).max())
    return worst


@pytest.mark.parametrize(
    ("interpolation", "levels"), [("nearest", 0), ("bilinear", 2), ("bicubic", 32)]
)
def test_resize_is_close_to_pillow(rng, interpolation, levels):
    assert worst_difference(rng, interpolation, ["photo", "noise", "harsh"]) <= levels


def test_bicubic_is_close_to_pillow_unless_it_overshoots(rng):
    """Both clip between their two passes, which they make in opposite orders."""
    assert worst_difference(rng, "bicubic", ["muted"]) <= 2


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_a_flat_image_stays_flat(rng, interpolation):
    levels = [0, 1, 127, 254, 255]
    ds = dataset([np.full((500, 333, 3), level, np.uint8) for level in levels])
    for size in [(1, 1), (32, 21), (31, 20), (700, 400), *rng.integers(1, 200, (10, 2))]:
        results = load(ds, [T.Resize(size, interpolation)])
        assert [np.unique(result).tolist() for result in results] == [[n] for n in levels]


def test_without_antialiasing_resize_is_close_to_opencv(rng):
    image = picture(rng, 200, 300, "noise")
    for height, width in rng.integers(1, 400, (20, 2)):
        result = load_one(image, T.Resize((height, width), antialias=False))
        assert abs(result - cv2.resize(image.astype(np.float32), (width, height))).max() < 1.1


@pytest.mark.parametrize(
    ("before", "transform", "after"),
    [
        ((30, 50), T.Resize(20), (20, 33)),
        ((50, 30), T.Resize([20]), (33, 20)),
        ((30, 50), T.Resize(20, max_size=25), (15, 25)),
        ((1, 500), T.Resize(20, max_size=25), (1, 25)),
    ],
)
def test_one_number_sets_the_shorter_side(rng, before, transform, after):
    assert load_one(picture(rng, *before), transform).shape == (*after, 3)


def test_center_crop_rounds_and_pads_as_torchvision_does(rng):
    image = picture(rng, 9, 10, "noise")
    padded = np.pad(image, ((9, 9), (9, 9), (0, 0)))
    for size in itertools.product(range(4, 14), repeat=2):
        top, left = (
            9 + (round((side - crop) / 2) if crop <= side else -((crop - side) // 2))
            for side, crop in zip((9, 10), size, strict=True)
        )
        assert np.array_equal(
            load_one(image, T.CenterCrop(size)), padded[top:, left:][: size[0], : size[1]]
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 17), (20, 70)])
def test_padding_equals_numpy_with_flips_on_either_side(rng, mode, size):
    image = picture(rng, *size, "noise")
    ds, flips = (
        dataset([image]),
        {MIRROR: np.fliplr, UPSIDE_DOWN: np.flipud, T.RandomFlip(0): np.copy},
    )
    for (first, before), (last, after) in itertools.product(flips.items(), repeat=2):
        left, top, right, bottom = padding = rng.integers(12, size=4)
        widths = ((top, bottom), (left, right))
        fill = rng.integers(256, size=3)
        fills = [{"constant_values": value} if mode == "constant" else {} for value in fill]
        expected = np.dstack(
            [np.pad(before(image)[..., c], widths, mode, **fills[c]) for c in range(3)]
        )
        crop = T.RandomCrop(expected.shape[:2], padding, fill=fill, padding_mode=mode)
        assert np.array_equal(load(ds, [first, crop, last])[0], after(expected))


@pytest.mark.parametrize("mode", MODES)
def test_a_random_crop_is_a_window_of_the_padded_image(rng, mode):
    image = picture(rng, 4, 6, "noise")
    padded = np.pad(image, ((5, 5), (7, 7), (0, 0)), mode)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 4, 3)).reshape(-1, 36)
    results = load([image] * 3000, [T.RandomCrop((3, 4), (7, 5), padding_mode=mode)])
    assert {result.tobytes() for result in results} == {window.tobytes() for window in windows}


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({"padding": (1, 2, 3, 4)}, [(2, 4), (1, 3)]),
        ({"size": (12, 5)}, [(0, 3), (0, 0)]),
        ({"multiple": 8}, [(0, 7), (0, 0)]),
        ({"padding": 1, "size": (17, 2), "multiple": 4}, [(1, 10), (1, 3)]),
    ],
)
def test_pad_is_numpy_s(rng, options, widths, mode):
    image = picture(rng, 9, 16, "noise")
    expected = np.pad(image, [*widths, (0, 0)], mode)
    np.testing.assert_array_equal(load_one(image, T.Pad(**options, padding_mode=mode)), expected)


@pytest.mark.parametrize(
    ("size", "max_size", "expected"),
    [(20, 100, (20, 46)), (20, 40, (17, 40)), (None, 35, (15, 35)), (None, 100, (42, 100))],
)
def test_max_size_follows_torchvision_s_rule(rng, size, max_size, expected):
    assert load_one(picture(rng, 30, 70), T.Resize(size, max_size=max_size)).shape[:2] == expected


def test_a_gray_image_takes_a_coloured_fill():
    result = load_one(np.full((1, 1), 9, np.uint8), T.RandomCrop((1, 3), (1, 0), fill=(1, 2, 3)))
    assert result.tolist() == [[[1, 2, 3], [9, 9, 9], [1, 2, 3]]]


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_a_flip_before_a_resize_is_exact(rng, interpolation):
    image = picture(rng, 120, 180, "noise")
    ds, flipped = dataset([image]), dataset([image[::-1, ::-1]])
    for size in itertools.product([20, 60, 80, 360], [18, 30, 90, 135, 540]):
        resize = T.Resize(size, interpolation)
        assert np.array_equal(load(ds, [MIRROR, UPSIDE_DOWN, resize]), load(flipped, [resize]))


def unchanged(sample, rng):
    return sample


def test_a_chain_equals_its_steps_one_by_one(rng):
    files = [turned(any_jpeg(rng, *rng.integers(5, 160, 2)), turn) for turn in range(1, 9)]
    ds = dataset([*files, picture(rng, 1, 1), picture(rng, 30, 20, "noise")])
    decoded = dataset([*map(by_pillow, files), ds["image"][8], ds["image"][9]])
    for _ in range(150):
        steps = [any_geometry(rng) for _ in range(rng.integers(1, 5))] + [T.CenterCrop(70)][
            : rng.integers(2)
        ]
        # Draws depend on a transform's place in the list. A function ends a plan, and a flip not.
        chain, one_by_one = (
            [t for step in steps for t in (step, gap)] for gap in (T.RandomFlip(0), unchanged)
        )
        options = {"epochs": 2, "ragged": [] if steps[-1] == T.CenterCrop(70) else ["image"]}
        expected = load(decoded, one_by_one, **options)
        for how in [{}, {"preload": "50MB"}, {"channels_first": True}]:
            results = load(ds, chain, **options, **how)
            assert all(map(np.array_equal, results, expected)), (steps, how)


def test_preloading_fixed_steps_changes_nothing(rng):
    ds = dataset([jpeg(picture(rng, *rng.integers(40, 160, 2))) for _ in range(8)])
    for rest in [T.RandomCrop(30, 4), T.RandomResizedCrop(20), T.ColorJitter(1, 1, 1, 0.5)]:
        chain = [T.Resize(50), T.CenterCrop(44), rest, T.RandomFlip()]
        assert np.array_equal(load(ds, chain, epochs=3, preload="9MB"), load(ds, chain, epochs=3))


def coordinates(height, width, count):
    """Images in which each pixel holds its own row and column, counted from 1."""
    rows, columns = np.indices((height, width), np.uint8) + 1
    return dataset([np.dstack([rows, columns, rows])] * count)


def drawn_windows(height, width, count, **options):
    """The top, left, height and width of each window that RandomResizedCrop takes."""
    crop = T.RandomResizedCrop((height, width), interpolation="nearest", **options)
    results = np.array(load(coordinates(height, width, count), [crop]))
    first, last = results[:, 0, 0, :2].astype(int), results[:, -1, -1, :2]
    return np.hstack([first - 1, last + 1 - first])


def test_random_resized_crop_has_torchvision_s_distribution(rng):
    height, width, count = 48, 64, 4000
    area = height * width * rng.uniform(0.08, 1, 10 * count)
    ratio = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), 10 * count))
    h, w = np.sqrt([area / ratio, area * ratio]).round().astype(int)
    h, w = np.array([h, w])[:, (h <= height) & (w <= width)]
    expected = [rng.integers(height - h + 1), rng.integers(width - w + 1), h, w]
    found = list(drawn_windows(height, width, count).T)
    for values in (expected, found):
        values += [values[2] / values[3], values[0] - values[1]]
    for ours, theirs in zip(found, expected, strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > LEVEL


@pytest.mark.parametrize(("size", "window"), [((6, 61), [0, 26, 6, 8]), ((61, 6), [26, 0, 8, 6])])
def test_when_no_draw_fits_the_window_is_centred(size, window):
    assert drawn_windows(*size, 5, scale=(0.9, 1)).tolist() == [window] * 5


def test_random_crop_takes_every_place_equally_often():
    corners = np.array(load(coordinates(6, 8, 4000), [T.RandomCrop(3)]))[:, 0, 0, :2]
    _, counts = np.unique(corners, axis=0, return_counts=True)
    assert len(counts) == 4 * 6
    assert stats.chisquare(counts).pvalue > LEVEL


def test_pad_if_needed_puts_a_small_image_anywhere_in_the_crop():
    results = load(coordinates(1, 1, 3000), [T.RandomCrop((3, 4), pad_if_needed=True)])
    counts = np.sum(results, 0)[..., 0].ravel()
    assert counts.sum() == 3000
    assert stats.chisquare(counts).pvalue > LEVEL


def test_flips_have_their_probability_and_are_independent():
    flips = [T.RandomFlip(0.25, vertical=True), T.RandomFlip()]
    corners = np.array(load(coordinates(2, 2, 4000), flips))[:, 0, 0, :2]
    _, counts = np.unique(corners, axis=0, return_counts=True)
    assert stats.chisquare(counts, [1500, 1500, 500, 500]).pvalue > LEVEL


@pytest.mark.parametrize(
    ("transform", "advice"), [(T.RandomCrop(9), "pad_if_needed"), (T.Resize(9000), "max_size")]
)
def test_an_image_that_does_not_suit_is_refused_by_row(rng, transform, advice):
    with pytest.raises(bw.DataError, match=f"row 0.*{advice}"):
        load_one(picture(rng, 1, 50), transform)
