import os

import numpy as np
import PIL.Image
import pytest
from frameworks.adapters import FRAMEWORKS, Adapter

import batchwell as bw

# JAX and Keras read these when they are imported.
os.environ |= {"JAX_NUM_CPU_DEVICES": "4", "KERAS_BACKEND": "tensorflow"}


@pytest.fixture(params=FRAMEWORKS)
def adapter(request):
    return Adapter(request.param)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders of 42 JPEGs of many sizes. A class is mostly red, green or blue."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for row in range(42):
        label = row // 14
        pixels = rng.integers(0, 128, (20 + row % 5, 20 + row % 7, 3), np.uint8)
        pixels[..., label] += 120
        (root / f"class{label}").mkdir(exist_ok=True)
        PIL.Image.fromarray(pixels).save(root / f"class{label}" / f"{row:02}.jpg")
    return root


@pytest.fixture(scope="session")
def ds_path(photos, tmp_path_factory):
    path, files = tmp_path_factory.mktemp("data") / "ds.well", sorted(photos.glob("*/*.jpg"))
    schema = {
        "image": bw.Image(),
        "label": bw.Label(),
        "vector": bw.Array("float32", (2,)),
        "points": bw.Array("int16", (None, 2)),
        "caption": bw.Text(),
    }
    with bw.create(path, schema).write("Add rows") as w:
        w.extend(
            {
                "image": files,
                "label": np.arange(42) // 14,
                "vector": np.arange(84).reshape(42, 2) / 84,
                "points": [np.full((row % 4, 2), row) for row in range(42)],
                "caption": [f"é{row}\0" * (row % 3) for row in range(42)],
            }
        )
    return path


@pytest.fixture(scope="session")
def ds(ds_path):
    return bw.open(ds_path)
