"""Arrow's tables and streams as a source, and the field that Parquet shares with them."""

import os
import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import Cells, Flags, Ints, starts_of
from batchwell.store.columns import Array, Label
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, OptionError, StorageError
from batchwell.store.tables.arrow_types import (
    declared_types,
    guessed_type,
    is_text,
    pa,
    pc,
    plain_type,
)
from batchwell.store.tables.arrow_values import cells_of, values_of
from batchwell.store.tables.table import UNTYPED, Field, Kind, Table, Wanted
from batchwell.store.threads import ProcessLock

Load: TypeAlias = Callable[[int], "pa.Array"]
"""Gives one piece of a column, by its number."""

MEMORY_BYTES = 128 << 20
"""How much of a table on disk stays in memory, and how much of a stream before it is spooled."""


class ArrowField(Field):
    """A column in pieces, of which piece i starts at row `starts[i]`."""

    def __init__(
        self, arrow: "pa.DataType", declared: Kind | None, starts: Ints, load: Load, budget: int
    ) -> None:
        """It keeps the latest pieces: `budget` bytes, or the two that threads in step can span."""
        self._arrow, self._declared, self._starts = plain_type(arrow), declared, starts
        self._load, self._budget = load, budget
        self._kept: OrderedDict[int, pa.Array] = OrderedDict()
        self._kept_bytes, self._lock = 0, ProcessLock()
        named = isinstance(declared, Label) and bool(declared.names)
        self._numbered = named and pa.types.is_integer(arrow)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowField, (self._arrow, self._declared, self._starts, self._load, self._budget)

    def guess(self) -> Kind:
        pieces = map(self._piece, range(len(self._starts) - 1))
        try:
            return self._declared or guessed_type(self._arrow, pieces)
        except UnicodeDecodeError as error:
            raise DataError(f"The category {error.object!r} is not UTF-8. {UNTYPED}") from None

    def nulls(self, rows: Ints) -> Flags | None:
        nulls = None
        for piece, at, local in self._spread(rows):
            if piece.null_count:
                nulls = np.zeros(len(rows), bool) if nulls is None else nulls
                nulls[at] = _taken(piece, local).is_null().to_numpy(zero_copy_only=False)
        return nulls if nulls is not None and nulls.any() else None

    def values(self, rows: Ints, kind: Kind) -> Values:
        if self._numbered and self._declared is not None and not isinstance(kind, Array):
            numbers = values_of(self._take(rows), self._declared)
            return self._declared.originals(self._declared.encode(numbers))
        return values_of(self._take(rows), kind)

    def cells(self, rows: Ints, kind: Kind) -> Cells | None:
        quick = isinstance(self._arrow, pa.DictionaryType) or is_text(self._arrow)
        return cells_of(self._take(rows), kind) if quick else None

    def row_bytes(self) -> int | None:
        first = self._piece(0) if len(self._starts) > 1 else ()
        return int(first.nbytes) // len(first) if len(first) else None  # type: ignore[union-attr]

    def _take(self, rows: Ints) -> "pa.Array":
        parts = [(at, _taken(piece, local)) for piece, at, local in self._spread(rows)]
        if len(parts) < 2:
            return parts[0][1] if parts else pa.nulls(0, self._arrow)
        places, arrays = zip(*parts, strict=True)
        return _taken(pa.concat_arrays(arrays), np.concatenate(places).argsort(kind="stable"))

    def _spread(self, rows: Ints) -> Iterator[tuple["pa.Array", Ints, Ints]]:
        """Each piece that holds some of `rows`, which of them it holds, and where."""
        if not len(rows):
            return
        first, last = self._starts.searchsorted([rows.min(), rows.max()], "right") - 1
        if first == last:  # As in most steps of a pass, and much quicker.
            yield self._piece(int(first)), np.arange(len(rows)), rows - self._starts[first]
            return
        numbers = self._starts.searchsorted(rows, "right") - 1
        order = numbers.argsort(kind="stable")
        edges = np.flatnonzero(np.diff(numbers[order], prepend=-1, append=-1)).tolist()
        for start, end in pairwise(edges):
            at, number = order[start:end], int(numbers[order[start]])
            yield self._piece(number), at, rows[at] - self._starts[number]

    def _piece(self, number: int) -> "pa.Array":
        with self._lock:  # Threads that want one piece wait, and do not each load it.
            if number not in self._kept:
                while len(self._kept) > 1 and self._kept_bytes > self._budget:
                    self._kept_bytes -= self._kept.popitem(last=False)[1].nbytes
                self._kept[number] = self._normal(self._load(number))
                self._kept_bytes += self._kept[number].nbytes
            self._kept.move_to_end(number)
            return self._kept[number]

    def _normal(self, piece: "pa.Array") -> "pa.Array":
        if piece.type != self._arrow:
            piece = piece.cast(self._arrow)
        if self._numbered:  # Hugging Face writes -1 for a row without a label.
            return pc.if_else(pc.equal(piece, -1), None, piece)
        if isinstance(piece, pa.DictionaryArray) and piece.dictionary.null_count:
            return piece.dictionary_decode().dictionary_encode().cast(self._arrow)
        return piece


