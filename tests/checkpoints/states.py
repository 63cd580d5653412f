"""States to save, and a comparison that is exact about types."""

from pathlib import Path

import numpy as np


def weights(seed, size=1000):
    return np.random.default_rng(seed).random(size, np.float32)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
        assert_same(getattr(found, "_metadata", None), getattr(expected, "_metadata", None))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif hasattr(expected, "dtype"):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert bits(found) == bits(expected)
    elif isinstance(expected, float | complex):
        assert repr(found) == repr(expected)
    else:
        assert found == expected


def bits(array):
    if type(array).__module__.startswith("torch"):
        import torch

        flat = torch.empty(array.shape, dtype=array.dtype).copy_(array.detach()).view(-1)
        return flat.view(torch.uint8).numpy().tobytes() if array.numel() else b""
    return np.asarray(array).tobytes()


def packs(run):
    return sorted(Path(run.location, "data").iterdir())


def disk_bytes(run):
    return sum(pack.stat().st_size for pack in packs(run))


def damage(run, array):
    """Flips a bit in the middle of a stored array."""
    middle = array.tobytes()[array.nbytes // 2 :][:64]
    [pack] = [pack for pack in packs(run) if middle in pack.read_bytes()]
    data = bytearray(pack.read_bytes())
    data[data.index(middle)] ^= 1
    pack.write_bytes(data)
    return pack
