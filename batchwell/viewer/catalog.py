"""The versions that the page can show, and the rows that a query selects of one.

A name such as "main" moves, so the page first turns it into a pin, which never does. All else is
asked for by pin: a selection is of one version throughout, and a browser may keep its pictures.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import batchwell as bw
from batchwell.inspecting import vector_of, version_name
from batchwell.store.display.overlays import Classes
from batchwell.store.errors import one_of
from batchwell.store.format import log
from batchwell.store.history.diff import Diff
from batchwell.store.history.views import load_view
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import digest
from batchwell.store.sources.selection_file import Place, Selected
from batchwell.store.storage import storage_at
from batchwell.store.storage.local import full_path
from batchwell.store.threads import map_in_order

LISTED_VERSIONS = 100
CHANGES = ("changed", "added", "removed")

_STAMP_CHARACTERS = 16


@dataclass(frozen=True, eq=False)
class Pinned:
    """All the rows of a version, a saved view or another source."""

    pin: str
    view: bw.View

    @cached_property
    def classes(self) -> Classes:
        return Classes(self.view.schema.values())


class Query(NamedTuple):
    version: str
    """A pin, as `against` is."""
    filter: str = ""
    against: str = ""
    change: str = ""
    """Which rows of the diff, or else the first kind that it has."""
    like: int | None = None
    """The id of the row whose `k` nearest to find, `by` that column."""
    by: str = ""
    k: int = 100


class Comparison(NamedTuple):
    old: Pinned
    diff: Diff
    ids: Mapping[str, Any]
    """For each of `CHANGES`."""


class Found(NamedTuple):
    rows: bw.View
    of: Pinned
    """The version that the rows are of: for removed rows, the older one."""
    comparison: Comparison | None = None
    change: str = ""


class Catalog:
    """Safe across threads. It keeps only its last few answers, so its memory is bounded."""

    def __init__(self, rows: bw.View, place: Place) -> None:
        self._storage = rows.source.storage if isinstance(rows.source, Snapshot) else None
        # A selection keeps its table of ids, which any other source would make at every look-up.
        self._rows, self._run = rows if self._storage else rows[:], secrets.token_hex()
        self.title = place.location.rstrip("/").rpartition("/")[2]
        self.place = rows.source.place if isinstance(rows.source, Selected) else place
        self.at = lru_cache(4)(self._at)
        self.find = lru_cache(8)(self._find)
        self._compare = lru_cache(2)(self._comparison)

    @classmethod
    def of(cls, rows: bw.View, path: str, labels: str | None = None) -> "Catalog":
        """Of what was opened at `path`. The place that it notes holds from any folder."""
        if labels is not None and (file := full_path(labels)).exists():
            labels = str(file)
        elif labels is not None:
            labels = str(Path(storage_at(path).location, labels))
        return cls(rows, Place(storage_at(path).location, labels))

    def pin(self, name: str) -> str:
        """For a version's number, a branch, a tag or a saved view. With no name, for main."""
        view = self._open(name)
        is_version = isinstance(view, bw.Dataset)
        return self._stamp(view) + (str(view.source.versions()[0][1]) if is_version else name)

    def history(self) -> dict[str, Any] | None:
        """All names, and the latest versions of any branch. None if this is no dataset."""
        if (storage := self._storage) is None:
            return None

        def read(number: int) -> log.Entry | None:
            try:
                return log.read_entry(storage, number)
            except bw.CorruptDataError:  # It costs only that version.
                return None

        last = log.last_entry(storage)
        entries = map_in_order(read, range(last.version, -1, -1)[:LISTED_VERSIONS])
        return {
            "branches": list(last.state.branches),
            "tags": list(last.state.tags),
            "views": list(last.state.views),
            "versions": [
                {"number": entry.version, "branch": entry.branch, "message": entry.message[:200]}
                for entry in entries
                if entry and entry.root and not last.state.has_dropped(entry.version)
            ],
            "more": last.version >= LISTED_VERSIONS,
        }

    def _open(self, name: str) -> bw.View:
        if self._storage is None:
            if name:
                raise bw.OptionError(f"{self.title} is not a dataset, so it has no versions.")
            return self._rows
        try:
            return bw.open(self._storage, version_name(name) if name else None)
        except bw.NotFoundError:
            if name not in log.last_entry(self._storage).state.views:
                raise
        return load_view(self._storage, name)

    def _stamp(self, view: bw.View) -> str:
        # Files that are read in place may have changed since the last run.
        return digest((view.source.identity if self._storage else self._run).encode())

    def _at(self, pin: str) -> Pinned:
        view = self._open(pin[_STAMP_CHARACTERS:])
        if self._stamp(view) != pin[:_STAMP_CHARACTERS]:
            raise bw.NotFoundError("This page shows data that is no longer served. Reload it.")
        return Pinned(pin, view)

    def _find(self, query: Query) -> Found:
        new = self.at(query.version)
        found = Found(new.view, new)
        if query.against:
            comparison = self._compare(query.against, query.version)
            filled = (change for change in CHANGES if len(comparison.ids[change]))
            one_of("change", change := query.change or next(filled, CHANGES[0]), CHANGES)
            of = comparison.old if change == "removed" else new
            found = Found(of.view.by_id(comparison.ids[change]), of, comparison, change)
        rows = found.rows.filter(query.filter) if query.filter.strip() else found.rows
        if query.like is not None:
            rows = rows.search(query.by, vector_of(found.of.view, query.by, query.like), k=query.k)
        return found._replace(rows=rows)

    def _comparison(self, old_pin: str, new_pin: str) -> Comparison:
        old, new = self.at(old_pin), self.at(new_pin)
        if not isinstance(old.view, bw.Dataset) or not isinstance(new.view, bw.Dataset):
            raise bw.OptionError("Only versions can be compared, and a saved view is not one.")
        diff = new.view.diff(old.view)
        changed = np.unique(np.concatenate([diff.added[:0], *diff.changed.values()]))
        ids = dict(zip(CHANGES, (changed, diff.added, diff.removed), strict=True))
        return Comparison(old, diff, ids)
