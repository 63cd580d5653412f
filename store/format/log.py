"""The numbered log. Creating entry n + 1 is the only way to change a store, so it needs no lock."""

import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import zstandard

from batchwell.store.errors import CorruptDataError, NotFoundError, StorageError
from batchwell.store.format.blocks import checksum, compress, decompress
from batchwell.store.format.packs import Span
from batchwell.store.format.parsing import expect, expect_counts, expect_texts, parsing
from batchwell.store.storage import Storage

FORMAT = 1
HINT = "log/hint"
MAIN = "main"
PLAIN_BYTES = 2048
"""An entry up to this size stays text, for a person to read."""


@dataclass(frozen=True)
class State:
    """What holds for a whole store. Every entry repeats it, so the last one is enough."""

    kind: str
    """What the roots describe, such as "dataset"."""
    origin: str = field(default_factory=lambda: secrets.token_hex(16))
    """Tells this store and its copies from all others."""
    branches: Mapping[str, int] = field(default_factory=dict)
    tags: Mapping[str, int] = field(default_factory=dict)
    views: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each has a "version", and a "span" that holds its rows."""
    next_id: int = 0
    dropped: Sequence[Sequence[int]] = ()
    """The versions that `gc` has dropped, as ranges from a first up to an end."""
    last_sweep: int = 0
    """The newest entry with a `sweep`, or 0."""

    def has_dropped(self, version: int) -> bool:
        return any(first <= version < end for first, end in self.dropped)


@dataclass(frozen=True)
class Entry:
    """One change. It is a version if it has a root, which the log hardly looks into."""

    version: int
    time: datetime
    message: str
    token: str
    """Random, so that a writer knows its own entry, and a loader's state knows its data."""
    state: State
    root: Mapping[str, Any] | None = None
    branch: str | None = None
    parents: Sequence[int] = ()
    sweep: Mapping[str, Any] | None = None
    """Where `gc` listed the packs that it would delete ("span"), and the "previous" such entry."""

    @classmethod
    def first(cls, kind: str, root: Mapping[str, Any]) -> "Entry":
        state = State(kind, branches={MAIN: 0})
        return cls(0, datetime.now(UTC), "Create", secrets.token_hex(16), state, root, MAIN)

    def next(self, message: str, **changes: Any) -> "Entry":
        """The entry to follow this one, with `changes` to the state."""
        # Times never run backwards along the log, whatever the writers' clocks say.
        time, state = max(datetime.now(UTC), self.time), replace(self.state, **changes)
        return Entry(self.version + 1, time, message, secrets.token_hex(16), state)

    def next_version(
        self, message: str, root: Mapping[str, Any], branch: str, *merged: int, **changes: Any
    ) -> "Entry":
        """The entry to follow this one, which moves `branch` to `root`."""
        branches = {**self.state.branches, branch: self.version + 1}
        parents = [self.state.branches[branch], *merged]
        entry = self.next(message, branches=branches, **changes)
        return replace(entry, root=root, branch=branch, parents=parents)


def read_entry(storage: Storage, version: int) -> Entry | None:
    """The entry of that number, or None if the log does not reach it."""
    name = entry_name(version)
    data = storage.read(name)
    if data is None:
        return None
    with parsing(path := f"{storage.location}/{name}"):
        fields = _unseal(data)
        if fields is None or fields["version"] != version:
            raise CorruptDataError(f"{path} is damaged. Restore it from a backup.")
        if (found := fields.pop("format")) != FORMAT:
            raise StorageError(
                f"{storage.location} is in format {found!r:.20}, and this batchwell reads format "
                f"{FORMAT}. Upgrade batchwell."
            )
        time, state = datetime.fromisoformat(fields["time"]), State(**fields["state"])
        _check_entry(entry := Entry(**fields | {"time": time, "state": state}))
        _check_state(state, version)
    return entry


