"""The JPEG index and window decoder, and the kernels after them."""

import numpy as np
from fuzz.mutations import pick
from images.fuzz import TRIALS, any_file, largest_rows


def prepare(folder):
    largest_rows(np.random.default_rng(0))

    def case(rng):
        trial = pick(rng, TRIALS)
        return f"{trial.__name__}: {trial(rng, any_file(rng))}"

    return case
