"""The three-way merge, by row and cell. It also rebases an edit that lost a race."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, TypeAlias

from batchwell.store.format.packs import PackWriter
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import NOWHERE, StoredColumn, new_stamp
from batchwell.store.history.conflicts import Conflicts
from batchwell.store.history.diff import differing, rewritten

Side: TypeAlias = Literal["ours", "theirs"]


@dataclass
class _Pair:
    """A column of the result, as each side has it. One that a side lacks is null in its rows."""

    name: str
    ours: StoredColumn | None
    theirs: StoredColumn | None


class Merge:
    """`root` keeps our column order and label numbers, and settles `conflicts` as `prefer` says.

    With several `bases`, a side counts as having changed whatever differs from any of them.
    """

    def __init__(
        self, bases: Sequence[Root], ours: Root, theirs: Root, prefer: Side, packs: PackWriter
    ) -> None:
        self._bases, self._ours, self._theirs, self._packs = bases, ours, theirs, packs
        self._prefers_ours, self._stamp = prefer == "ours", new_stamp()
        self._known: Steps = reduce(operator.or_, (base.ids for base in bases))
        self.conflicts = Conflicts()
        pairs = self._named_apart(self._pairs())
        ids = self._rows(pairs)
        columns = {pair.name: self._column(pair, ids) for pair in pairs}
        present = ours.present.with_values(ids & ~ours.ids, 1).with_values(ours.ids & ~ids, 0)
        self.root = Root(columns, present, ids.count())
        if not columns:
            self.conflicts.add_column("", "Between them, the sides dropped every column")
            self.root = ours if self._prefers_ours else theirs

    def _pairs(self) -> list[_Pair]:
        pairs, theirs = [], dict(self._theirs.columns)
        for name, column in self._ours.columns.items():
            if their_name := self._theirs.name_of(column.key):
                name = self._name(column, name, their_name)
                pairs.append(self._paired(name, column, theirs.pop(their_name)))
            elif name in theirs and self._is_new(column) and self._is_only_theirs(theirs[name]):
                pairs.append(self._paired(name, column, theirs.pop(name)))
            elif self._stays(name, column, self._ours):
                pairs.append(_Pair(name, column, None))
        kept = (item for item in theirs.items() if self._stays(*item, self._theirs))
        return pairs + [_Pair(name, None, column) for name, column in kept]

    def _is_new(self, column: StoredColumn) -> bool:
        return not any(base.name_of(column.key) for base in self._bases)

    def _is_only_theirs(self, column: StoredColumn) -> bool:
        return self._is_new(column) and not self._ours.name_of(column.key)

    def _is_renamed(self, name: str, column: StoredColumn) -> bool:
        return any(base.name_of(column.key) not in (name, None) for base in self._bases)

    def _name(self, column: StoredColumn, ours: str, theirs: str) -> str:
        if ours == theirs or not (self._is_renamed(theirs, column) or self._is_new(column)):
            return ours
        if not (self._is_renamed(ours, column) or self._is_new(column)):
            return theirs
        self.conflicts.add_column(ours, f"One column was renamed both {ours!r} and {theirs!r}")
        return ours if self._prefers_ours else theirs

    def _paired(self, name: str, ours: StoredColumn, theirs: StoredColumn) -> _Pair:
        if ours.definition.json == theirs.definition.json:
            return _Pair(name, ours, theirs)
        if united := ours.type.united(theirs.type):
            return _Pair(name, ours.retyped(united), theirs)
        self.conflicts.add_column(name, f"Column {name!r} is both {ours.type} and {theirs.type}")
        return _Pair(name, ours, None) if self._prefers_ours else _Pair(name, None, theirs)

    def _stays(self, name: str, column: StoredColumn, side: Root) -> bool:
        """Whether the result has a column that only this side has."""
        if self._is_new(column):
            return True
        if not self._is_renamed(name, column) and not self._edited(column, side.ids & self._known):
            return False
        self.conflicts.add_column(name, f"Column {name!r} was both dropped and changed")
        return self._prefers_ours == (side is self._ours)

    def _named_apart(self, pairs: list[_Pair]) -> list[_Pair]:
        """Where two columns end up with one name, the preferred side's names all stand."""
        names = [pair.name for pair in pairs]
        if len(set(names)) == len(names):
            return pairs
        for name in {name for name in names if names.count(name) > 1}:
            self.conflicts.add_column(name, f"Two columns were named {name!r}")
        side, owners = self._ours if self._prefers_ours else self._theirs, {}
        for pair in pairs:
            if column := (pair.ours if self._prefers_ours else pair.theirs):
                pair.name = side.name_of(column.key) or pair.name
                owners[pair.name] = pair
        return [pair for pair in pairs if owners.setdefault(pair.name, pair) is pair]

    def _rows(self, pairs: list[_Pair]) -> Steps:
        ours, theirs = self._ours.ids, self._theirs.ids
        ids: Steps = (ours & theirs) | ((ours | theirs) & ~self._known)
        for is_ours, deleted in (True, ours & ~ids), (False, theirs & ~ids):
            for pair in pairs if deleted else ():
                column = pair.ours if is_ours else pair.theirs
                # Filling a new or a derived column is no reason to keep a row.
                if column is None or column.recipe or self._is_new(column):
                    continue
                if edited := self._edited(column, deleted):
                    sides = (column, None) if is_ours else (None, column)
                    self.conflicts.add_cells(pair.name, edited, *sides)
                    ids = ids | edited if is_ours == self._prefers_ours else ids
        return ids

    def _column(self, pair: _Pair, ids: Steps) -> StoredColumn:
        ours, theirs = pair.ours, pair.theirs
        if ours is None or theirs is None:
            [column] = filter(None, [ours, theirs])
            strangers = ids & ~(self._ours if ours else self._theirs).ids
            places = column.places.with_values(strangers, NOWHERE)
            stamps = column.stamps.with_values(strangers, self._stamp)
            return replace(column, places=places, stamps=stamps)
        taken = self._taken(pair.name, ours, theirs) | (ids & ~self._ours.ids)
        column = self._with_recipe_and_index(ours, theirs)
        if not taken:
            return column
        marks = theirs.stamps.steps if ours.key == theirs.key else Steps.constant(self._stamp)
        return replace(
            column.taking(theirs, taken, self._packs),
            stamps=ours.stamps.following(marks, taken),
            basis=ours.basis.following(theirs.basis.steps, taken),
        )

    def _taken(self, name: str, ours: StoredColumn, theirs: StoredColumn) -> Steps:
        """The rows of both sides that get their value."""
        if not (apart := rewritten(ours, theirs, self._ours.ids & self._theirs.ids)):
            return apart
        touched = self._edited(ours, apart, by_value=False)
        contested = differing(ours, theirs, self._edited(theirs, touched, by_value=False))
        ours_edited = self._edited(ours, contested)
        if clashes := self._edited(theirs, ours_edited):
            self.conflicts.add_cells(name, clashes, ours, theirs)
        taken: Steps = (apart & ~touched) | (contested & ~ours_edited)
        return taken if self._prefers_ours else taken | clashes

    def _edited(self, column: StoredColumn, ids: Steps, *, by_value: bool = True) -> Steps:
        """Those of `ids` that were changed since a base, or if not `by_value` written at all."""
        edited: Steps = ids & ~self._known
        for base in self._bases:
            name = base.name_of(column.key)
            before = base.columns[name] if name else StoredColumn.new(column.storage, column.type)
            edited = edited | (differing if by_value else rewritten)(before, column, ids & base.ids)
        return edited

    def _with_recipe_and_index(self, ours: StoredColumn, theirs: StoredColumn) -> StoredColumn:
        """A recipe or an index knows which rows it is right for, so either side's would do."""
        if ours.key != theirs.key:
            return replace(ours, recipe=ours.recipe or theirs.recipe)
        name = self._bases[0].name_of(ours.key)
        base = self._bases[0].columns[name] if name else ours
        recipe = (theirs if ours.recipe == base.recipe else ours).recipe
        return replace(
            ours, recipe=recipe, index=(theirs if ours.index == base.index else ours).index
        )
