"""Stateless randomness. These functions run on uint64 arrays in numpy, and on scalars in numba."""

from typing import Any

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def mix(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 generator that starts at `key`."""
    bits = key + np.multiply(counter + np.uint64(1), _GOLDEN)
    bits = (bits ^ bits >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return bits ^ bits >> np.uint64(31)


def to_unit(bits: Any) -> Any:
    """A float in [0, 1) from 64 random bits."""
    return (bits >> np.uint64(11)) * 2.0**-53
