import pytest
from spies import SpyStorage

import batchwell as bw
from batchwell.store.format import definition, idmap, manifest


@pytest.fixture
def spy():
    return SpyStorage()


@pytest.fixture
def tiny_limits(monkeypatch):
    """So that a few rows reach pages, stored maps and stored types."""
    monkeypatch.setattr(idmap, "TOP_RANGES", 1)
    monkeypatch.setattr(manifest, "TAIL_CHUNKS", 2)
    monkeypatch.setattr(manifest, "PAGE_CHUNKS", 5)
    monkeypatch.setattr(definition, "INLINE_BYTES", 75)


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    """A location that other processes reach too."""
    return request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path / "ds"


@pytest.fixture
def pets(spy):
    ds = bw.create(spy, {"photo": bw.Bytes(), "label": bw.Label(), "age": bw.Array("int32")})
    with ds.write("Add pets") as w:
        photos = [bytes([n]) * 50_000 for n in range(6)]
        w.extend({"photo": photos, "label": ["cat", "dog"] * 3, "age": range(6)})
    return ds
