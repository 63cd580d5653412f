"""Groups the members of WebDataset shards into samples, and their extensions into columns."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Ints, starts_of
from batchwell.store.columns import Array, ColumnType, Json
from batchwell.store.columns.base import MAX_VALUE_BYTES
from batchwell.store.errors import DataError
from batchwell.store.sources import members
from batchwell.store.sources.tar import Archive, Member

MAX_EXTENSIONS = 256


@dataclass
class _Extension:
    kind: members.Kind
    places: "array[int]" = field(default_factory=lambda: array("q"))
    """A row, an offset and a size for each member."""
    headers: set[members.NpyHeader | None] = field(default_factory=set)


class ShardIndex:
    """The samples of one shard: runs of members whose names agree up to their first dot."""

    def __init__(self, archive: Archive) -> None:
        self.extensions: dict[str, _Extension] = {}
        self.end = 0
        keys, seen = list[str](), set[str]()
        for member in archive.members():
            key, extension = _split(member.name)
            if not extension:
                continue
            if not keys or key != keys[-1]:
                keys.append(key)
                seen.clear()
            if extension in seen:
                raise DataError(f"{archive.path} holds {member.name} twice.")
            seen.add(extension)
            self._add(archive, member, extension, len(keys) - 1)
        self.rows = len(keys)
        self.keys = "".join(f"{key}\0" for key in keys).encode(errors="surrogatepass")

    def _add(self, archive: Archive, member: Member, extension: str, row: int) -> None:
        if member.size > MAX_VALUE_BYTES:
            raise DataError(f"{member.name} in {archive.path} is past the limit of 2 GiB.")
        if (found := self.extensions.get(extension)) is None:
            found = self.extensions[extension] = _Extension(members.kind_of(extension))
            _check_count(len(self.extensions), extension)
        if found.kind is Array:
            size = members.npy_header_bytes(archive.read(member.offset, 12))
            found.headers.add(members.npy_header(archive.read(member.offset, size)))
        may_be_null = found.kind is Json and member.size < 16
        if may_be_null and archive.read(member.offset, member.size).strip() == b"null":
            return
        found.places.extend((row, member.offset, member.size))
        self.end = member.offset + member.size


def _split(name: str) -> tuple[str, str]:
    """A member's key and extension. It has no extension if it is no part of a sample."""
    folder, slash, file = name.rpartition("/")
    stem, _, extension = file.partition(".")
    top = name.partition("/")[0]
    if not stem or (top.startswith("__") and top.endswith("__")):
        return "", ""
    return folder + slash + stem, extension.lower()


def _check_count(extensions: int, latest: str) -> None:
    if extensions > MAX_EXTENSIONS:
        raise DataError(
            f"The shards have over {MAX_EXTENSIONS} extensions, such as {latest!r}. All that "
            "follows the first dot of a file's name is its extension, so keep dots out of keys."
        )


class Column(NamedTuple):
    """Where each row's member lies in its shard. A null has the size -1."""

    type: ColumnType[Any]
    offsets: Ints
    sizes: Ints


def columns_of(shards: Sequence[ShardIndex]) -> dict[str, Column]:
    """Extensions of one name and type share a column, unless a sample has two of them."""
    firsts = starts_of(np.array([shard.rows for shard in shards]))
    parts = defaultdict[str, list[tuple[int, _Extension]]](list)
    for first, shard in zip(firsts.tolist(), shards, strict=False):
        for extension, found in shard.extensions.items():
            parts[extension].append((first, found))
            _check_count(len(parts), extension)
    groups = defaultdict[str, list[str]](list)
    for extension in parts:
        groups[members.column_name(extension)].append(extension)
    columns: dict[str, Column] = {}
    for name, group in groups.items():
        joined = _column([part for extension in group for part in parts[extension]], firsts[-1])
        if joined and name != "key":
            named = {name: joined}
        else:
            named = {e: column for e in group if (column := _column(parts[e], firsts[-1]))}
        for wanted, column in named.items():
            free = f"ext{wanted}" if wanted[0] == "_" else wanted
            while free == "key" or free in columns:
                free += "_"
            columns[free] = column
    return columns


def _column(parts: Sequence[tuple[int, _Extension]], rows: int) -> Column | None:
    offsets, sizes, count = np.zeros(rows, np.int64), np.full(rows, -1, np.int64), 0
    for first, found in parts:
        at, offset, size = np.array(found.places, np.int64).reshape(-1, 3).T
        offsets[first + at], sizes[first + at] = offset, size
        count += len(at)
    kinds = {found.kind for _, found in parts}
    if len(kinds) > 1 or count > (sizes >= 0).sum():
        return None
    headers = {header for _, found in parts for header in found.headers}
    return Column(members.column_type(kinds.pop(), headers), offsets, sizes)
