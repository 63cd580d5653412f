"""WebDataset tar shards: a sample for each row, and a member for each value that is not null."""

import io
import json
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from operator import eq
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Audio, ColumnType, Image, Label, Mask, Text, Timestamp, Video
from batchwell.store.columns.base import FileType, Values
from batchwell.store.errors import DataError, OptionError
from batchwell.store.export.file_names import suffix_of
from batchwell.store.indexing import runs
from batchwell.store.nulls import around_nulls
from batchwell.store.progress import Advance
from batchwell.store.sizes import parse_size
from batchwell.store.source import Source, naming_the_row
from batchwell.store.sources.members import Kind, column_name, kind_of
from batchwell.store.threads import map_in_order

STEP_ROWS, STEP_BYTES = 256, 4 << 20

_KEY = re.compile(r"(?!__|/)(?!(.*/)?\.\./)(?!.*[\\\0\ud800-\udfff])(.*/)?[^/.\n]+")
"""A reader cuts a name at its first dot, and `tar x` must stay in its folder."""
_USUAL_SUFFIXES: dict[Kind, str] = {Image: "png", Mask: "png", Video: "mp4", Audio: "wav"}


@dataclass(frozen=True, kw_only=True)
class WebDatasetShards:
    """A shard ends with the sample that takes it to `shard_size`."""

    shard_size: int | str = "1GB"

    one_file: ClassVar[bool] = False
    suffixes: ClassVar[tuple[str, ...]] = ()

    def write(self, source: Source, folder: Path, advance: Advance) -> list[str]:
        if not (shard_bytes := parse_size(self.shard_size)):
            raise OptionError(f'shard_size is a size such as "1GB", not {self.shard_size!r}.')
        maker = _Maker(source)
        row_bytes = sum(map(source.row_bytes, source.schema))
        steps = runs(len(source), min(STEP_BYTES // (row_bytes + 1) + 1, STEP_ROWS))
        with closing(map_in_order(maker.samples, steps)) as made:
            samples = chain.from_iterable(made)
            for number, first in enumerate(samples):
                with (folder / f"shard-{number:06}.tar").open("xb", 1 << 20) as file:
                    file.writelines(_shard(chain([first], samples), shard_bytes, advance))
        for name, column in source.schema.items():
            if names := getattr(column, "names", None):
                (folder / f"{name}.names.json").write_text(json.dumps(names))
        return []


def _shard(samples: Iterable[bytes], shard_bytes: int, advance: Advance) -> Iterator[bytes]:
    size = 0
    for sample in samples:
        yield sample
        advance(1)
        if (size := size + len(sample)) >= shard_bytes:
            break
    yield bytes(2 * tarfile.BLOCKSIZE)


class _Maker:
    """Turns rows into pieces of a tar file, from any thread."""

    def __init__(self, source: Source) -> None:
        self._source, self._keeps_keys = source, _has_usable_keys(source)
        self._columns = [name for name in source.schema if name != "key" or not self._keeps_keys]
        lowered = [name.lower() for name in self._columns]
        for name in self._columns:
            if re.search(r"[/\\\0\n]", name) or lowered.count(name.lower()) > 1:
                raise OptionError(
                    f"Column {name!r} cannot name a file's extension, which has no slash, and is "
                    "read in lower case. Rename it."
                )

    def samples(self, rows: Ints) -> list[bytes]:
        source, digits = self._source, max(len(str(len(self._source))), 9)
        keys = source.read("key", rows) if self._keeps_keys else [f"{r:0{digits}}" for r in rows]
        columns = [self._column(name, rows) for name in self._columns]
        samples = []
        for row, key, *members in zip(rows.tolist(), keys, *columns, strict=True):
            pieces = [_packed(f"{key}.{member[0]}", member[1]) for member in members if member]
            if not pieces:
                problem = "all its values are null, and a sample needs a member"
                raise DataError(f"Cannot export {source.describe(row)}: {problem}.")
            samples.append(b"".join(chain.from_iterable(pieces)))
        return samples

    def _column(self, name: str, rows: Ints) -> Values:
        read = partial(naming_the_row, self._source, name, partial(self._members, name))
        return around_nulls(self._source.nulls(name, rows), rows, read)

    def _members(self, name: str, rows: Ints) -> list[tuple[str, bytes]]:
        """The extension and the contents of each value."""
        column = self._source.schema[name]
        if not len(rows):
            return []
        if isinstance(column, FileType):
            files = self._source.map_cells(name, rows, column.file)
            typed = [(_suffix_of(column, file), file) for file in files]
        else:
            typed = [_as_file(column, v) for v in column.decode(self._source.cells(name, rows))]
        return [(_extension(name, suffix), file) for suffix, file in typed]


def _has_usable_keys(source: Source) -> bool:
    if not isinstance(source.schema.get("key"), Text) or len(source.schema) == 1:
        return False
    for at in range(0, len(source), 1 << 16):
        keys = source.read("key", np.arange(max(at - 1, 0), min(at + (1 << 16), len(source))))
        if not all(key and _KEY.fullmatch(key) for key in keys) or any(map(eq, keys, keys[1:])):
            return False
    return True


@lru_cache(1024)
def _extension(name: str, suffix: str) -> str:
    """The shortest that reads back as this column: `jpg` for "image", `depth.png` for "depth"."""
    for short in suffix, name:
        if column_name(short) == name and kind_of(short) is kind_of(suffix):
            return short
    return f"{name}.{suffix}"


def _suffix_of(column: ColumnType[Any], file: bytes) -> str:
    if not (usual := _USUAL_SUFFIXES.get(type(column))):
        return "bin"
    # Decoders go by content, so a rare format only needs a suffix of its kind.
    suffix = suffix_of(file)[1:]
    return suffix if kind_of(suffix) is kind_of(usual) else usual


def _as_file(column: ColumnType[Any], value: Any) -> tuple[str, bytes]:
    if isinstance(column, Label):
        return "cls", b"%d" % value
    if isinstance(column, Text | Timestamp):
        text = value if isinstance(column, Text) else f"{value}Z"
        return "txt", text.encode(errors="surrogatepass")
    if isinstance(value, np.ndarray | np.generic):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return "npy", file.getvalue()
    return "json", json.dumps(value, default=np.ndarray.tolist).encode()


def _packed(name: str, data: bytes) -> tuple[bytes, bytes, bytes]:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    return member.tobuf(encoding="utf-8"), data, bytes(-len(data) % tarfile.BLOCKSIZE)
