"""Folds small chunks and edits together, so that reads are as quick as after one large write."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batchwell.store.format.chunks import CHUNK_CELLS
from batchwell.store.format.definition import Definition
from batchwell.store.format.manifest import Ref, Run
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps, where
from batchwell.store.format.stored_column import NOWHERE, StoredColumn, chunk_numbers, in_order
from batchwell.store.history.diff import rewritten


def compacted(root: Root, packs: PackWriter, *, everything: bool) -> dict[str, StoredColumn]:
    """By key, the columns that gain from it, with their cells in row order and no others."""
    columns = {}
    for column in root.columns.values():
        held = root.ids & (column.places.steps != NOWHERE)
        before = column.run.chunks(column.storage)
        after = list(_chunks(column, before, held, packs, everything))
        if after != before or everything:
            places = column.places.holding(where(held, in_order(held), NOWHERE))
            columns[column.key] = replace(column, run=Run((), after), places=places)
    return columns


def _chunks(
    column: StoredColumn, chunks: list[Ref], held: Steps, packs: PackWriter, everything: bool
) -> Iterator[Ref]:
    """The chunks that can stay, and new ones for the rows between them."""
    count, to_ids = held.count(), held.ranks()
    to_cells = (to_ids + to_ids.then(column.places.steps)).within(0, count)
    sizes = np.array([chunk.cells for chunk in chunks], np.int64)
    holders = to_cells.then(chunk_numbers(sizes)).within(0, count)
    bounds = np.union1d(np.concatenate([to_cells.edges, holders.edges]), [0, count])
    holder = holders.at(bounds[:-1])
    whole = np.diff(bounds) == sizes[holder]
    halves = CHUNK_CELLS / 2, column.type.chunk_bytes / 2
    large = np.array([c.cells >= halves[0] or c.value_bytes >= halves[1] for c in chunks], bool)
    good = np.concatenate([[True], whole & large[holder], [True]])
    # A small chunk stays if there is nothing beside it to fold it with.
    stays = whole & (good[1:-1] | (good[:-2] & good[2:])) & (not everything)
    done = 0
    for piece in [*np.flatnonzero(stays).tolist(), len(holder)]:
        if done < bounds[piece]:
            ids = to_ids.moved(np.arange(done, bounds[piece]))
            yield from column.rewritten(ids, column.type, packs)
        if piece < len(holder):
            yield chunks[holder[piece]]
            done = bounds[piece + 1]


def with_compacted(
    base: Root, columns: dict[str, StoredColumn], tip: Root, packs: PackWriter, *, everything: bool
) -> Root:
    """`tip` with the `columns` compacted from `base`, and all that it has changed since."""
    result = {}
    for name, column in tip.columns.items():
        tidy = columns.get(column.key)
        if tidy and column.type.reads(tidy.type):
            changed = (tip.ids & ~base.ids) | rewritten(tidy, column, tip.ids)
            tidy = replace(column, run=tidy.run, places=tidy.places).taking(column, changed, packs)
            stamps, basis = column.stamps.pruned(tip.ids), column.basis.pruned(tip.ids)
            column = replace(tidy, stamps=stamps, basis=basis)
        if everything:  # An index holds the vectors of deleted rows too.
            column = replace(
                column, definition=Definition.of(column.storage, column.type), index=None
            )
        result[name] = column
    return Root(result, tip.present.folded(), tip.rows)
