"""Copies a store of any kind with its history, so that the copy is the same store."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from batchwell.store.errors import (
    ConflictError,
    CorruptDataError,
    ExistsError,
    NotFoundError,
    StorageError,
)
from batchwell.store.format import log
from batchwell.store.format.log import Entry, State, entry_name
from batchwell.store.format.packs import PACK_NAME
from batchwell.store.history.landing import occupied
from batchwell.store.history.needs import Needs
from batchwell.store.history.refs import is_logged
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.storage import Location, MemoryStorage, Storage, storage_at
from batchwell.store.storage.runtime import run_each

ATTEMPTS = 5
REQUESTS = 32
FLIGHT_BYTES = 128 << 20
"""Packs travel together up to this size. A larger one travels alone."""

_ENTRY_NAME = re.compile(r"log/([0-9]{12})")


class Copied(NamedTuple):
    """The log entry that the copy now ends at; and the entries and packs that it took."""

    version: int
    entries: int
    packs: int
    sent_bytes: int


def copy(source: Location, dest: Location, *, progress: bool = True) -> Copied:
    """Makes `dest` the same store as `source` is now, with its versions, names and indexes.

    It sends only what is missing, so running it again resumes a copy, or brings one up to date.
    Whenever it stops, `dest` is whole: as the source once was, or no dataset yet.
    """
    here, there = storage_at(source).uncached(), storage_at(dest).uncached()
    sent: dict[str, int] = {}
    for _ in range(ATTEMPTS):
        job = _Copy(here, there, sent, progress)
        try:
            return job.run()
        except StorageError:
            now, then = log.last_entry(here).state, job.last.state
            # Unless `gc` has run meanwhile, and removed what no version needs any more.
            if (now.dropped, now.last_sweep) == (then.dropped, then.last_sweep):
                raise
    raise ConflictError(
        f"gc dropped versions of {here.location} faster than they could be copied. "
        "Keep more of them, and copy again."
    )


class _Copy:
    """One attempt, up to the entry that was `last` when it began. Making it changes nothing."""

    def __init__(
        self, source: Storage, dest: Storage, sent: dict[str, int], progress: bool
    ) -> None:
        """`sent` has the sizes of the packs that all attempts have stored."""
        self._source, self._dest, self._sent, self._progress = source, dest, sent, progress
        self._tip: Entry | None = None
        with suppress(NotFoundError):  # Before the source's, which another copy could overtake.
            self._tip = log.last_entry(dest)
        self.last = log.last_entry(source)
        self._sizes, self._held = _inventory(dest, started=self._tip is not None)
        if newest := log.require_entry(dest, max(self._held)) if self._held else self._tip:
            self._check_same_store(newest)
        self._numbers = range(self._tip.version + 1 if self._tip else 0, self.last.version + 1)
        self._needs = Needs(source, self.last.state.kind)
        self._sealed = MemoryStorage()  # The entries as they are stored, which is compact.
        self._sealed.location = source.location

    def run(self) -> Copied:
        with progress_bar("Reading the log", len(self._numbers), self._progress) as advance:
            run_each(partial(self._read_entry, advance), self._numbers, REQUESTS)
        if not is_logged(self._source, self.last):
            raise ConflictError(f"{self._source.location} was replaced during the copy.")
        self._send_packs()
        with progress_bar("Writing the log", len(self._numbers), self._progress) as advance:
            if self._tip:
                self._extend_log(self._tip.state, advance)
            else:
                self._start_log(advance)
        log.write_hint(self._dest, self.last.version)
        sent, before = self._sent.copy(), self._tip or self.last
        abandoned = sent.keys() - self._needs.packs.keys()
        if abandoned or before.state.dropped != self.last.state.dropped:
            _free_dropped(self._dest, before, self.last, abandoned)
        return Copied(self.last.version, len(self._numbers), len(sent), sum(sent.values()))

    def _check_same_store(self, newest: Entry) -> None:
        source, dest = self._source.location, self._dest.location
        if newest.state.origin != self.last.state.origin:
            raise ExistsError(f"{dest} holds another {newest.state.kind} than {source}.")
        if not is_logged(self._source, newest):
            raise self._diverged(newest)

    def _diverged(self, theirs: Entry) -> ConflictError:
        return ConflictError(
            f"{self._dest.location} has gone its own way: its change number {theirs.version} "
            f"({theirs.message!r}) is not in {self._source.location}. Copy to a new place."
        )

    def _read_entry(self, advance: Advance, number: int) -> None:
        if (data := self._source.read(name := entry_name(number))) is not None:
            self._sealed.create(name, [data])
        entry = log.require_entry(self._sealed, number)
        if not self.last.state.has_dropped(number):
            self._needs.add_version(entry)
        self._needs.add_lists(entry, self.last)
        advance(1)

    def _send_packs(self) -> None:
        sizes = {pack: self._needs.size(pack) for pack in self._needs.packs}
        missing = [pack for pack, size in sizes.items() if self._sizes.get(pack, -1) < size]
        missing.sort(key=sizes.__getitem__)

        def send(advance: Advance, pack: str) -> None:
            data = self._needs.read(pack)
            if pack in self._sizes:  # Another tool left it cut off.
                self._dest.delete(pack)
            self._dest.create(pack, [data])
            self._sent[pack] = len(data)
            advance(sizes[pack])

        def at_once(pack: str) -> int:
            return min(FLIGHT_BYTES >> sizes[pack].bit_length(), REQUESTS)

        with progress_bar("Copying", sum(sizes[p] for p in missing), self._progress) as advance:
            for threads, packs in groupby(missing, at_once):
                run_each(partial(send, advance), list(packs), threads)

    def _start_log(self, advance: Advance) -> None:
        """There is no dataset until entry 0 exists, so all the others can go first, together."""

        def send(number: int) -> None:
            if number not in self._held:
                self._create(number, self._sealed.objects[entry_name(number)])
            advance(1)

        # Entry 1 goes alone, so that of two copies of different stores, one stops at once.
        for numbers in self._numbers[1:2], self._numbers[2:], self._numbers[:1]:
            run_each(send, numbers, REQUESTS)

    def _extend_log(self, state: State, advance: Advance) -> None:
        """One by one: a gap could be filled by a writer, whose commit the rest would then bury."""
        for number in self._numbers:
            entry = log.require_entry(self._sealed, number)
            if (state := _held_back(entry, state, self.last.state)) != entry.state:
                self._sealed.delete(entry_name(number))
                log.publish(self._sealed, replace(entry, state=state))
            self._create(number, self._sealed.objects[entry_name(number)])
            advance(1)

    def _create(self, number: int, sealed: bytes) -> None:
        if not self._dest.create(entry_name(number), [sealed]):
            theirs = log.require_entry(self._dest, number)
            if not is_logged(self._sealed, theirs):
                raise self._diverged(theirs)


def _inventory(dest: Storage, *, started: bool) -> tuple[dict[str, int], set[int]]:
    """The sizes of its packs; and if it is no dataset yet, the entries that a copy has left."""
    sizes, entries = {}, set()
    for name, size, _ in dest.listing("data/" if started else ""):
        if PACK_NAME.fullmatch(name):
            sizes[name] = size
        elif entry := _ENTRY_NAME.fullmatch(name):
            entries.add(int(entry[1]))
        elif not (started or name == log.HINT or name.rpartition("/")[2].startswith(".")):
            raise occupied(dest, name)
    return sizes, entries


def _held_back(entry: Entry, before: State, final: State) -> State:
    """The entry's state, less what the copy lacks, for as long as the entry is its last.

    A version that the source has dropped since arrives as dropped, and names that would lead to
    it stay where they were `before`.
    """
    state, number = entry.state, entry.version
    if state.dropped != final.dropped:
        dropped = [list(pair) for pair in before.dropped]
        if final.has_dropped(number):
            first = dropped.pop()[0] if dropped and dropped[-1][1] == number else number
            dropped.append([first, number + 1])
        state = replace(state, dropped=dropped)

    def usable(group: str) -> Iterator[tuple[str, Any]]:
        old: Mapping[str, Any] = getattr(before, group)
        for name, to in getattr(state, group).items():
            if to in final.views.values() if group == "views" else not state.has_dropped(to):
                yield name, to
            elif name in old:
                yield name, old[name]

    names: dict[str, Any] = {group: dict(usable(group)) for group in ("branches", "tags", "views")}
    return replace(state, **names)


def _free_dropped(storage: Storage, before: Entry, last: Entry, abandoned: set[str]) -> None:
    """Deletes what only dropped versions used, whether they had arrived or were on their way."""
    kept, dropped = Needs(storage, last.state.kind), Needs(storage, last.state.kind)

    def note(number: int) -> None:
        entry = log.require_entry(storage, number)
        kept.add_lists(entry, last)
        if not last.state.has_dropped(number):
            kept.add_version(entry)
        elif number <= before.version and not before.state.has_dropped(number):
            with suppress(StorageError, CorruptDataError):  # Another copy may be deleting them.
                dropped.add_version(entry)

    run_each(note, range(last.version + 1), REQUESTS)
    run_each(storage.delete, list(abandoned.union(dropped.packs).difference(kept.packs)), REQUESTS)
