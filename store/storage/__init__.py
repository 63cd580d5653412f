"""Where a dataset's objects live."""

import os
from pathlib import Path
from typing import TypeAlias

from batchwell.store.errors import OptionError
from batchwell.store.storage.base import Storage
from batchwell.store.storage.local import LocalStorage
from batchwell.store.storage.memory import MemoryStorage

__all__ = ["LocalStorage", "Location", "MemoryStorage", "Storage", "storage_at"]

Location: TypeAlias = str | os.PathLike[str] | Storage


def storage_at(location: Location) -> Storage:
    """The storage for a folder's path or for `memory://name`."""
    if isinstance(location, Storage):
        return location
    if not isinstance(location, str | os.PathLike) or not location or "\0" in str(location):
        raise OptionError(f"A dataset lives in a folder or at memory://name, not {location!r}.")
    scheme, is_url, name = os.fspath(location).partition("://")
    if not is_url:
        return LocalStorage(Path(location))
    if scheme == "memory":
        return MemoryStorage.named(name)
    raise OptionError(f"A dataset cannot live at {scheme}://. Give a folder, or memory://name.")
