"""The commits that are made of other versions, and the list of versions."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import NamedTuple

from batchwell.store.errors import NotFoundError, one_of
from batchwell.store.format import log
from batchwell.store.format.root import Root
from batchwell.store.history import refs
from batchwell.store.history.compact import compacted, with_compacted
from batchwell.store.history.head import Head
from batchwell.store.history.merge import Merge, Side
from batchwell.store.snapshot import Snapshot


class Version(NamedTuple):
    """One line of a dataset's history."""

    version: int
    time: datetime
    message: str
    rows: int
    branch: str | None
    """Where it was committed."""
    parents: list[int]
    tags: list[str]
    dropped: bool


def versions(snapshot: Snapshot) -> Iterator[Version]:
    state = log.last_entry(snapshot.storage).state
    tags: dict[int, list[str]] = {}
    for name, number in state.tags.items():
        tags.setdefault(number, []).append(name)
    for entry in refs.ancestors(snapshot.storage, snapshot.entry):
        number, rows = entry.version, len(Snapshot(snapshot.storage, entry))
        named = tags.get(number, []), state.has_dropped(number)
        yield Version(
            number, entry.time, entry.message, rows, entry.branch, [*entry.parents], *named
        )


def restore(head: Head, old: Snapshot, message: str) -> Head:
    head.check_writable(message)

    def change(tip: Snapshot, _: int) -> Root:
        head.check_is_tip(tip)
        return old.root

    with head.landing() as landing:
        return head.commit(landing, message, change, needs=[old.entry.version])


def merge(head: Head, other: Snapshot, prefer: Side | None, message: str) -> Head:
    head.check_writable(message)
    if prefer is not None:
        one_of("prefer", prefer, ["ours", "theirs"])
    storage, theirs = other.storage, other.entry.version
    parents_of = cache(lambda version: log.require_entry(storage, version).parents)

    def change(tip: Snapshot, _: int) -> Root | None:
        bases = refs.merge_bases(parents_of, tip.entry.version, theirs)
        if bases == [theirs]:
            return None
        if bases == [tip.entry.version] and _keeps_numbers(other, tip):
            return other.root
        try:
            roots = [Snapshot.open(storage, base).root for base in bases]
        except NotFoundError as error:
            raise error.within("The merge needs the last version that both sides share") from None
        merging = Merge(roots, tip.root, other.root, prefer or "ours", landing.packs)
        if prefer is None:
            lead = f"Version {theirs} conflicts with the branch {head.branch!r}."
            advice = 'Fix them on either side, or set prefer (--prefer) to "ours" or "theirs".'
            merging.conflicts.check(lead, ("in ours", "in theirs"), advice)
        return merging.root

    with head.landing() as landing:
        return head.commit(landing, message, change, merged=[theirs])


def _keeps_numbers(new: Snapshot, old: Snapshot) -> bool:
    """Whether labels mean the same. If the other side has merged ours, it may have renumbered."""
    names = ((new.root.name_of(column.key), column) for column in old.root.columns.values())
    return all(new.schema[name].reads(column.type) for name, column in names if name)


def compact(head: Head, *, everything: bool) -> Head:
    head.check_writable(message := "Compact")
    base = head.snapshot.root
    with head.landing() as landing:
        if not (columns := compacted(base, landing.packs, everything=everything)):
            return head
        landing.packs.flush()

        def change(tip: Snapshot, _: int) -> Root:
            return with_compacted(base, columns, tip.root, landing.packs, everything=everything)

        return head.commit(landing, message, change, needs=[head.version])
