"""Colour transforms against their definitions, and images of every mode as an RGB batch."""

import colorsys
import itertools
from collections import Counter

import cv2
import numpy as np
import pytest
from images.jpegs import by_pillow, jpeg, picture, saved
from PIL import Image, ImageEnhance
from scipy import stats
from transforms.loading import dataset, load, load_one

import batchwell as bw
from batchwell import transforms as T

RGB = picture(np.random.default_rng(0), 67, 75, "noise")
GRAY = RGB[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


def enhanced(pixels, change, amount):
    """Pillow's blend, rounded down as torchvision has it. Pillow itself rounds from 13.1 on."""
    enhancer = ENHANCERS[change](Image.fromarray(pixels))
    base = np.asarray(enhancer.degenerate, np.float32)
    blend = (base + np.float32(amount) * (pixels - base)).clip(0, 255).astype(np.uint8)
    assert abs(np.asarray(enhancer.enhance(amount), int) - blend).max() <= 1
    return blend


@pytest.mark.parametrize("change", ENHANCERS)
@pytest.mark.parametrize("amount", [0, 0.3, 1, 1.4, 5])
def test_jitter_equals_pillow(change, amount):
    mean_on_a_tie = np.array([[0, 5]], np.uint8)
    files = [saved(RGB, "png"), jpeg(RGB, "gray"), saved(mean_on_a_tie, "png")]
    results = load(files, [T.ColorJitter(**{change: (amount, amount)})], ragged=["image"])
    for file, result in zip(files, results, strict=True):
        assert np.array_equal(result, enhanced(by_pillow(file), change, amount))


@pytest.mark.parametrize("turn", [-0.5, -0.2, 0, 0.01, 1 / 3, 0.5])
def test_hue_turns_in_hsv(turn):
    corners = list(itertools.product([0, 1, 128, 255], repeat=3))
    pixels = np.vstack([corners, RGB[:10].reshape(-1, 3)]).astype(np.uint8)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.tolist()]
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv]
    assert abs(load_one(pixels[None], T.ColorJitter(hue=(turn, turn)))[0] - expected).max() < 0.501


def test_jitter_takes_its_changes_in_every_order_equally_often():
    image, amounts = RGB[:4, :4], {"brightness": 1.7, "contrast": 0.4, "saturation": 2.5}
    outcomes = set()
    for order in itertools.permutations(amounts):
        pixels = image
        for change in order:
            pixels = enhanced(pixels, change, amounts[change])
        outcomes.add(pixels.tobytes())
    jitter = T.ColorJitter(**{change: (amount, amount) for change, amount in amounts.items()})
    counts = Counter(result.tobytes() for result in load([image] * 1200, [jitter]))
    assert len(outcomes) == 6
    assert counts.keys() == outcomes
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_jitter_draws_its_amounts_uniformly():
    results = load([np.full((1, 1), 100, np.uint8)] * 4000, [T.ColorJitter(brightness=0.4)])
    levels, counts = np.unique(np.array(results)[..., 0], return_counts=True)
    assert levels.tolist() == list(range(60, 140))
    assert stats.chisquare(counts).pvalue > 0.001


def test_one_number_is_a_range_around_no_change():
    assert T.ColorJitter(0.5, 2, None, 0.1) == T.ColorJitter(
        (0.5, 1.5), (0, 3), (1, 1), (-0.1, 0.1)
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("channels_first", [False, True])
def test_grayscale_equals_pillow(channels, channels_first):
    results = load([RGB, GRAY], [T.Grayscale(channels)], channels_first=channels_first)
    for result, gray in zip(results, [Image.fromarray(RGB).convert("L"), GRAY], strict=True):
        assert np.array_equal(result, np.dstack([gray] * channels))


def test_colour_after_grayscale_is_not_dropped_in_silence():
    with pytest.raises(bw.OptionError, match="after Grayscale"):
        load_one(RGB, T.Grayscale(), T.RandomCrop(80, 9, fill=(255, 0, 0)))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("before", [[], [T.RandomFlip(0)]])
def test_normalize_has_the_bits_of_its_definition(channels_first, before):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    files = [jpeg(RGB), jpeg(RGB, "gray")]
    pixels = np.array([by_pillow(file) for file in files])
    results = np.array(
        load(files, [*before, T.Normalize(mean, std)], channels_first=channels_first)
    )
    assert results.dtype == np.float32
    assert np.array_equal(results, (pixels - np.float32(255 * mean)) * np.float32(1 / (255 * std)))
    assert np.allclose(results, (pixels / 255 - mean) / std, atol=1e-6)


def test_every_mode_of_image_gives_its_rgb(tmp_path):
    palette, cmyk = Image.fromarray(RGB).quantize(50), saved(Image.fromarray(RGB).convert("CMYK"))
    deep = RGB.astype(np.uint16) * 257
    cases = {
        "gray.png": (saved(GRAY, "png"), GRAY_AS_RGB),
        "gray.jpg": (saved(GRAY), by_pillow(saved(GRAY))),
        "one bit.png": (saved(GRAY > 99, "png"), (GRAY_AS_RGB > 99) * 255),
        "cmyk.jpg": (cmyk, by_pillow(cmyk)),
        "deep gray.png": (saved(deep[..., 0], "png"), GRAY_AS_RGB),
        "deep.png": (cv2.imencode(".png", deep[..., ::-1])[1].tobytes(), RGB),
        "deep.tiff": (cv2.imencode(".tiff", deep[..., ::-1])[1].tobytes(), RGB),
        "float.tiff": (saved(GRAY / np.float32(255), "tiff"), GRAY_AS_RGB),
        "palette.png": (saved(palette, "png", transparency=3), palette.convert("RGB")),
        "palette.gif": (saved(palette, "gif"), palette.convert("RGB")),
        "alpha.png": (saved(np.dstack([RGB, GRAY]), "png"), RGB),
        "gray alpha.png": (saved(RGB[..., :2], "png"), GRAY_AS_RGB),
        "a png.JPEG": (saved(RGB, "png"), RGB),
        "a jpeg.png": (saved(RGB), by_pillow(saved(RGB))),
    }
    for name, (file, _) in cases.items():
        (tmp_path / name).write_bytes(file)
    ds = dataset([tmp_path / name for name in cases])
    for transforms, rows in [([], np.s_[:]), ([T.CenterCrop((11, 75))], np.s_[28:39])]:
        for (name, (_, expected)), result in zip(cases.items(), load(ds, transforms), strict=True):
            assert np.array_equal(result, np.asarray(expected)[rows]), name
