import itertools

import batchwell as bw
from batchwell.store.storage import MemoryStorage, Storage


class SpyStorage(Storage):
    """Notes every call, and fails call number `fail_at`: before it acts, or with `late` after."""

    def __init__(self, inner=None):
        self.inner = inner or MemoryStorage()
        self.location, self.before = self.inner.location, {}
        """`before` maps the number of a call to something to do first."""
        self.watch()

    @property
    def objects(self):
        return self.inner.objects

    def watch(self, fail_at=None, *, late=False, stay_down=False):
        self.calls, self.failed = [], False
        self._count, self._plan = itertools.count(), (fail_at, late, stay_down)

    def _call(self, verb, name, *args):
        self.calls.append((verb, name))
        number, (fail_at, late, stay_down) = next(self._count), self._plan
        self.before.pop(number, int)()
        if self.failed and stay_down:
            raise bw.StorageError("Injected: still down.")
        if number != fail_at:
            return getattr(self.inner, verb)(name, *args)
        self.failed = True
        if late:
            getattr(self.inner, verb)(name, *args)
        raise bw.StorageError("Injected.")

    def read(self, name, offset=0, size=None):
        return self._call("read", name, offset, size)

    def create(self, name, pieces):
        return self._call("create", name, pieces)

    def write_hint(self, name, data):
        return self._call("write_hint", name, data)

    def delete(self, name):
        return self._call("delete", name)

    def listing(self, prefix=""):
        return self._call("listing", prefix)
