"""Removes what no version needs. It works on any store, given what its roots reach."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.store.errors import CorruptDataError, OptionError, StorageError, whole
from batchwell.store.format import log
from batchwell.store.format.log import Entry
from batchwell.store.format.packs import PACK_NAME, Span
from batchwell.store.format.steps import Steps
from batchwell.store.history.landing import Landing
from batchwell.store.history.refs import merge_bases
from batchwell.store.storage import Storage
from batchwell.store.storage.local import STAGING

Reach: TypeAlias = Callable[[Mapping[str, Any], set[Span]], Iterable[Span]]
"""Gives a root's spans. It may leave out those under the spans in the set, and add to the set."""

GRACE = timedelta(days=7)


class Collected(NamedTuple):
    """The versions that `gc` dropped, and the objects that it deleted; or would have."""

    versions: list[int]
    objects: list[str]
    freed_bytes: int


def collect(
    storage: Storage,
    reach: Reach,
    *,
    keep_last: int | None = None,
    older_than: timedelta | None = None,
    grace: timedelta = GRACE,
    dry_run: bool = False,
) -> Collected:
    """See `Dataset.gc`."""
    for option, value in {"grace": grace, "older_than": older_than}.items():
        unset = value is None and option == "older_than"
        if not unset and not (isinstance(value, timedelta) and value >= timedelta(0)):
            raise OptionError(f"{option} is a timedelta that is not negative, not {value!r}.")
    count = None if keep_last is None else whole("keep_last", keep_last)
    with Landing(storage, log.last_entry(storage)) as landing:
        collector = _Collector(landing, reach, count, older_than, grace, dry_run)
        landing.land(collector.entry_after)
    found = collector.result()
    # Only now: the log says what will go, so no writer that needs it can still land.
    for name in () if dry_run else found.objects:
        storage.delete(name)
    return found


class _Collector:
    """After a lost race it only spares more, so a retry costs just the entries that are new."""

    def __init__(
        self,
        landing: Landing,
        reach: Reach,
        keep_last: int | None,
        older_than: timedelta | None,
        grace: timedelta,
        dry_run: bool,
    ) -> None:
        self._storage, self._packs, self._reach = landing.storage, landing.packs, reach
        self._keep_last, self._dry_run = keep_last, dry_run
        self._drops = keep_last is not None or older_than is not None
        self._now, self._older_than = datetime.now(UTC), older_than or timedelta(0)
        self._stale_before = time.time() - grace.total_seconds()
        self._parents: dict[int, Sequence[int]] = {}
        self._next = 0
        self._old: set[int] = set()
        self._needed: set[str] = set()
        self._seen_pages: set[Span] = set()
        self._garbage: dict[str, int] | None = None
        self._sweep: Span | None = None

    def entry_after(self, last: Entry) -> Entry | None:
        self._catch_up(last)
        if self._garbage is None:
            self._find_garbage()
        if self._dry_run or not (self._old or self._sweep):
            return None
        dropped = Steps.of_ranges(*np.array(last.state.dropped, np.int64).reshape(-1, 2).T)
        dropped = dropped | Steps.of_ids(np.array(list(self._old), np.int64))
        entry = last.next("Collect garbage.", dropped=np.stack(dropped.ranges()[:2], 1).tolist())
        if self._sweep is None:
            return entry
        sweep = {"span": self._sweep, "previous": last.state.last_sweep}
        return replace(entry, sweep=sweep, state=replace(entry.state, last_sweep=entry.version))

    def result(self) -> Collected:
        sizes = {name: n for name, n in (self._garbage or {}).items() if name not in self._needed}
        versions = [number for number in sorted(self._old) if self._is_version(number)]
        return Collected(versions, sorted(sizes), sum(sizes.values()))

    def _catch_up(self, last: Entry) -> None:
        state, spared = last.state, self._spared(last)
        for number in range(self._next, last.version + 1):
            if not state.has_dropped(number):
                entry = self._read(number)
                may_go = self._drops and self._garbage is None and number not in spared
                # Entries that are no version join the range, which keeps the list of them short.
                if may_go and (self._now - entry.time > self._older_than or entry.root is None):
                    self._old.add(number)
                else:
                    self._keep(entry)
            self._next = number + 1
        for number in self._old & spared:
            self._keep(self._read(number))
        self._old = {n for n in self._old - spared if not state.has_dropped(n)}
        if not any(map(self._is_version, self._old)):
            self._old.clear()
        self._needed.update(view["span"][0] for view in state.views.values())
        number = state.last_sweep
        while number:  # A writer of any age may have to look at these lists.
            sweep = log.sweep_at(self._storage, number)
            self._needed.add(sweep["span"][0])
            number = sweep["previous"]

    def _spared(self, last: Entry) -> set[int]:
        if not self._drops:
            return set()
        heads = last.state.branches.values()
        spared = {*last.state.tags.values(), *(v["version"] for v in last.state.views.values())}
        for pair in combinations(set(heads), 2):  # Or those branches could never be merged.
            spared.update(merge_bases(self._parents_of, *pair))
        for version in heads:
            line = [version]
            while len(line) < (self._keep_last or 1) and (parents := self._parents_of(line[-1])):
                line.append(parents[0])
            spared.update(line)
        return spared

    def _find_garbage(self) -> None:
        freed: set[str] = set()
        pages = set(self._seen_pages)
        for number in filter(self._is_version, self._old):
            with suppress(StorageError, CorruptDataError):  # Its packs then go once they are stale.
                spans = self._reach(self._read(number).root or {}, pages)
                freed.update(span.pack for span in spans)
        garbage = {
            name: size
            for name, size, written in chain(*map(self._storage.listing, ["data/", STAGING]))
            if name not in self._needed
            and (name in freed or (written <= self._stale_before and _is_ours(name)))
        }
        # No version has named these, so a slow writer may yet mean to.
        strays = [name for name in garbage if name not in freed and PACK_NAME.fullmatch(name)]
        if strays and not self._dry_run:
            self._sweep = self._packs.add_json(strays)
            self._packs.flush()
        self._garbage = garbage

    def _keep(self, entry: Entry) -> None:
        if entry.root is not None:
            self._needed.update(span.pack for span in self._reach(entry.root, self._seen_pages))

    def _read(self, number: int) -> Entry:
        entry = log.require_entry(self._storage, number)
        self._parents[number] = entry.parents
        return entry

    def _parents_of(self, number: int) -> Sequence[int]:
        return self._parents[number] if number in self._parents else self._read(number).parents

    def _is_version(self, number: int) -> bool:
        return number == 0 or bool(self._parents[number])


def _is_ours(name: str) -> bool:
    return bool(PACK_NAME.fullmatch(name)) or name.startswith(STAGING)
