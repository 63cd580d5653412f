"""A window of a progressive JPEG equals Pillow's full decode, exactly."""

import re
from pathlib import Path

import pytest
from images.jpegs import SOS, WINDOWED, any_jpeg, cells_of, check, jpeg, picture, turned

import batchwell as bw
from batchwell.store.images.jpeg.header import MAX_WIDTH, MIN_WIDTH
from batchwell.store.images.jpeg.index import build_index


@pytest.mark.parametrize("sampling", WINDOWED)
def test_any_size_content_and_orientation(rng, sampling):
    for _ in range(100):
        size = rng.integers(1, 150), rng.integers(MIN_WIDTH, 200)
        file = any_jpeg(rng, *size, sampling, progressive=True)
        check(rng, turned(file, rng.integers(1, 9)) if rng.random() < 0.3 else file)


@pytest.mark.parametrize("content", ["photo", "flat"])
def test_the_widest_rows_and_the_longest_runs_of_empty_blocks(rng, content):
    check(rng, jpeg(picture(rng, 140, MAX_WIDTH, content), progressive=True))


@pytest.mark.parametrize("name", ["apart", "refined"])
def test_other_sequences_of_scans(rng, name):
    check(rng, Path(__file__).with_name("scans").joinpath(f"{name}.jpg").read_bytes())


def test_a_file_that_lacks_its_last_scans_takes_the_full_decode(rng):
    file = jpeg(picture(rng, 70, 80), progressive=True)
    for scan in list(re.finditer(SOS, file))[1:]:
        check(rng, file[: scan.start()] + b"\xff\xd9", windowed=False)


def test_a_truncated_file_is_refused(rng):
    file = jpeg(picture(rng, 30, 40), progressive=True)
    assert not any(build_index(file[:size]) for size in range(len(file)))
    with pytest.raises(bw.DataError, match="truncated"):
        cells_of(file[:-20])
