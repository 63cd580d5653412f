"""Objects in this process's memory."""

import time
from collections.abc import Iterator, Sequence
from typing import ClassVar

from batchwell.store.cells import Buffer
from batchwell.store.storage.base import Listed, Storage


class MemoryStorage(Storage):
    """A dict of objects. A pickled or forked copy goes its own way from then on."""

    _by_name: ClassVar[dict[str, "MemoryStorage"]] = {}

    def __init__(self, name: str = "") -> None:
        self.location = f"memory://{name}"
        self.objects: dict[str, bytes] = {}
        self._times: dict[str, float] = {}

    @classmethod
    def named(cls, name: str) -> "MemoryStorage":
        """The storage of that name, kept until exit. Without a name, a new one that is not kept."""
        return cls._by_name.setdefault(name, cls(name)) if name else cls()

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        data = self.objects.get(name)
        return data and data[offset : None if size is None else offset + size]

    def create(self, name: str, pieces: Sequence[Buffer]) -> bool:
        data = b"".join(pieces)  # type: ignore[arg-type]
        self._times.setdefault(name, time.time())
        return name not in self.objects and self.objects.setdefault(name, data) is data

    def write_hint(self, name: str, data: bytes) -> None:
        self.objects[name] = data

    def delete(self, name: str) -> None:
        self.objects.pop(name, None)
        self._times.pop(name, None)

    def parent(self) -> tuple[Storage, str]:
        above, _, name = self.location.removeprefix("memory://").rpartition("/")
        return self.named(above), name

    def listing(self, prefix: str = "") -> Iterator[Listed]:
        for name, data in self.objects.copy().items():
            if name.startswith(prefix):
                yield Listed(name, len(data), self._times.get(name, 0.0))
