"""Our decode of a PNG equals Pillow's, or is left to it."""

import zlib

import cv2
import numpy as np
import pytest
from images.jpegs import any_window, by_pillow, cells_of, cut, decode, picture, saved
from images.pngs import COLOUR_TYPES, any_lines, chunk, png_of
from PIL import ExifTags, Image, PngImagePlugin

import batchwell as bw
from batchwell.store.images import png


def check(rng, file, *, plain):
    assert bool(png.parse(memoryview(file))) == plain
    expected = by_pillow(file)
    windows = [any_window(rng, *expected.shape[:2]) for _ in range(4)]
    for cells in cells_of(file), bw.Image().encode_for_loading([file]):
        results, _ = decode(cells.take(np.zeros(4, int)), windows)
        for result, window in zip(results, windows, strict=True):
            assert np.array_equal(result, cut(expected, window))


@pytest.mark.parametrize("channels", COLOUR_TYPES)
def test_every_filter_after_every_other(channels):
    rng = np.random.default_rng(channels)
    for _ in range(40):
        lines = any_lines(rng, *rng.integers(1, 130, 2), channels)
        check(rng, png_of(lines, channels, rng.integers(1, 4)), plain=True)


def with_text(key, value):
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt(key, value)
    return {"pnginfo": notes}


def test_whatever_could_change_the_pixels_is_left_to_pillow():
    rng, exif = np.random.default_rng(0), Image.Exif()
    pixels, exif[ExifTags.Base.Orientation] = picture(rng, 70, 90), 6
    check(rng, saved(pixels, "png", **with_text("Comment", "Fine"), dpi=(72, 72)), plain=True)
    xmp = with_text("XML:com.adobe.xmp", 'tiff:Orientation="3"')
    for options in xmp, {"exif": exif}, {"transparency": (0, 0, 0)}:
        check(rng, saved(pixels, "png", **options), plain=False)
    check(rng, saved(Image.fromarray(pixels).quantize(), "png"), plain=False)
    assert not png.parse(memoryview(cv2.imencode(".png", pixels.astype(np.uint16))[1]))


@pytest.mark.parametrize("side", [20, 90])
def test_damaged_lines_are_refused(side):
    lines = any_lines(np.random.default_rng(0), side, side, 3)
    whole, short = png_of(lines, 3), png_of(lines[:-1], 3)
    lines[-1, 0] = 5
    for file in png_of(lines, 3), whole[:-40], whole[:33] + short[33:]:
        with pytest.raises(bw.DataError, match="cannot be decoded"):
            cells_of(file)


def test_damage_that_a_checksum_covers_up_gives_pillows_pixels_or_an_error():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        file = png_of(any_lines(rng, *rng.integers(1, 90, 2), 3), 3)
        body = bytearray(file[41:-16])
        body[rng.integers(len(body))] ^= 1 << rng.integers(8)
        file = file[:33] + chunk(b"IDAT", bytes(body)) + file[-12:]
        try:
            cells_of(file)
        except bw.DataError:
            refused += 1
        else:
            check(rng, file, plain=True)
    assert refused


def test_a_profile_that_pillow_would_refuse_on_reading_is_refused_on_writing():
    file = png_of(any_lines(np.random.default_rng(0), 9, 9, 3), 3)
    profile = chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(2 << 20)))
    with pytest.raises(bw.DataError, match="cannot be decoded"):
        cells_of(file[:33] + profile + file[33:])