def _check_entry(entry: Entry) -> None:
    expect_counts(entry.version)
    expect_texts(entry.message, entry.token)
    expect(entry.time.utcoffset() == timedelta(0), "a time in UTC")
    # Numbers lead only backwards, so every walk along the log ends.
    expect_counts(*entry.parents, end=entry.version)
    if entry.sweep is not None:
        expect_counts(entry.sweep["previous"], end=entry.version)
        Span.from_json(entry.sweep["span"])
    if entry.root is None:
        expect(entry.version and entry.parents == [], "a root")
        return
    expect(type(entry.root) is dict and type(entry.parents) is list, "a root and its parents")
    expect_texts(entry.branch)
    if entry.state.kind == "dataset":  # Its length is believed without a look at the rest.
        expect_counts(entry.root["rows"], end=entry.state.next_id + 1)


def _check_state(state: State, version: int) -> None:
    expect_texts(state.kind, state.origin)
    expect_counts(state.next_id)
    named = state.branches[MAIN], *state.branches.values(), *state.tags.values()
    expect_counts(*named, state.last_sweep, end=version + 1)
    for view in state.views.values():
        expect_counts(view["version"], end=version + 1)
        expect_counts(view["splits"])
        expect_texts(*view["columns"])
        Span.from_json(view["span"])
    edges = [edge for first, end in state.dropped for edge in (first, end)]
    expect_counts(*edges)
    expect(type(state.dropped) is list and edges == sorted(edges), "dropped ranges that ascend")


def require_entry(storage: Storage, version: int) -> Entry:
    """Like `read_entry`, for an entry that is known to have been committed."""
    if entry := read_entry(storage, version):
        return entry
    raise CorruptDataError(
        f"{storage.location}/{entry_name(version)} is missing. Restore it from a backup."
    )


def sweep_at(storage: Storage, number: int) -> Mapping[str, Any]:
    """The `sweep` of an entry that is named as having one."""
    if (sweep := require_entry(storage, number).sweep) is None:
        raise CorruptDataError(f"{storage.location}/{entry_name(number)} is not an entry of gc.")
    return sweep


def last_entry(storage: Storage, known: Entry | None = None) -> Entry:
    """The newest entry. It costs three reads, or a few more when the hint is stale or lost."""
    if known is None:
        known = require_entry(storage, hint) if (hint := _hint(storage)) else read_entry(storage, 0)
    if known is None:
        raise NotFoundError(f"There is no dataset at {storage.location}.")
    step = 1
    while step:
        ahead = read_entry(storage, known.version + step)
        known, step = (ahead, step * 2) if ahead else (known, step // 2)
    return known


def publish(storage: Storage, entry: Entry) -> bool:
    """Makes `entry` part of the log, durably. False if another writer took its number."""
    plain = {"time": entry.time.isoformat(), "state": vars(entry.state)}
    sealed = _seal({"format": FORMAT, **vars(entry), **plain})
    if not storage.create(entry_name(entry.version), [sealed]):
        return False
    write_hint(storage, entry.version)
    return True


def _hint(storage: Storage) -> int:
    """0 where it is lost or damaged."""
    data = storage.read(HINT) or b""
    with suppress(CorruptDataError), parsing(HINT):
        expect_counts(number := _unseal(data))
        return int(number)
    return 0


def write_hint(storage: Storage, version: int) -> None:
    with suppress(StorageError):  # The commit has landed, and readers probe past a stale hint.
        storage.write_hint(HINT, _seal(version))


def entry_name(version: int) -> str:
    return f"log/{version:012}"


def _seal(value: object) -> bytes:
    text = json.dumps(value, separators=(",", ":")).encode()
    body = compress(text) if len(text) > PLAIN_BYTES else text
    return b"%016x\n%b" % (checksum(body), body)


def _unseal(data: bytes) -> Any:
    stated, _, body = data.partition(b"\n")
    if stated != b"%016x" % checksum(body):
        return None
    text = decompress(body) if body.startswith(zstandard.FRAME_HEADER) else body
    return None if text is None else json.loads(text)
