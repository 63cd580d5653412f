"""Seeds every generator that a wrapped pipeline may draw from. Only a worker process does this."""

import gc
import random
import sys
from typing import Any

import numpy as np


def instances_of(kinds: type | tuple[type, ...]) -> list[Any]:
    """All those in this process. No walk of a pipeline would find the ones inside a lambda."""
    return [thing for thing in gc.get_objects() if issubclass(type(thing), kinds)]


class Seeder:
    """The global generators, and a pair that stands in for all of albumentations' own."""

    def __init__(self) -> None:
        self._numpy, self._python = np.random.default_rng(0), random.Random(0)

    def adopt(self) -> None:
        """Takes over the generators of the albumentations transforms that now exist."""
        if library := sys.modules.get("albumentations"):
            for transform in instances_of((library.BasicTransform, library.BaseCompose)):
                if hasattr(transform, "set_random_state"):  # Old releases use the global ones.
                    transform.set_random_state(self._numpy, self._python)

    def seed(self, key: int) -> None:
        # Each gets a seed of its own, since several are the same Mersenne Twister.
        bits = np.random.PCG64(key)
        seeds = bits.random_raw(5).tolist()
        self._numpy.bit_generator.state = bits.state
        self._python.seed(seeds[0])
        random.seed(seeds[1])
        np.random.seed(divmod(seeds[2], 1 << 32))
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seeds[3])  # `torch.manual_seed` visits each device.
        if cv2 := sys.modules.get("cv2"):
            cv2.setRNGSeed(seeds[4] >> 33)
