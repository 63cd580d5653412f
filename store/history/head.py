"""A place in a dataset's history, and how a new version follows it."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NamedTuple

from batchwell.store.errors import ConflictError, OptionError, ReadOnlyError, whole
from batchwell.store.format import log
from batchwell.store.format.log import Entry
from batchwell.store.format.root import Root
from batchwell.store.history import refs
from batchwell.store.history.landing import Landing
from batchwell.store.snapshot import KIND, Snapshot
from batchwell.store.storage import Storage

RETRY = "Open the dataset again, and retry."


class Head(NamedTuple):
    snapshot: Snapshot
    branch: str | None
    """Where its writes go. Without one it is read-only."""
    seen: Entry
    """The newest entry that it knows of."""

    @classmethod
    def open(
        cls, storage: Storage, name: refs.VersionName | None = None, asof: datetime | None = None
    ) -> "Head":
        entry, last, branch = refs.find(storage, KIND, name, asof)
        return cls(Snapshot(storage, entry), branch, last)

    @property
    def version(self) -> int:
        return self.snapshot.entry.version

    def other(self, version: refs.VersionName | Snapshot) -> Snapshot:
        storage = self.snapshot.storage
        if not isinstance(version, Snapshot):
            return Snapshot.open(
                storage, version if isinstance(version, str) else whole("version", version, 0)
            )
        if not refs.is_logged(storage, version.entry):
            raise OptionError(
                f"Version {version.entry.version} of {version.storage.location} is not a version "
                f"of {storage.location}."
            )
        return Snapshot.open(storage, version.entry.version)

    def landing(self) -> Landing:
        return Landing(self.snapshot.storage, self.seen)

    def check_writable(self, message: str) -> None:
        if not isinstance(message, str):
            raise OptionError(f"A commit's message is text, not {message!r}.")
        if self.branch is None:
            raise ReadOnlyError(
                f"Version {self.version} of {self.snapshot.storage.location} was opened by number, "
                "tag or time, so it is read-only. To write, open a branch, or start one here."
            )

    def commit(
        self,
        landing: Landing,
        message: str,
        change: Callable[[Snapshot, int], Root | None],
        *,
        needs: Iterable[int] = (),
        merged: Iterable[int] = (),
        new_ids: int = 0,
    ) -> "Head":
        """Moves the branch to `change(its latest version, the next id)`, unless that is None."""
        storage, branch = landing.storage, self.branch or ""
        made: dict[str, Root] = {}

        def tip_at(last: Entry) -> Snapshot:
            if (version := last.state.branches.get(branch)) is None:
                raise ConflictError(
                    f"The branch {branch!r} of {storage.location} was deleted. Nothing was written."
                )
            if version == self.version:
                return self.snapshot
            entry = last if version == last.version else log.require_entry(storage, version)
            return Snapshot(storage, entry, made.get(entry.token))

        def make(last: Entry) -> Entry | None:
            if (root := change(tip_at(last), next_id := last.state.next_id)) is None:
                return None
            root, next_id = root.stored(landing.packs), next_id + new_ids
            entry = last.next_version(message, root.to_json(), branch, *merged, next_id=next_id)
            made.clear()
            made[entry.token] = root
            return entry

        last = landing.land(make, [*needs, *merged])
        return Head(tip_at(last), branch, last)

    def overtaken(self, tip: Snapshot) -> str:
        """How a conflict's message starts."""
        return f"Another writer committed version {tip.entry.version} of {tip.storage.location}."

    def check_is_tip(self, tip: Snapshot) -> None:
        """For a change that replaces all rows."""
        if tip.entry.version != self.version:
            raise ConflictError(
                f"{self.overtaken(tip)} Its rows would be replaced unseen. "
                f"Nothing was written. {RETRY}"
            )
