"""A dataset: a pointer to one version, which moves when it is written to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeAlias

from batchwell.store.columns import ColumnType, Schema
from batchwell.store.errors import whole
from batchwell.store.format.log import MAIN, Entry, State, last_entry
from batchwell.store.format.root import Root
from batchwell.store.history import derived, gc, names, operations, views
from batchwell.store.history.diff import Diff, diff
from batchwell.store.history.head import Head
from batchwell.store.history.merge import Side
from batchwell.store.history.verify import Damage, verify
from batchwell.store.search.metrics import Metric
from batchwell.store.snapshot import Snapshot
from batchwell.store.storage import Location, storage_at
from batchwell.store.view import View
from batchwell.store.writing.commit import Commit
from batchwell.store.writing.writer import Writer

Other: TypeAlias = "int | str | Dataset"
"""A version of the same dataset: its number, a tag, a branch, or the dataset opened there."""


class Dataset(View):
    """A stored dataset. It keeps its version until it makes a new one, whatever others do."""

    source: Snapshot

    def __init__(self, head: Head) -> None:
        super().__init__(head.snapshot)
        self.head = head

    @property
    def version(self) -> int:
        return self.head.version

    @property
    def branch_name(self) -> str | None:
        """Where its writes go, or None if it is read-only."""
        return self.head.branch

    @property
    def location(self) -> str:
        return self.source.storage.location

    def __repr__(self) -> str:
        branch = f" of {self.branch_name}" * (self.branch_name not in (None, MAIN))
        place = f"{self.location}, version {self.version}{branch}"
        return f"<Dataset {place}: {len(self)} rows, {dict(self.schema)}>"

    @contextmanager
    def write(self, message: str = "") -> Iterator[Writer]:
        """Makes one commit of all that the block does, or none if it raises or does nothing.

        The commit is durable when the block ends. It lands after those of other writers, unless
        they changed the same cells: that is a `ConflictError`.
        """
        with (commit := Commit()).onto(self.head, message) as writer:
            yield writer
        self._move(commit.head)

    def derive(
        self,
        name: str,
        function: Callable[[dict[str, Any]], Iterable[Any]],
        *,
        inputs: Sequence[str],
        type: ColumnType[Any] | None = None,
        version: str | int = "",
        transforms: Iterable[Any] = (),
        batch_size: int = 64,
        commit_every_s: float = 60,
        progress: bool = True,
    ) -> int:
        """Fills a column with `function(batch of inputs)`, and returns how many rows it did.

        Those are the rows that are new or whose inputs changed; or all, for another `version` of
        the function. It commits in steps, so an interrupted run keeps its work.
        """
        from batchwell.deriving import Derivation

        derivation = Derivation(
            self, name, function, inputs, type, str(version), [*transforms], batch_size
        )
        return derivation.run(commit_every_s, progress=progress)

    def status(self) -> dict[str, derived.Status]:
        """How far each derived column is out of date."""
        return derived.status(self.source.root)

    def restore(self, version: Other, *, message: str | None = None) -> None:
        """Makes a new version that holds just what that one does. It copies no data."""
        old = self._other(version)
        message = f"Restore version {old.entry.version}" if message is None else message
        self._move(operations.restore(self.head, old, message))

    def merge(
        self, other: Other, *, prefer: Side | None = None, message: str | None = None
    ) -> None:
        """Brings in what `other` has changed since the two parted, by row and cell.

        A conflict changes nothing, and raises a `ConflictError` that lists the cells, unless you
        `prefer` "ours" or "theirs".
        """
        theirs = self._other(other)
        name = other if isinstance(other, str) else f"version {theirs.entry.version}"
        message = f"Merge {name}" if message is None else message
        self._move(operations.merge(self.head, theirs, prefer, message))

    def compact(self, *, everything: bool = False) -> None:
        """Makes a version of the same rows, with small chunks and edits folded together.

        With `everything` it shares no file with older versions, so that `gc` can erase them whole.
        That drops search indexes too.
        """
        self._move(operations.compact(self.head, everything=everything))

    def create_index(
        self, column: str, *, metric: Metric | None = None, progress: bool = True
    ) -> None:
        """Makes a version with a graph that speeds up `search`, whatever is written afterwards.

        Called again, it adds the rows that are new or changed, if any are, and repairs damage.
        `metric` is that of the column's index by default, or else cosine.
        """
        from batchwell.store.search.building import create_index

        self._move(create_index(self.head, column, metric, progress=progress))

    def drop_index(self, column: str) -> None:
        """Makes a version in which `search` is exact again. Older versions keep the index."""
        from batchwell.store.search.building import drop_index

        self._move(drop_index(self.head, column))

    def log(self, limit: int | None = None) -> list[operations.Version]:
        """The versions that led to this one, newest first."""
        count = None if limit is None else whole("limit", limit, 0)
        return list(islice(operations.versions(self.source), count))

    def diff(self, old: Other) -> Diff:
        """The rows and columns that were added, removed and changed, from `old` to this version."""
        return diff(self._other(old).root, self.source.root)

    def branch(self, name: str) -> "Dataset":
        """Starts a branch at this version, and returns the dataset on that branch."""
        return Dataset(Head(self.source, name, self._name("branches", name, replace=False)))

    def tag(self, name: str, *, replace: bool = False) -> None:
        """Names this version. A tag moves only with `replace`."""
        self._name("tags", name, replace=replace)

    def save_view(self, name: str, view: View, *, replace: bool = False) -> None:
        """Keeps a view of this dataset, with its version and its order, for `view` to give back."""
        views.save_views(self.head, {names.checked(name): view}, replace=replace)

    def view(self, name: str) -> View:
        return views.load_view(self.source.storage, name)

    def branches(self) -> dict[str, int]:
        """Each branch's version, as it is now."""
        return dict(self._state().branches)

    def tags(self) -> dict[str, int]:
        return dict(self._state().tags)

    def views(self) -> dict[str, int]:
        return {name: saved["version"] for name, saved in self._state().views.items()}

    def delete_branch(self, name: str) -> None:
        """Its versions stay, until `gc` is asked to drop old ones."""
        self._delete("branches", name)

    def delete_tag(self, name: str) -> None:
        self._delete("tags", name)

    def delete_view(self, name: str) -> None:
        self._delete("views", name)

    def verify(self, *, history: bool = True, progress: bool = True) -> list[Damage]:
        """Checks every checksum of all versions, or of just this one, and lists what is damaged."""
        return verify(self.source, history=history, progress=progress)

    def gc(
        self,
        *,
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        grace: timedelta = gc.GRACE,
        dry_run: bool = False,
    ) -> gc.Collected:
        """Deletes what failed writes left more than `grace` ago. It is safe beside other work.

        Only if asked, it also drops versions: those that are not among the `keep_last` of a branch
        and are `older_than` that. It spares branches, tags, saved views, and what a merge needs.
        """
        storage = self.source.storage
        return gc.collect(
            storage,
            lambda root, seen_pages: Root.from_json(storage, root).spans(seen_pages),
            keep_last=keep_last,
            older_than=older_than,
            grace=grace,
            dry_run=dry_run,
        )

    def _other(self, version: Other) -> Snapshot:
        return self.head.other(version.source if isinstance(version, Dataset) else version)

    def _state(self) -> State:
        return last_entry(self.source.storage).state

    def _name(self, group: names.Group, name: str, *, replace: bool) -> Entry:
        meanings = {names.checked(name): self.version}
        with self.head.landing() as landing:
            return names.give_names(landing, group, meanings, replace=replace)

    def _delete(self, group: names.Group, name: str) -> None:
        with self.head.landing() as landing:
            names.delete_name(landing, group, name)

    def _move(self, head: Head) -> None:
        if head.version > self.version:  # A write that overlapped may be ahead.
            self.head, self.source = head, head.snapshot


def create(location: Location, schema: Schema) -> Dataset:
    """Starts an empty dataset in a new folder or bucket prefix. It overwrites nothing."""
    with (commit := Commit()).starting(storage_at(location), schema):
        pass
    return Dataset(commit.head)


def open(
    location: Location, version: int | str | None = None, *, asof: datetime | None = None
) -> Dataset:
    """Opens a branch, which is main by default. A tag, a number or a time is read-only.

    `asof` gives the branch as it stood then. A time without a zone is local.
    """
    return Dataset(Head.open(storage_at(location), version, asof))
