import numpy as np
import pytest
from PIL import Image

import batchwell as bw


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """60 noisy JPEGs and PNGs of several sizes, some gray, in three class folders."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for row in range(60):
        path = root / "abc"[row // 20] / f"{row:02}.{'png' if row % 7 == 3 else 'jpg'}"
        path.parent.mkdir(exist_ok=True)
        pixels = rng.integers(0, 256, (*rng.integers(40, 90, 2), 3), np.uint8)
        Image.fromarray(pixels[..., 0] if row % 9 == 4 else pixels).save(path)
    return root


@pytest.fixture(scope="session")
def dataset(photos, tmp_path_factory):
    return bw.ingest(photos, tmp_path_factory.mktemp("stored") / "photos.well")


@pytest.fixture
def stored():
    """Makes an in-memory dataset from `name=(type, values)`."""

    def make(**columns):
        ds = bw.create("memory://", {name: kind for name, (kind, _) in columns.items()})
        with ds.write() as writer:
            writer.extend({name: values for name, (_, values) in columns.items()})
        return ds

    return make


@pytest.fixture
def numbers(stored):
    return stored(x=(bw.Array("int64"), np.arange(100) * 3))
