import pytest
from spies import SpyStorage

import batchwell as bw
from batchwell.store.storage import LocalStorage, MemoryStorage


@pytest.fixture
def spy():
    return SpyStorage()


@pytest.fixture(params=["local", "memory"])
def storage(request, tmp_path):
    return LocalStorage(tmp_path / "data.well") if request.param == "local" else MemoryStorage()


@pytest.fixture(scope="session")
def stored():
    """Writes the values of one column, called x, and opens the dataset anew."""

    def stored(column, values, at="memory://"):
        ds = bw.create(at, {"x": column})
        with ds.write() as w:
            w.extend({"x": values})
        return bw.open(ds.source.storage)

    return stored
