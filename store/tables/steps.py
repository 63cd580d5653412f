"""Reading a whole source a few rows at a time, for a table or an export."""

from collections.abc import Iterable, Iterator, Sequence

from batchwell.store.cells import Ints
from batchwell.store.columns import Array, Schema, column_names, column_of
from batchwell.store.errors import OptionError
from batchwell.store.indexing import runs
from batchwell.store.source import Source

STEP_ROWS, STEP_BYTES = 1 << 17, 8 << 20
WIDE_ALLOWANCE = 8


def chosen(source: Source, columns: Sequence[str] | None) -> Schema:
    """The types of `columns`, which may include `_id`; or of all."""
    if columns is None:
        return source.schema
    if len(set(columns := column_names(columns))) < len(columns):
        raise OptionError(f"columns is a list of different columns' names, not {columns!r}.")
    known = {**source.schema, "_id": Array("int64")}
    return {name: column_of(known, name) for name in columns}


def steps(source: Source, columns: Iterable[str], *, growth: int = 1) -> Iterator[Ints]:
    """Runs of all the rows, of bounded size even once each has taken `growth` times its bytes."""
    sizes = [8 if name == "_id" else source.row_bytes(name) for name in columns]
    # Each column of a step has a fixed cost, so a wide table's steps are allowed more.
    row_bytes = max(*sizes, sum(sizes) // WIDE_ALLOWANCE)
    return runs(len(source), min(STEP_BYTES // (row_bytes * growth + 1) + 1, STEP_ROWS))
