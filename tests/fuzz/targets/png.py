"""PNG files: their chunks, and the lines inside them. Pillow judges the pixels."""

import zlib
from contextlib import suppress

import numpy as np
from fuzz.mutations import mutated, pick
from images.jpegs import any_window, by_pillow, cut, decode
from images.pngs import COLOUR_TYPES, any_lines, chunk, png_of

import batchwell as bw
from batchwell.store.images import png

SIDE = 100


def damaged(rng):
    channels = pick(rng, list(COLOUR_TYPES))
    lines = any_lines(rng, *rng.integers(1, SIDE, 2), channels)
    file = png_of(lines, channels)
    header, body = file[16:29], file[41:-16]
    match rng.integers(4):
        case 0:
            return mutated(rng, file)
        case 1:
            header = mutated(rng, header)
        case 2:
            body = mutated(rng, body)
        case _:
            body = zlib.compress(mutated(rng, lines.tobytes()))
    return file[:8] + chunk(b"IHDR", header) + chunk(b"IDAT", body) + file[-12:]


def prepare(folder):
    def case(rng):
        file, in_place = damaged(rng), rng.random() < 0.5
        cells = bw.Image().encode_for_loading([file]) if in_place else bw.Image().encode([file])
        window = any_window(rng, *np.minimum(cells.facts[["height", "width"]][0].item(), SIDE))
        [pixels], _ = decode(cells, [window])
        if not (plain := png.parse(memoryview(file))):
            return "left to Pillow"
        if plain.height <= 2 * SIDE:  # Or it lacks rows, and Pillow would allocate them.
            with suppress(OSError):
                assert np.array_equal(pixels, cut(by_pillow(file), window))
                return "as Pillow has it"
        assert in_place, "A damaged file was stored."
        return "damaged below the window"

    return case
