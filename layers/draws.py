"""Random numbers as pure functions of a key, so that no thread's timing can change them."""

import numpy as np
from numpy.typing import NDArray

from batchwell.store import hashing
from batchwell.store.native.jit import helper, quick

Keys = NDArray[np.uint64]
Floats = NDArray[np.float64]

_mix, _to_unit = helper(hashing.mix), helper(hashing.to_unit)


@helper
def derive(key: np.uint64, number: int) -> np.uint64:
    """A key that is independent of `key` and of those for other numbers."""
    return np.uint64(_mix(np.uint64(key), np.uint64(number)))


@helper
def uniform(key: np.uint64, number: int) -> float:
    """Draw `number` of `key`, in [0, 1)."""
    return float(_to_unit(derive(key, number)))


def subkeys(keys: Keys, number: int) -> Keys:
    """For each sample, the key of the transform at that place in the list."""
    out = np.empty_like(keys)
    _subkeys(keys, number, out)
    return out


def uniforms(keys: Keys, count: int) -> Floats:
    """The first `count` draws of each key."""
    out = np.empty((len(keys), count))
    _uniforms(keys, out)
    return out


@quick
def _subkeys(keys: Keys, number: int, out: Keys) -> None:
    for i in range(len(keys)):
        out[i] = derive(keys[i], number)


@quick
def _uniforms(keys: Keys, out: Floats) -> None:
    for i in range(len(keys)):
        for number in range(out.shape[1]):
            out[i, number] = uniform(keys[i], number)