def _taken(array: "pa.Array", rows: Ints) -> "pa.Array":
    in_a_run = rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
    return array.slice(rows[0], len(rows)) if in_a_run else array.take(rows)


def from_arrow(table: Any, wanted: Wanted) -> Table:
    """Reads a stream to its end. Unless it is a table in memory, a long one goes to a file."""
    try:
        reader = pa.RecordBatchReader.from_stream(table)
    except pa.ArrowException as error:
        raise OptionError(f"This {type(table).__name__} is not a table: {error}") from error
    picked = wanted.among(reader.schema.names, "The table")
    # Polars would hand over the addresses of its Python objects, as bytes.
    dtypes = list(map(str, getattr(table, "dtypes", ())))
    if opaque := [name for name, at in picked.items() if dtypes[at : at + 1] == ["Object"]]:
        raise DataError(
            f"Column {opaque[0]!r} holds Python objects, which Arrow cannot carry. Give a dict "
            "of the columns instead, such as frame.to_dict()."
        )
    batches = _batches(reader, list(picked.values()))
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.nbytes) > MEMORY_BYTES and not hasattr(table, "shape"):
            spool = _Spool(chain(held, batches))
            lengths, loads = spool.lengths, [partial(spool.load, at) for at in range(len(picked))]
            break
    else:
        lengths = list(map(len, held))
        loads = [partial(_column, held, at) for at in range(len(picked))]
    starts, declared = starts_of(np.array(lengths, np.int64)), declared_types(reader.schema)
    fields = {}
    for (name, at), load in zip(picked.items(), loads, strict=True):
        field, budget = reader.schema.field(at), MEMORY_BYTES // len(picked)
        fields[name] = ArrowField(field.type, declared.get(field.name), starts, load, budget)
    return Table(fields, int(starts[-1]), wanted.schema)


def _batches(reader: "pa.RecordBatchReader", columns: list[int]) -> Iterator["pa.RecordBatch"]:
    rows = 0
    try:
        for batch in reader:
            yield batch.select(columns)
            rows += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The stream failed after {rows} rows: {error}") from error


def _column(batches: Sequence["pa.RecordBatch"], column: int, number: int) -> "pa.Array":
    return batches[number].column(column)


class _Spool:
    """A temporary file, with each column of each batch as an Arrow stream of its own.

    One Arrow file could not change its dictionaries, or be read a column at a time.
    """

    def __init__(self, batches: Iterable["pa.RecordBatch"]) -> None:
        self.lengths: list[int] = []
        self._offsets: list[list[int]] = []
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="batchwell-spool-")
            os.close(descriptor)
            weakref.finalize(self, _remove, self._path, os.getpid())
            with pa.OSFile(self._path, "w") as file:
                for batch in batches:
                    self.lengths.append(len(batch))
                    self._offsets.append([_append(file, array) for array in batch.columns])
        except OSError as error:
            raise StorageError(
                f"Cannot spool the stream in {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a folder with room for it."
            ) from error

    def load(self, column: int, number: int) -> "pa.Array":
        try:
            with pa.OSFile(self._path) as file:
                file.seek(self._offsets[number][column])
                return pa.ipc.open_stream(file).read_next_batch().column(0)
        except (pa.ArrowException, OSError) as error:
            raise StorageError(f"The spooled stream cannot be read: {error}") from error


def _append(file: "pa.OSFile", array: "pa.Array") -> int:
    offset, batch = int(file.tell()), pa.record_batch([array], [""])
    with pa.ipc.new_stream(file, batch.schema) as writer:
        writer.write_batch(batch)
    return offset


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child shares the file.
        Path(path).unlink(missing_ok=True)
