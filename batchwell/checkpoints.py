"""All of a training run's checkpoints, as versions of one store."""

import logging
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from batchwell.layers.checkpoints import background, frameworks
from batchwell.layers.checkpoints.job import Job, add_others, check_alike, pack_own
from batchwell.layers.checkpoints.loading import Load
from batchwell.store.checkpoints import history, safetensors
from batchwell.store.checkpoints.history import Checkpoint, Damage
from batchwell.store.checkpoints.manifest import Manifest
from batchwell.store.checkpoints.paths import named_tensors, select
from batchwell.store.checkpoints.saving import Save
from batchwell.store.checkpoints.tensors import Tensor
from batchwell.store.checkpoints.tree import Encoder
from batchwell.store.checkpoints.tree import PerRank as PerRank
from batchwell.store.checkpoints.writing import capture
from batchwell.store.errors import CorruptDataError, Error, NotFoundError, OptionError, whole
from batchwell.store.format.log import MAIN, Entry, require_entry
from batchwell.store.history import names, refs
from batchwell.store.history.gc import Collected
from batchwell.store.history.landing import Landing
from batchwell.store.storage import Location, storage_at

_log = logging.getLogger("batchwell")


class Checkpoints:
    """Saves and loads nested states of tensors and plain values. docs/checkpoints.md has more.

    The first save makes the store. With `keep_last`, each save drops all versions but the last N
    and the tagged. In a distributed job every rank calls `save` and `wait`, unless `distributed`
    is False. Every call first waits for a save in flight, and raises its failure.
    """

    def __init__(
        self, location: Location, *, keep_last: int | None = None, distributed: bool = True
    ) -> None:
        self._storage = storage_at(location)
        self.location = self._storage.location
        self._keep_last = None if keep_last is None else whole("keep_last", keep_last)
        self._distributed = distributed
        self._unsettled = False
        """Whether a save has begun whose outcome not all ranks know."""
        self._flight: Future[int] | None = None
        self._saw_damage = False
        # A wrong place is refused now, not after hours of training.
        with suppress(CorruptDataError):  # Older versions outlive damage to a newer entry.
            history.last_entry(self._storage)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flight": None, "_unsettled": False}

    def __repr__(self) -> str:
        return f"Checkpoints({self.location!r})"

    def save(
        self,
        state: Any,
        *,
        tag: str | None = None,
        metrics: Mapping[str, Any] | None = None,
        message: str = "",
        wait: bool = True,
    ) -> int | None:
        """Makes a version, atomically and durably, and gives its number. `tag` moves to it.

        With `wait=False` it returns None once it has a copy of the state. Otherwise it copies
        little, and the tensors must not change until it returns.
        """
        job, encoder, made = Job(self._distributed), Encoder(frameworks.describe), list[Save]()

        def prepare() -> str:
            self._finish()
            made.append(Save(encoder.encode(state), tag, metrics, message))
            return pack_own(encoder.per_rank) if job.count > 1 else "[]"

        def write() -> str:
            if job.rank:
                return ""
            add_others(encoder.per_rank, packed)
            if wait:
                return str(self._commit(made[0]))
            capture(made[0].tensors)
            self._flight = background.start(self.location, partial(self._commit, made[0]))
            return ""

        check_alike(packed := job.agree(prepare, on_time=True))
        version = job.agree(write)[0]
        self._unsettled = not wait
        return int(version) if wait else None

    def wait(self) -> int | None:
        """Waits for the save in flight, and gives its version. None if there was none."""
        if not self._unsettled:
            background.settle(self.location)
            return None
        version = Job(self._distributed).agree(self._finish)[0]
        return int(version) if version else None

    def load(
        self,
        version: refs.VersionName | None = None,
        *,
        asof: datetime | None = None,
        key: str | None = None,
        into: Any = None,
        framework: str | None = None,
        dtype: Any = None,
        device: Any = None,
    ) -> Any:
        """The state of a version or tag, or the latest. `key`, such as "model.fc", picks a part.

        `into` is a state of the same structure, whose tensors are filled and come back in the
        result. Its names, shapes and dtypes are all checked first. Other tensors come as arrays
        of `framework`, or of the one that saved them, on `device`. `dtype` converts floats.
        """
        load, rank = Load(into, framework, dtype, device), Job(self._distributed).rank
        with self._opened(version, asof) as manifest:
            return load.run(self._storage, select(manifest.state, key, rank), key or "", rank)

    @property
    def latest(self) -> int | None:
        """The newest version's number, or None before the first save."""
        last = self._last_entry()
        return (last.state.branches[MAIN] or None) if last else None

    def log(self, limit: int | None = None) -> list[Checkpoint]:
        """The versions that are kept, newest first."""
        limit = None if limit is None else whole("limit", limit, 0)
        if (last := self._last_entry()) is None:
            return []
        entries = (require_entry(self._storage, n) for n in history.kept_numbers(last))
        return [
            Checkpoint.of(entry, last) for entry in islice((e for e in entries if e.root), limit)
        ]

    def info(
        self, version: refs.VersionName | None = None, *, asof: datetime | None = None
    ) -> Checkpoint:
        """One version's line of the log: its time, metrics, and the data that it was trained on."""
        entry, last, _ = self._find(version, asof)
        return Checkpoint.of(entry, last)

    def tensors(self, version: refs.VersionName | None = None) -> dict[str, Tensor]:
        """Each tensor's dtype and shape, by name, without loading any."""
        with self._opened(version) as manifest:
            return dict(named_tensors(manifest.state))

    def tag(self, name: str, version: refs.VersionName | None = None) -> None:
        """Gives a version, or the latest, a tag. A tag in use moves."""
        entry, last, _ = self._find(version)
        with Landing(self._storage, last) as landing:
            names.give_names(landing, "tags", {names.checked(name): entry.version}, replace=True)

    def delete_tag(self, name: str) -> None:
        with Landing(self._storage, self._find().last) as landing:
            names.delete_name(landing, "tags", name)

    def verify(self, version: refs.VersionName | None = None) -> list[Damage]:
        """Checks every hash of a version, or of all that are kept, and names what is damaged."""
        entry, last, _ = self._find(version)
        versions = list(history.kept_numbers(last)) if version is None else [entry.version]
        damage = history.verify(self._storage, versions)
        self._saw_damage |= bool(damage)
        return damage

    def gc(
        self,
        *,
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        grace: timedelta = history.GRACE,
        dry_run: bool = False,
    ) -> Collected:
        """Deletes what failed saves left, and if asked, old versions without a tag."""
        if self._last_entry() is None:
            raise NotFoundError(f"There is no checkpoint at {self.location}.")
        return history.collect(
            self._storage, keep_last=keep_last, older_than=older_than, grace=grace, dry_run=dry_run
        )

    def import_safetensors(self, path: str | os.PathLike[str], *, tag: str | None = None) -> int:
        """Saves a file's tensors as a version that holds a dict of them, and gives its number."""
        self._settle()
        with safetensors.read_file(path := Path(path)) as (state, notes):
            return self._commit(Save(state, tag, None, f"Import {path.name}", notes))

    def export_safetensors(
        self,
        path: str | os.PathLike[str],
        version: refs.VersionName | None = None,
        *,
        key: str | None = None,
    ) -> None:
        """Writes the tensors of a version, or of its part `key`, to a new file."""
        with self._opened(version) as manifest:
            state = select(manifest.state, key, 0)
            safetensors.write_file(self._storage, state, manifest.notes, Path(path))

    def _commit(self, save: Save) -> int:
        entry = save.commit(self._storage, check_all=self._saw_damage)
        self._saw_damage = False
        if self._keep_last and (entry.root or {})["count"] > self._keep_last:
            try:
                history.collect(self._storage, keep_last=self._keep_last, grace=history.GRACE)
            except Error as error:  # The save has landed, so it must not look like a failure.
                _log.warning("Saved version %d, but kept older ones. %s", entry.version, error)
        return entry.version

    def _finish(self) -> str:
        """This rank's part in ending the save in flight: its version, where it was written."""
        flight, self._flight, self._unsettled = self._flight, None, False
        background.settle(self.location)
        return str(flight.result()) if flight else ""

    def _settle(self) -> None:
        """For a call that one rank may make alone."""
        job = Job(self._distributed) if self._unsettled else None
        if job and job.rank:
            raise OptionError(
                f"A save to {self.location} may be in flight on rank 0. "
                "Call wait() on every rank first."
            )
        try:
            background.settle(self.location)
        except BaseException:
            if job and job.count == 1:  # In a job it is kept, for the other ranks to learn of.
                self._flight = None
            raise

    def _last_entry(self) -> Entry | None:
        self._settle()
        return history.last_entry(self._storage)

    def _find(
        self, version: refs.VersionName | None = None, asof: datetime | None = None
    ) -> refs.Found:
        self._settle()
        return history.find(self._storage, version, asof)

    @contextmanager
    def _opened(
        self, version: refs.VersionName | None, asof: datetime | None = None
    ) -> Iterator[Manifest]:
        try:
            with history.opened(self._storage, self._find(version, asof).entry) as manifest:
                yield manifest
        except CorruptDataError:
            self._saw_damage = True
            raise
