"""A dataset: a pointer to one version, which moves when it is written to."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple

from batchwell.store import commit
from batchwell.store.columns import Schema
from batchwell.store.errors import ReadOnlyError
from batchwell.store.format.log import require_entry
from batchwell.store.format.manifest import Root
from batchwell.store.snapshot import Snapshot
from batchwell.store.storage import Location, storage_at
from batchwell.store.view import View
from batchwell.store.writer import Writer


class Version(NamedTuple):
    """One line of a dataset's history."""

    version: int
    time: datetime
    message: str
    rows: int


class Dataset(View):
    """A stored dataset. It keeps its version until its own `write`, whatever other writers do."""

    source: Snapshot

    def __init__(self, snapshot: Snapshot, *, writable: bool = True) -> None:
        super().__init__(snapshot)
        self._writable = writable

    @property
    def version(self) -> int:
        return self.source.entry.version

    @property
    def location(self) -> str:
        return self.source.storage.location

    @contextmanager
    def write(self, message: str = "") -> Iterator[Writer]:
        """Makes one commit of all that the block adds, or none if it raises or adds nothing.

        The commit is durable when the block ends. It lands after those of other writers.
        """
        if not self._writable:
            raise ReadOnlyError(
                f"Version {self.version} of {self.location} was opened by number, so it is "
                "read-only. To write, open the dataset without a version."
            )
        # With a schema of its own, in case the caller has changed a list of class names in ours.
        base = Snapshot(self.source.storage, self.source.entry)
        change = commit.Commit(base.storage, base, base.schema, message)
        with change as writer:
            yield writer
        if change.result.entry.version > self.version:  # A write that overlapped may be ahead.
            self.source = change.result

    def log(self) -> list[Version]:
        """The versions up to this one, newest first."""
        entries = (require_entry(self.source.storage, n) for n in range(self.version, -1, -1))
        return [Version(e.version, e.time, e.message, Root.from_json(e.root).rows) for e in entries]

    def __repr__(self) -> str:
        place = f"{self.location}, version {self.version}"
        return f"<Dataset {place}: {len(self)} rows, {dict(self.schema)}>"


def create(location: Location, schema: Schema) -> Dataset:
    """Starts an empty dataset in a new folder, or at `memory://name`. It overwrites nothing."""
    return Dataset(commit.create(storage_at(location), schema))


def open(location: Location, version: int | None = None) -> Dataset:
    """Opens the latest version of a dataset, or the read-only version of that number."""
    return Dataset(Snapshot.open(storage_at(location), version), writable=version is None)
