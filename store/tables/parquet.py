"""Parquet files as one table, read a column of a row group at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from batchwell.store.cells import starts_of
from batchwell.store.columns import Label
from batchwell.store.errors import DataError, Error, OptionError, StorageError
from batchwell.store.tables.arrow_source import MEMORY_BYTES, ArrowField
from batchwell.store.tables.arrow_types import declared_types, pa, plain_type, pq
from batchwell.store.tables.table import Kind, Table, Wanted

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def from_parquet(files: Sequence[Path], folder: Path, wanted: Wanted) -> Table:
    """The rows of `files`, which are under `folder`, one file after another."""
    shards = [_Shard(file, folder) for file in files]
    title, headings = str(files[0] if len(files) == 1 else folder), shards[0].headings
    later = dict.fromkeys(name for shard in shards[1:] for name in shard.headings)
    headings = headings + [name for name in later if name not in shards[0].types]
    picked, groups = wanted.among(headings, title), _Groups(shards)
    fields = {}
    for name, at in picked.items():
        arrow, declared = _common(shards, headings[at])
        load = partial(groups.load, headings[at], plain_type(arrow))
        fields[name] = ArrowField(arrow, declared, groups.starts, load, MEMORY_BYTES // len(picked))
    length = int(groups.starts[-1])
    return Table(fields, length, wanted.schema, title=title, place=groups.place, folder=folder)


class _Shard:
    """One file. Its folders named `key=value` are columns too, which the file itself lacks."""

    def __init__(self, path: Path, folder: Path) -> None:
        self.path = path
        with _reading(path), pq.ParquetFile(path) as file:
            self._stamp, self.metadata, schema = self._stat(), file.metadata, file.schema_arrow
            self.declared = declared_types(schema)
        pairs = (part.partition("=") for part in path.parent.relative_to(folder).parts)
        self._keys = {k: unquote(v) for k, equals, v in pairs if equals and k not in schema.names}
        self.types = {field.name: field.type for field in schema}
        self.types |= dict.fromkeys(self._keys, pa.string())
        names = [*schema.names, *self._keys]
        self.headings = [name for name in names if not _UNNAMED_INDEX.fullmatch(name)]

    def load(self, name: str, group: int) -> "pa.Array":
        if name in self._keys:
            value = None if self._keys[name] == "__HIVE_DEFAULT_PARTITION__" else self._keys[name]
            return pa.repeat(pa.scalar(value, pa.string()), self.metadata.row_group(group).num_rows)
        # No thread of Arrow's own is used, since a forked child has none of them.
        options = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}
        with _reading(self.path):
            if self._stat() != self._stamp:
                raise StorageError(f"{self.path} has changed since it was opened.")
            with pq.ParquetFile(self.path, metadata=self.metadata, **options) as file:
                column = file.read_row_group(group, [name], use_threads=False).column(name)
            return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()

    def _stat(self) -> tuple[int, int]:
        return (stat := self.path.stat()).st_size, stat.st_mtime_ns


class _Groups:
    """The row groups of all the shards."""

    def __init__(self, shards: Sequence[_Shard]) -> None:
        self._groups = [(one, at) for one in shards for at in range(one.metadata.num_row_groups)]
        lengths = [shard.metadata.row_group(at).num_rows for shard, at in self._groups]
        self.starts = starts_of(np.array(lengths, np.int64))

    def load(self, name: str, arrow: "pa.DataType", number: int) -> "pa.Array":
        shard, group = self._groups[number]
        piece = shard.load(name, group)
        try:
            return piece if piece.type == arrow else piece.cast(arrow)
        except pa.ArrowException as error:  # Not a DataError: the group's other rows are good.
            raise OptionError(
                f"Column {name!r} of {shard.path} does not fit {arrow}, which the other files "
                f"need: {error}. Read that file alone, or leave the column out of columns."
            ) from error

    def place(self, row: int) -> str:
        number = int(self.starts.searchsorted(row, "right")) - 1
        shard, group = self._groups[number]
        return f"row {row - self.starts[number - group]} of {shard.path}"


def _common(shards: Sequence[_Shard], name: str) -> tuple["pa.DataType", Kind | None]:
    """The Arrow type and the declared type that hold a column of every shard."""
    for shard in shards:
        if name not in shard.types:
            raise DataError(
                f"{shard.path} has no column {name!r}, which other files have. "
                "Name the columns that all have in columns (--columns)."
            )
    arrow, kind = shards[0].types[name], shards[0].declared.get(name)
    for shard in shards[1:]:
        theirs, their_kind = shard.types[name], shard.declared.get(name)
        differs = f"Column {name!r} is {their_kind or theirs} in {shard.path}, and "
        differs += f"{kind or arrow} in the files before it."
        if their_kind != kind:
            # Classes that are stored by name can be joined. Those stored by number cannot.
            by_name = isinstance(kind, Label) and isinstance(arrow, pa.DictionaryType)
            if not (by_name and kind and their_kind and (kind := kind.united(their_kind))):
                raise DataError(differs)
        if theirs != arrow:
            both = [pa.schema({name: one}) for one in (arrow, theirs)]
            try:
                arrow = pa.unify_schemas(both, promote_options="permissive").field(0).type
            except pa.ArrowException:
                raise DataError(differs) from None
    return arrow, kind


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error.within(str(path)) from error.__cause__
    except Error:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        # Not a DataError, which skip_bad would take for a fault of each row in turn.
        raise StorageError(f"{path} cannot be read as Parquet: {str(error).strip()}") from error
