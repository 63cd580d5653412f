"""One column of one version: cells that only accumulate, and maps from row ids onto them."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchwell.store.cells import Cells, Flags, Ints, starts_of
from batchwell.store.columns import ColumnType
from batchwell.store.format.chunks import ChunkWriter
from batchwell.store.format.definition import Definition
from batchwell.store.format.idmap import UNSET, IdMap
from batchwell.store.format.manifest import Ref, Run
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import expect, expect_counts, expect_texts
from batchwell.store.format.reader import ColumnReader
from batchwell.store.format.steps import END, Steps, where
from batchwell.store.storage import Storage

NOWHERE = -(1 << 62)
"""The place of a row that has no cell, and so is null. It moves any id below zero."""
STEP_BYTES, STEP_CELLS = 16 << 20, 1 << 16
_DEFAULTS = {"places": NOWHERE, "stamps": 0, "basis": 0}


def new_stamp() -> int:
    return 1 + secrets.randbits(52)


@dataclass(frozen=True, eq=False)
class StoredColumn:
    """Immutable. A change gives a new column, which shares all that it can."""

    storage: Storage
    key: str
    """Stays with the column when it is renamed, and on every branch."""
    definition: Definition
    run: Run
    places: IdMap
    """A row's cell is number `id + places(id)` of the run."""
    stamps: IdMap
    """Names the edit that gave a row its value, or is 0 if it came with the row. So under one key,
    equal stamps mean equal values, in any two versions, with nothing to read."""
    basis: IdMap
    """In a derived column, a hash of what each value was computed from."""
    recipe: Mapping[str, Any] | None = None
    """How the column is derived."""
    index: Mapping[str, Any] | None = None
    """Its search index, whose blocks are listed under "spans"."""

    @classmethod
    def new(cls, storage: Storage, type: ColumnType[Any]) -> "StoredColumn":
        places, stamps, basis = (IdMap(storage, default) for default in _DEFAULTS.values())
        definition = Definition.of(storage, type)
        return cls(storage, secrets.token_hex(6), definition, Run(), places, stamps, basis)

    @property
    def type(self) -> ColumnType[Any]:
        return self.definition.type

    def retyped(self, type: ColumnType[Any]) -> "StoredColumn":
        """This column with a type that reads its cells."""
        if type is self.type or type == self.type:
            return self
        return replace(self, definition=Definition.of(self.storage, type))

    def with_chunks(self, chunks: Sequence[Ref], places: Steps) -> "StoredColumn":
        """Adds `chunks`. The patch `places` counts cells from the first of them."""
        values = places.values.copy()
        values[values > NOWHERE] += self.run.totals.cells
        patched = self.places.patched(Steps(places.edges, values))
        return replace(self, run=self.run.extended(chunks), places=patched)

    def taking(self, other: "StoredColumn", ids: Steps, packs: PackWriter) -> "StoredColumn":
        """This column with the cells that `other` has for `ids`. Its type must take them.

        Chunks are shared, unless they mean something else here, as labels can.
        """
        places = where(ids, other.places.steps, UNSET)
        held = places > NOWHERE
        if not held:
            return self.with_chunks([], places)
        if not self.type.reads(other.type):
            chunks = other.rewritten(held.members(), self.type, packs)
            return self.with_chunks(chunks, where(held, in_order(held), places))
        chunks = other.run.chunks(self.storage)
        sizes = np.array([chunk.cells for chunk in chunks])
        holder = where(held, places, NOWHERE).then(chunk_numbers(sizes))
        used = np.unique(where(held, holder, -1).values)[1:]
        moves = np.zeros(len(chunks), np.int64)
        moves[used] = starts_of(sizes[used])[:-1] - starts_of(sizes)[used]
        moved = where(held, places + Steps(holder.edges, moves[holder.values]), places)
        return self.with_chunks([chunks[chunk] for chunk in used], moved)

    def rewritten(self, ids: Ints, type: ColumnType[Any], packs: PackWriter) -> list[Ref]:
        """New chunks of `type` that hold the values of `ids`, in order."""
        writer = ChunkWriter(type, packs)
        for at in range(0, len(ids), self.step):
            nulls = self.nulls(some := ids[at : at + self.step])
            writer.add(self.cells(some[~nulls], type), nulls)
        return writer.finish()

    @property
    def step(self) -> int:
        """How many cells to read at once."""
        totals = self.run.totals
        return min(STEP_BYTES * totals.cells // (totals.value_bytes + 1) + 1, STEP_CELLS)

    def nulls(self, ids: Ints) -> Flags:
        cells = self.places.steps.moved(ids)
        nulls = cells < 0
        nulls[~nulls] = self._reader.locator.nulls(cells[~nulls])
        return nulls

    def cells(self, ids: Ints, type: ColumnType[Any]) -> Cells:
        """The cells of `ids`, none of them null, as a `type` that takes them would store them."""
        if not len(ids):
            return type.no_cells()
        cells = self._reader.read(self.places.steps.moved(ids))
        return cells if type.reads(self.type) else type.encode(self.type.originals(cells))

    @cached_property
    def _reader(self) -> ColumnReader:
        def name(first: int, end: int) -> str:
            return "Some rows cannot be read, and `verify` can name them"

        return ColumnReader(self.storage, self.type, self.run, name, keep=False)

    def spans(self) -> Iterator[Span]:
        """All that the column has stored apart from its run."""
        if self.definition.span:
            yield self.definition.span
        for name in _DEFAULTS:
            yield from getattr(self, name).levels
        yield from (Span(*span) for span in (self.index["spans"] if self.index else ()))

    def stored(self, packs: PackWriter) -> "StoredColumn":
        """This column, with all that is too large for a root moved into `packs`."""
        maps = {name: getattr(self, name).stored(packs) for name in _DEFAULTS}
        run = self.run.stored(self.storage, packs)
        return replace(self, definition=self.definition.stored(packs), run=run, **maps)

    def to_json(self) -> dict[str, Any]:
        fields = {"key": self.key, "type": self.definition.json, **self.run._asdict()}
        for name in _DEFAULTS:
            if (ids := getattr(self, name)).levels or len(ids.top.edges):
                fields[name] = ids.to_json()
        extras = {"recipe": self.recipe, "index": self.index}
        return fields | {name: value for name, value in extras.items() if value}

    @classmethod
    def from_json(cls, storage: Storage, fields: Mapping[str, Any]) -> "StoredColumn":
        definition, run = Definition(storage, fields["type"]), Run.from_json(fields)
        in_run = partial(_within_run, sum(ref.cells for level in run for ref in level))
        places = IdMap.from_json(storage, NOWHERE, fields.get("places"), in_run)
        stamps, basis = (IdMap.from_json(storage, 0, fields.get(n)) for n in ("stamps", "basis"))
        expect_texts(key := fields["key"])
        if (recipe := fields.get("recipe")) is not None:
            expect_texts(*recipe["inputs"], recipe["version"], recipe["transforms"])
        if (index := fields.get("index")) is not None:
            expect_texts(index["format"], index["metric"])
            expect_counts(index["entries"], index["start"])
            expect(0 < index["effort"] < END, "an effort above 0")
            list(map(Span.from_json, index["spans"]))
        return cls(storage, key, definition, run, places, stamps, basis, recipe, index)


def _within_run(cells: int, first: Any, end: Any, place: Any) -> Any:
    return (place == NOWHERE) | ((-first <= place) & (place <= cells - end))


def in_order(ids: Steps) -> Steps:
    """The patch that places `ids` on cells 0, 1, 2 and so on."""
    firsts, ends, _ = ids.ranges()
    return Steps.of_ranges(firsts, ends, starts_of(ends - firsts)[:-1] - firsts, UNSET)


def chunk_numbers(sizes: Ints) -> Steps:
    """Which chunk holds each cell, given how many each holds."""
    return Steps(starts_of(sizes)[1:-1], np.arange(max(len(sizes), 1)))
