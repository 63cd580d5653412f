"""Finding a version by branch, tag, number or time. It works on any store, whatever its roots."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

from batchwell.store.errors import CorruptDataError, NotFoundError, OptionError, suggest, whole
from batchwell.store.format import log
from batchwell.store.format.log import MAIN, Entry
from batchwell.store.storage import Storage

VersionName: TypeAlias = int | str
"""A version's number, a tag, or a branch."""


class Found(NamedTuple):
    entry: Entry
    last: Entry
    branch: str | None
    """The branch, if that is how the version was asked for, and as it is now."""


def find(
    storage: Storage, kind: str, name: VersionName | None = None, asof: datetime | None = None
) -> Found:
    """The version `name`, or the latest of main. With `asof`, what the name meant at that time."""
    if name is None or isinstance(name, str):
        found = _by_name(storage, MAIN if name is None else name, asof)
    elif asof is None:
        found = _by_number(storage, whole("version", name, 0))
    else:
        raise OptionError("Give a version's number or asof, not both.")
    if found.entry.state.kind != kind:
        raise OptionError(f"{storage.location} is a {found.entry.state.kind}, not a {kind}.")
    check_kept(storage, found.last, found.entry.version)
    return found


def _by_name(storage: Storage, name: str, asof: datetime | None) -> Found:
    then = last = log.last_entry(storage)
    if asof is not None:
        then = _entry_at(storage, last, asof)
    names = {**then.state.branches, **then.state.tags}
    if name not in names:
        when = f" as of {asof}" if asof else ""
        hint = "It is a saved view." if name in then.state.views else suggest(name, names)
        if name.isdecimal():
            hint = "Give a version's number as an integer."
        raise NotFoundError(f"{storage.location} has no branch or tag {name!r}{when}. {hint}")
    entry = then if names[name] == then.version else log.require_entry(storage, names[name])
    return Found(entry, last, name if asof is None and name in last.state.branches else None)


def _by_number(storage: Storage, version: int) -> Found:
    if (entry := log.read_entry(storage, version)) is None:
        if version > (last := log.last_entry(storage)).version:
            latest = max(last.state.branches.values())
            raise NotFoundError(
                f"{storage.location} has no version {version}. The latest is {latest}."
            )
        entry = log.require_entry(storage, version)
    if entry.root is None:
        raise NotFoundError(
            f"{storage.location} has no version {version}. "
            f"That number went to a change of no data: {entry.message}"
        )
    last = entry
    with suppress(CorruptDataError):  # Older versions outlive damage to a newer entry.
        last = log.last_entry(storage)
    return Found(entry, last, None)


def _entry_at(storage: Storage, last: Entry, asof: datetime) -> Entry:
    if not isinstance(asof, datetime):
        raise OptionError(f"asof is a datetime, not {asof!r}.")
    try:
        moment = asof if asof.tzinfo else asof.astimezone()  # As `datetime.now()` means it.
    except (OverflowError, ValueError):  # The first or the last day there is, in whatever zone.
        moment = asof.replace(tzinfo=UTC)
    numbers = range(last.version + 1)
    count = bisect_right(numbers, moment, key=lambda n: log.require_entry(storage, n).time)
    if not count:
        created = log.require_entry(storage, 0).time
        raise NotFoundError(f"{storage.location} was created at {created}, after {moment}.")
    return log.require_entry(storage, count - 1)


def is_logged(storage: Storage, entry: Entry) -> bool:
    """Whether the log has this very entry. A copy or a replacement may have gone another way."""
    found = log.read_entry(storage, entry.version)
    return found is not None and found.token == entry.token


def check_kept(storage: Storage, last: Entry, version: int) -> None:
    if last.state.has_dropped(version):
        raise NotFoundError(f"Version {version} of {storage.location} was dropped by gc.")


def ancestors(storage: Storage, entry: Entry) -> Iterator[Entry]:
    """`entry` and every version that led to it, newest first."""
    waiting: set[int] = set()
    while True:
        yield entry
        if not (waiting := waiting.union(entry.parents) - {entry.version}):
            return
        entry = log.require_entry(storage, max(waiting))


def merge_bases(parents_of: Callable[[int], Sequence[int]], ours: int, theirs: int) -> list[int]:
    """The versions that led to both, and to no other that did. Crossed merges give several."""
    first, second, outdated = 1, 2, 4
    marks = {ours: first}
    marks[theirs] = marks.get(theirs, 0) | second
    waiting, bases = sorted(-version for version in marks), []
    # Parents have lower numbers, so a version has all its marks by the time that it is the highest.
    while any(marks[-version] < outdated for version in waiting):
        version = -heapq.heappop(waiting)
        if (mark := marks[version]) == first | second:
            bases.append(version)
            mark |= outdated
        for parent in parents_of(version):
            if parent not in marks:
                heapq.heappush(waiting, -parent)
            marks[parent] = marks.get(parent, 0) | mark
    return bases
