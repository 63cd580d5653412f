"""The numbered log. Creating entry n + 1 is the only way to change a store, so it needs no lock."""

import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from batchwell.store.errors import CorruptDataError, NotFoundError, StorageError
from batchwell.store.format.blocks import checksum
from batchwell.store.storage import Storage

FORMAT = 1
HINT = "log/hint"


@dataclass(frozen=True)
class Entry:
    """One commit. The log does not look inside its root."""

    version: int
    time: datetime
    message: str
    token: str
    """Random, so that a writer knows its own entry, and a loader's state knows its data."""
    root: Mapping[str, Any]

    @classmethod
    def after(cls, previous: "Entry | None", message: str, root: Mapping[str, Any]) -> "Entry":
        now, token = datetime.now(UTC), secrets.token_hex(16)
        if previous is None:
            return cls(0, now, message, token, root)
        # Times never run backwards along the log, whatever the writers' clocks say.
        return cls(previous.version + 1, max(now, previous.time), message, token, root)


def read_entry(storage: Storage, version: int) -> Entry | None:
    """The entry of that number, or None if the log does not reach it."""
    name = _entry_name(version)
    data = storage.read(name)
    if data is None:
        return None
    fields = _unseal(data)
    if fields is None or fields["version"] != version:
        raise CorruptDataError(f"{storage.location}/{name} is damaged. Restore it from a backup.")
    if (found := fields.pop("format")) != FORMAT:
        raise StorageError(
            f"{storage.location} is in format {found}, and this batchwell reads format {FORMAT}. "
            "Upgrade batchwell."
        )
    return Entry(**fields | {"time": datetime.fromisoformat(fields["time"])})


def require_entry(storage: Storage, version: int) -> Entry:
    """Like `read_entry`, for a version that is known to have been committed."""
    if entry := read_entry(storage, version):
        return entry
    raise CorruptDataError(
        f"{storage.location}/{_entry_name(version)} is missing. Restore it from a backup."
    )


def last_entry(storage: Storage, known: Entry | None = None) -> Entry:
    """The newest entry. It costs three reads, or a few more when the hint is stale or lost."""
    if known is None:
        hint = _unseal(storage.read(HINT) or b"")
        known = require_entry(storage, hint) if hint else read_entry(storage, 0)
    if known is None:
        raise NotFoundError(f"There is no dataset at {storage.location}.")
    step = 1
    while step:
        ahead = read_entry(storage, known.version + step)
        known, step = (ahead, step * 2) if ahead else (known, step // 2)
    return known


def publish(storage: Storage, entry: Entry) -> bool:
    """Makes `entry` part of the log, durably. False if another writer took its number."""
    fields = {"format": FORMAT, **vars(entry), "time": entry.time.isoformat()}
    if not storage.create(_entry_name(entry.version), [_seal(fields)]):
        return False
    with suppress(StorageError):  # The commit has landed, and readers probe past a stale hint.
        storage.write_hint(HINT, _seal(entry.version))
    return True


def _entry_name(version: int) -> str:
    return f"log/{version:012}"


def _seal(value: object) -> bytes:
    text = json.dumps(value, separators=(",", ":")).encode()
    return b"%016x\n%b" % (checksum(text), text)


def _unseal(data: bytes) -> Any:
    stated, _, text = data.partition(b"\n")
    return json.loads(text) if stated == b"%016x" % checksum(text) else None
