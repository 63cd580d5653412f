"""Feeds the kernels damaged files, indexes and facts, and odd geometry.

From the tests folder: NUMBA_BOUNDSCHECK=1 python -m images.fuzz SEED ROUNDS
An access outside a buffer is then an IndexError.
"""

import json
import re
import sys
import warnings
from collections import Counter

import numpy as np
from fuzz.mutations import mutated
from images.jpegs import (
    DHT,
    SOS,
    WINDOWED,
    any_jpeg,
    any_window,
    by_pillow,
    cells_of,
    cut,
    decode,
    jpeg,
    picture,
    turned,
)
from transforms.loading import any_geometry, load

import batchwell as bw
from batchwell import transforms as T
from batchwell.store.cells import Blobs
from batchwell.store.images.cell import JPEG
from batchwell.store.images.jpeg.header import MAX_WIDTH
from batchwell.store.images.jpeg.index import build_index

FRAME = b"\xff[\xc0\xc2]"


def damaged_file(rng, file):
    """If it is still indexed, it gives Pillow's pixels or is refused."""
    frame, tables, scan = re.search(FRAME, file).start(), file.index(DHT), file.index(SOS)
    regions = [(2, frame), (frame, tables), (tables, scan), (scan, scan + 14), (scan, len(file))]
    file = mutated(rng, file, *regions[rng.integers(len(regions))])
    if build_index(file) is None:
        return "declined"
    cells = cells_of(file)
    window = any_window(rng, *cells.facts[["height", "width"]].item())
    (result,), full_decodes = decode(cells, [window])
    try:
        (expected,) = bw.Image().decode(cells)
    except bw.DataError as error:
        raise AssertionError(f"Only Pillow refuses {file!r}") from error
    assert (result == cut(np.atleast_3d(expected), window)).all(), file
    return "full decode" if full_decodes else "equal"


def damaged_index(rng, file):
    """Checksums keep this from happening, so the pixels may be anything."""
    cells = cells_of(file)
    cell = cells.views()[0].tobytes()
    cells = Blobs.of(
        [mutated(rng, cell, rng.choice([2, min(len(file), len(cell) - 1)]), len(cell))], cells.facts
    )
    decode(cells, [any_window(rng, *cells.facts[["height", "width"]].item())])
    return "decoded"


def damaged_facts(rng, file):
    cells = cells_of(file)
    facts = cells.facts
    for name in rng.choice(facts.dtype.names, rng.integers(1, 3)):
        near = int(facts[name][0]) + rng.integers(-9, 10)
        facts[name] = np.int64(rng.choice([0, 1, 2, -1, near, near, rng.integers(300)])).astype(
            facts.dtype[name]
        )
    sides = np.clip(facts[["height", "width"]].item(), 1, 1000)
    decode(cells, [any_window(rng, *sides)])
    return "decoded"


def odd_geometry(rng, file):
    # One image to a batch, so that each buffer has exactly the size that was worked out for it.
    height, width = rng.choice([1, 2, 15, 16, 17, 63, 64, 65, 700], 2)
    image = file if rng.random() < 0.5 else picture(rng, min(height, 60), width, "noise")
    transforms = [any_geometry(rng) for _ in range(rng.integers(4))]
    colours = [T.ColorJitter(1, 1, 1, 0.5), T.Grayscale(rng.choice([1, 3])), T.Normalize(0, 1)]
    transforms += [colour for colour in colours if rng.random() < 0.3]
    load([image], transforms, channels_first=rng.random() < 0.5)
    return "loaded"


def largest_rows(rng):
    """The longest stride, which a flat image has, and the widest rows fill the decoder's lanes."""
    for sampling in WINDOWED:
        file = jpeg(picture(rng, 80, MAX_WIDTH - 17, "flat"), sampling, optimise=True)
        cells, window = cells_of(file), ((0, 80), (0, MAX_WIDTH - 17))
        assert cells.facts["kind"] == JPEG
        assert np.array_equal(decode(cells, [window])[0][0], by_pillow(file))


def any_file(rng):
    size, progressive = (rng.integers(1, 100), rng.integers(5, 140)), rng.random() < 0.3
    file = any_jpeg(rng, *size, progressive=progressive)
    return turned(file, rng.integers(1, 9)) if rng.random() < 0.4 else file


TRIALS = [*[damaged_file] * 12, *[damaged_index, damaged_facts] * 3, odd_geometry]


def fuzz(seed, rounds):
    """Counts the outcomes."""
    rng, outcomes = np.random.default_rng(seed), Counter()
    largest_rows(rng)
    for _ in range(rounds):
        file = any_file(rng)
        for trial in TRIALS:
            try:
                outcome = trial(rng, file)
            except (bw.DataError, bw.CorruptDataError):
                outcome = "refused"
            outcomes[f"{trial.__name__}: {outcome}"] += 1
    return outcomes


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="PIL")  # It warns of damaged EXIF.
    print(json.dumps(fuzz(*map(int, sys.argv[1:])), sort_keys=True))
