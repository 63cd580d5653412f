"""A windowed decode equals Pillow's full decode, exactly."""

import struct

import numpy as np
import pytest
from images.jpegs import (
    DQT,
    SOF0,
    SOF1,
    SOS,
    WINDOWED,
    any_jpeg,
    any_window,
    by_pillow,
    cells_of,
    check,
    cut,
    decode,
    jpeg,
    picture,
    saved,
    segment,
    turned,
)
from PIL import Image

import batchwell as bw
from batchwell.store.images.jpeg.header import MAX_HEIGHT, MAX_WIDTH, MIN_WIDTH
from batchwell.store.images.jpeg.index import build_index


@pytest.mark.parametrize("sampling", WINDOWED)
def test_any_size_content_and_coding(rng, sampling):
    for _ in range(150):
        check(rng, any_jpeg(rng, rng.integers(1, 150), rng.integers(MIN_WIDTH, 200), sampling))


@pytest.mark.parametrize("sampling", WINDOWED)
def test_every_small_size(rng, sampling):
    for height in [1, 2, 3, 4, 7, 8, 9, 15, 16, 17]:
        for width in range(1, 35):
            file = jpeg(picture(rng, height, width, "noise"), sampling)
            check(rng, file, windowed=width >= MIN_WIDTH)


@pytest.mark.parametrize("sampling", WINDOWED)
@pytest.mark.parametrize("size", [(33, 34), (34, 33)])
def test_every_span_of_rows_and_of_columns(rng, sampling, size):
    rows, columns = ([(a, b - a) for b in range(side + 1) for a in range(b)] for side in size)
    windows = [(span, (3, 20)) for span in rows] + [((3, 20), span) for span in columns]
    check(rng, jpeg(picture(rng, *size, "noise"), sampling), windows=windows)


@pytest.mark.parametrize("sampling", WINDOWED)
@pytest.mark.parametrize("content", ["photo", "flat"])
def test_the_widest_and_the_tallest(rng, sampling, content):
    for size in [(70, MAX_WIDTH), (MAX_HEIGHT, 9), (2, MAX_WIDTH + 1)]:
        file = jpeg(picture(rng, *size, content), sampling, optimise=True)
        check(rng, file, windowed=size[1] <= MAX_WIDTH)


@pytest.mark.parametrize("content", ["photo", "harsh"])
def test_every_quality(rng, content):
    for quality in range(1, 101):
        check(rng, jpeg(picture(rng, 50, 70, content), rng.choice(WINDOWED), quality))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(rng, orientation):
    for height, width in [(1, 5), (64, 64), (65, 129), (300, 7), *rng.integers(5, 200, (20, 2))]:
        check(rng, turned(any_jpeg(rng, height, width), orientation))


def test_16_bit_quantisation_tables(rng):
    tables = rng.integers(1, 600, (2, 64)).tolist()
    file = saved(picture(rng, 60, 80, "harsh"), qtables=tables)
    assert SOF1 in file
    assert file[file.index(DQT) + 4] >> 4 == 1
    check(rng, file)


def test_harmless_extras_keep_the_fast_path(rng):
    file = jpeg(picture(rng, 40, 60))
    check(rng, file + b"\xff\xd9 a trailer \xff\x00")
    check(rng, file[:2] + segment(0xFE, b"A comment") + file[2:])
    check(rng, file[:2] + segment(0xE1, b"Thumbnail" + jpeg(picture(rng, 8, 8))) + file[2:])
    check(rng, file[:2] + file[file.index(DQT) :])  # No JFIF segment.


def with_fill_byte(pixels):
    return saved(pixels).replace(SOS, b"\xff" + SOS, 1)


def without_huffman_tables(pixels):
    """As a frame of Motion JPEG is."""
    file = saved(pixels)
    return file[: file.index(SOF0) + 19] + file[file.index(SOS) :]


def with_steps_that_overflow(pixels):
    file = saved(pixels, quality=100)
    at = file.index(DQT) + 5
    return file[:at] + b"\xff" * 64 + file[at + 64 :]


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            lambda pixels: jpeg(pixels, restart=2, progressive=True), id="progressive restarts"
        ),
        pytest.param(lambda pixels: saved(Image.fromarray(pixels).convert("CMYK")), id="cmyk"),
        pytest.param(lambda pixels: saved(pixels, keep_rgb=True), id="rgb"),
        pytest.param(lambda pixels: jpeg(pixels, "411"), id="411"),
        pytest.param(lambda pixels: turned(jpeg(pixels, "411"), 7), id="turned 411"),
        pytest.param(lambda pixels: saved(pixels, "png"), id="png"),
        with_fill_byte,
        without_huffman_tables,
    ],
)
def test_other_files_take_the_full_decode(rng, make):
    file = make(picture(rng, 65, 70))
    assert build_index(file) is None
    check(rng, file, windowed=False)


def test_coefficients_out_of_range_take_the_full_decode(rng):
    file = with_steps_that_overflow(picture(rng, 45, 70, "harsh"))
    assert build_index(file)
    check(rng, file, windowed=False)


def test_a_part_may_mix_every_kind_of_cell(rng):
    pixels = picture(rng, 40, 50)
    files = [jpeg(pixels), saved(pixels, "png"), jpeg(pixels, "gray"), turned(jpeg(pixels), 6)]
    expected = [*map(by_pillow, files), pixels]
    windows = [any_window(rng, *image.shape[:2]) for image in expected]
    results, _ = decode(cells_of(*files, pixels), windows)
    for result, image, window in zip(results, expected, windows, strict=True):
        assert np.array_equal(result, cut(image, window))


@pytest.mark.parametrize("restart", [0, 2])
def test_a_truncated_file_is_never_indexed(rng, restart):
    file = jpeg(picture(rng, 40, 50), restart=restart)
    assert build_index(file)
    for size in range(len(file)):
        assert build_index(file[:size]) is None
    for size in range(len(file) - 2):
        assert build_index(file[:size] + b"\xff\xd9") is None


def test_the_index_is_laid_out_as_documented(rng):
    # In a row of flat blocks at quality 100, a block's DC coefficient is 8 times its level - 128.
    levels = rng.integers(256, size=1500)
    file = jpeg(np.tile(levels.repeat(8).astype(np.uint8)[:, None], (8, 1, 3)), "gray", 100)
    index = build_index(file).index
    (stride,) = struct.unpack_from("<H", index)
    points = list(struct.iter_unpack("<Ihhh", index[2:]))
    assert len(points) == (len(levels) - 1) // stride > 1
    steps = np.diff(8 * (levels - 128), prepend=0)
    sizes = [int(abs(step)).bit_length() for step in steps]
    standard_code_bits, end_of_block_bits = [2, 3, 3, 3, 3, 3, 4, 5, 6, 7, 8, 9], 4
    bits = np.cumsum([standard_code_bits[size] + size + end_of_block_bits for size in sizes])
    before = range(stride - 1, len(levels) - 1, stride)
    assert points == [(bits[mcu], 8 * (levels[mcu] - 128), 0, 0) for mcu in before]


@pytest.mark.parametrize(("size", "quality"), [((120, 160), 75), ((375, 500), 90)])
def test_a_dataset_of_photographs_takes_little_more_than_its_files(rng, tmp_path, size, quality):
    files = [jpeg(picture(rng, *size), quality=quality) for _ in range(100)]
    with bw.create(tmp_path, {"image": bw.Image()}).write() as w:
        w.extend({"image": files})
    stored = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert 1.01 < stored / sum(map(len, files)) <= 1.05
