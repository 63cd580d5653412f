"""Where a dataset's objects live."""

import os
from pathlib import Path
from typing import TypeAlias

from batchwell.store.errors import OptionError
from batchwell.store.sizes import parse_size
from batchwell.store.storage.address import SCHEMES, Address
from batchwell.store.storage.base import Storage
from batchwell.store.storage.buckets import RemoteStorage
from batchwell.store.storage.cache import DiskCache
from batchwell.store.storage.local import LocalStorage
from batchwell.store.storage.memory import MemoryStorage

__all__ = ["LocalStorage", "Location", "MemoryStorage", "Storage", "remote", "storage_at"]

Location: TypeAlias = str | os.PathLike[str] | Storage

_URLS = ", ".join(f"{scheme}://" for scheme in SCHEMES)


def storage_at(location: Location) -> Storage:
    """The storage for a folder's path, a bucket's or a web server's URL, or `memory://name`."""
    if isinstance(location, Storage):
        return location
    if not isinstance(location, str | os.PathLike) or not location or "\0" in str(location):
        shown = "a malformed URL" if "://" in str(location) else repr(location)
        raise OptionError(f"A dataset lives in a folder or at a URL, not {shown}.")
    scheme, is_url, name = os.fspath(location).partition("://")
    if not is_url:
        if (start := scheme.partition(":/"))[1] and start[0] in (*SCHEMES, "memory"):
            raise OptionError(f"Give a URL as a str. A Path turns {start[0]}:// into {start[0]}:/.")
        return LocalStorage(Path(location))
    if scheme == "memory":
        return MemoryStorage.named(name)
    if scheme.lower() in SCHEMES:
        return remote(os.fspath(location))
    raise OptionError(f"A dataset cannot live at {scheme}://. Give a folder, {_URLS} or memory://.")


def remote(
    url: str,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
    **options: str | bool,
) -> Storage:
    """A URL with options, to use wherever a location goes. What is not given, the environment says.

    `cache` is a folder that keeps up to `cache_size` (such as "200GB") of the data that is read.
    `options` are `endpoint`, `profile` (for AWS), and obstore's own for that cloud, such as
    `region`, `access_key_id`, `secret_access_key` and `skip_signature`.
    """
    if not isinstance(url, str) or url.partition("://")[0].lower() not in SCHEMES:
        raise OptionError(f"A remote location is a str that starts with one of {_URLS}.")
    address = Address(url, options)
    return RemoteStorage(address, _cache(cache, cache_size, address.location))


def _cache(folder: object, size: object, location: str) -> DiskCache | None:
    folder = os.environ.get("BATCHWELL_CACHE") if folder is None else folder
    if not folder and size is None:
        return None
    size = os.environ.get("BATCHWELL_CACHE_SIZE") if size is None else size
    if not folder or not isinstance(folder, str | os.PathLike):
        raise OptionError(f"cache (BATCHWELL_CACHE) is the path of a folder, not {folder!r}.")
    if (cap_bytes := parse_size(size)) is None:
        raise OptionError(
            f'cache_size (BATCHWELL_CACHE_SIZE) is bytes or a size such as "200GB", not {size!r}.'
        )
    return DiskCache(Path(folder), cap_bytes, location) if cap_bytes else None
