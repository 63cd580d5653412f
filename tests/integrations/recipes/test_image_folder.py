"""torchvision's own datasets as sources."""

import numpy as np
import pytest
from tables.every_type import picture

import batchwell as bw

torchvision = pytest.importorskip("torchvision")

FILES = {"cat/0.jpg": picture("a"), "cat/1.png": picture("b", "png"), "dog/2.jpg": picture("c")}


@pytest.fixture
def folder(tmp_path):
    for name, file in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(file)
    return tmp_path


def test_an_image_folder_keeps_its_files_and_classes(folder):
    ds = bw.ingest(torchvision.datasets.ImageFolder(folder), "memory://")
    assert ds["image"].raw(slice(None)) == list(FILES.values())
    assert (ds.schema["label"].names, ds["label"][:].tolist()) == (["cat", "dog"], [0, 0, 1])


def test_its_transform_applies(folder):
    transforms = torchvision.transforms
    recipe = transforms.Compose([transforms.Resize((6, 6)), transforms.ToTensor()])
    data = torchvision.datasets.ImageFolder(folder, recipe)
    view = bw.source(data, columns=["x", "y"])
    [batch] = bw.Loader(view, batch_size=3)
    assert np.array_equal(batch["x"], [x for x, _ in data])
    assert view.schema["y"].names == ["cat", "dog"]
