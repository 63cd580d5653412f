"""Getting one entry into the log, whatever other writers and `gc` do meanwhile."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Self

from batchwell.store.errors import (
    ConflictError,
    CorruptDataError,
    ExistsError,
    NotFoundError,
    StorageError,
)
from batchwell.store.format import log
from batchwell.store.format.log import Entry
from batchwell.store.format.packs import PACK_NAME, PackWriter, Span
from batchwell.store.history.refs import check_kept, is_logged
from batchwell.store.storage import Storage

MAX_CROWD, MAX_PAUSE_S = 16, 1.0
_chance = random.SystemRandom()  # Not the user's seeded generator, and not shared with a fork.


class Landing:
    """A `with` block that stores packs, and removes them again unless an entry may name them."""

    def __init__(self, storage: Storage, seen: Entry | None) -> None:
        """`seen` is any entry that was read before now, or None to `start` a store."""
        if seen is None:
            check_vacant(storage)
        self.storage, self.packs, self._seen = storage, PackWriter(storage), seen
        self._may_have_landed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.packs.close(discard=not self._may_have_landed)

    def start(self, first: Entry) -> Entry:
        self.packs.flush()  # A full disk should leave no empty store behind.
        if not self._publish(first):
            raise ExistsError(f"There is already a dataset at {self.storage.location}.")
        self._seen = first
        return first

    def land(self, make: Callable[[Entry], Entry | None], needs: Sequence[int] = ()) -> Entry:
        """Publishes `make(last entry)`, again on the new last entry if another writer was first.

        It returns the entry, or the last one if `make` gives None. The entry may share objects of
        the versions that it `needs`, and of the branches as they stand.
        """
        last = log.last_entry(self.storage, checked := self._still_there())
        crowd = 1
        # Each lost race is another writer's commit, so retrying without limit makes progress.
        while True:
            for version in needs:
                check_kept(self.storage, last, version)
            self._check_sweeps(checked, last)
            checked, began = last, time.monotonic()
            try:
                entry = make(last)
            except (StorageError, CorruptDataError, NotFoundError):
                # A branch may have moved on, and `gc` removed what was being read.
                last = log.last_entry(self.storage, last)
                if last.state.dropped == checked.state.dropped:
                    raise
                continue
            if entry is None:
                return last
            # Packs must be durable before an entry names them. A crash between these steps then
            # leaves unused files, never a version with missing rows.
            self.packs.flush()
            if self._publish(entry):
                return entry
            # Without a pause, all who lost would collide again, and most tries be wasted.
            crowd = min(2 * crowd, MAX_CROWD)
            time.sleep(min(_chance.random() * crowd * (time.monotonic() - began), MAX_PAUSE_S))
            last = log.last_entry(self.storage, log.require_entry(self.storage, entry.version))

    def _publish(self, entry: Entry) -> bool:
        before, self._may_have_landed = self._may_have_landed, True
        try:
            landed = log.publish(self.storage, entry)
        except StorageError as error:
            advice = "The commit may have landed, so check the log before you retry."
            raise StorageError(f"{error} {advice}") from error
        self._may_have_landed = landed or before
        return landed

    def _still_there(self) -> Entry:
        """Refuses a store that was deleted or replaced: an entry would name packs that are gone."""
        if (seen := self._seen) is None or not is_logged(self.storage, seen):
            raise ConflictError(
                f"{self.storage.location} was deleted or replaced after it was opened. "
                "Nothing was written. Open it again, and retry."
            )
        return seen

    def _check_sweeps(self, since: Entry, last: Entry) -> None:
        number = last.state.last_sweep
        while number > since.version:
            sweep = log.sweep_at(self.storage, number)
            if not set(self.packs.names).isdisjoint(Span(*sweep["span"]).read_json(self.storage)):
                raise ConflictError(
                    f"gc removed files of this write to {self.storage.location}, which outlasted "
                    "its grace period. Nothing was written. Retry, and give gc a longer grace."
                )
            number = sweep["previous"]


def check_vacant(storage: Storage) -> None:
    """Refuses a place that holds anything but hidden files and packs of an interrupted write."""
    for name in storage.names():
        if name.rpartition("/")[2].startswith(".") or PACK_NAME.fullmatch(name):
            continue
        if log.read_entry(storage, 0):
            raise ExistsError(f"There is already a dataset at {storage.location}.")
        raise occupied(storage, name)


def occupied(storage: Storage, name: str) -> ExistsError:
    return ExistsError(f"{storage.location} holds other files, such as {name}. Use a new folder.")
