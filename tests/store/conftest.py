import itertools

import pytest

import batchwell as bw
from batchwell.store.storage import LocalStorage, MemoryStorage


class SpyStorage(MemoryStorage):
    """Notes every call, and fails call number `fail_at`: before it acts, or with `late` after."""

    def __init__(self):
        super().__init__()
        self.watch()

    def watch(self, fail_at=None, *, late=False, stay_down=False):
        self.calls, self.failed = [], False
        self._count, self._plan = itertools.count(), (fail_at, late, stay_down)

    def _call(self, verb, name, *args):
        self.calls.append((verb, name))
        fail_at, late, stay_down = self._plan
        if self.failed and stay_down:
            raise bw.StorageError("Injected: still down.")
        if next(self._count) != fail_at:
            return getattr(super(), verb)(name, *args)
        self.failed = True
        if late:
            getattr(super(), verb)(name, *args)
        raise bw.StorageError("Injected.")

    def read(self, name, offset=0, size=None):
        return self._call("read", name, offset, size)

    def create(self, name, pieces):
        return self._call("create", name, pieces)

    def write_hint(self, name, data):
        return self._call("write_hint", name, data)

    def delete(self, name):
        return self._call("delete", name)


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
