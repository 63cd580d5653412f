"""Finds the tar files that a pattern or a folder stands for."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from batchwell.store.errors import DataError, NotFoundError, OptionError
from batchwell.store.sources.listing import is_image_name
from batchwell.store.storage import LocalStorage, Storage

MAX_SHARDS = 1_000_000

_SHARD = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)\}?$", re.IGNORECASE)
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{}]*,[^{}]*)\}")


def holds_shards(storage: Storage) -> bool:
    """Whether a location that is no dataset is meant as shards."""
    if not isinstance(storage, LocalStorage):
        return storage.is_remote or bool(_SHARD.search(storage.location))
    if not storage.root.is_dir():
        return bool(_SHARD.search(storage.location))
    # An archive often lies beside the images that came out of it.
    paths = _visible(storage.root)
    return any(_SHARD.search(path.name) for path in paths) and not any(
        is_image_name(path.name) or path.is_dir() for path in paths
    )


def find_shards(storage: Storage) -> tuple[Storage, list[str]]:
    """A folder, and the shards' names in it."""
    if isinstance(storage, LocalStorage) and storage.root.is_dir():
        names = [path.name for path in _visible(storage.root)]
    elif _SHARD.search(storage.location):
        folder, pattern = storage.parent()
        while _BRACES.search(folder.location) or pattern.count("}") > pattern.count("{"):
            folder, name = folder.parent()
            pattern = f"{name}/{pattern}"
        return folder, expand_braces(pattern)
    else:
        listable = not storage.location.startswith("http")
        names = [name for name in (storage.names() if listable else ()) if "/" not in name]
    if not (names := [name for name in names if _SHARD.search(name) and name[0] != "."]):
        raise NotFoundError(f"There is no dataset at {storage.location}, and no .tar file.")
    return storage, by_number(names)


def by_number(names: Iterable[str]) -> list[str]:
    """Sorted, with part-2 before part-10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))


def _visible(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if path.name[0] != "."]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error


def expand_braces(pattern: str) -> list[str]:
    """As in a shell: "a{08..10}" gives a08, a09 and a10, and "{a,b}" gives a and b."""
    choices: list[tuple[Sequence[int | str], int]] = []
    for index, part in enumerate(_BRACES.split(pattern)):
        if index % 2 == 0 or "," in part:
            choices.append((part.split(",") if index % 2 else [part], 0))
            continue
        ends = part.split("..")
        padded = any(end[0] == "0" and len(end) > 1 for end in ends)
        first, last = map(int, ends)
        step = 1 if first <= last else -1
        choices.append((range(first, last + step, step), max(map(len, ends)) * padded))
    if math.prod(len(items) for items, _ in choices) > MAX_SHARDS:
        raise OptionError(f"{pattern} names more than the limit of {MAX_SHARDS:,} shards.")
    texts = ([str(item).zfill(width) for item in items] for items, width in choices)
    return list(map("".join, product(*texts)))
