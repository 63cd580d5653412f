"""A selection file: JSON that names some rows of one version, in order. It holds no data."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Ints, starts_of
from batchwell.store.columns import Schema, column_of
from batchwell.store.errors import DataError, Error, StorageError
from batchwell.store.query.keys import rows_with_ids
from batchwell.store.selection import Selection
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.storage import storage_at

FORMAT = 1
_MARK = "batchwell_selection"
_FIELDS = {
    "source": ((str,), "a path or a URL"),
    "labels": ((str, type(None)), "a path"),
    "version": ((int, type(None)), "a number"),
    "identity": ((str,), "text"),
    "columns": ((list,), "a list of names"),
    "ids": ((list,), "a list"),
}


class Place(NamedTuple):
    """Where a source is, as `open_source` takes it."""

    location: str
    labels: str | None = None


class Selected(Selection):
    """The rows that a selection file names, which are of the source at `place`."""

    def __init__(self, source: Source, rows: Ints, schema: Schema, place: Place) -> None:
        super().__init__(source, rows, schema)
        self.place = place


def selection_text(source: Source, place: Place, note: str = "") -> str:
    """The file for rows of the one source at `place`. `note` is only for people."""
    base = source.base if isinstance(source, Selection) else source
    ids = source.ids(np.arange(len(source)))
    fields = {
        _MARK: FORMAT,
        "note": note,
        "source": place.location,
        "labels": place.labels,
        "version": base.entry.version if isinstance(base, Snapshot) else None,
        "identity": base.identity,
        "columns": list(source.schema),
        "ids": _runs(ids) if len(ids) <= len(base) else ids.tolist(),
    }
    lines = [f'  "{k}": {json.dumps(v)}' for k, v in fields.items() if v not in (None, "")]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def is_selection(path: Path) -> bool:
    """By its suffix and its mark, which an editor that sorts keys also leaves first."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    # Without its zeros, UTF-16 reads as ASCII.
    return _MARK.encode() in _bytes(path, 1024).replace(b"\0", b"")


def read_selection(path: Path) -> Selected:
    """Just the rows that were selected, or an error. Relative paths start at the file's folder."""
    try:
        fields = _fields(_bytes(path))
        place = Place(*(_located(fields.get(key), path) for key in ("source", "labels")))
        source = _opened(place, fields.get("version"))
        if source.identity != fields["identity"]:
            raise DataError(
                f"{place.location} is not what the rows were selected from. It is "
                f"{source.identity}, and that was {fields['identity']}. Select them again."
            )
        schema = {name: column_of(source.schema, name) for name in fields["columns"]}
        rows = rows_with_ids(source, _ids(fields["ids"], len(source)))
        return Selected(source, rows, schema, place)
    except Error as error:
        raise error.within(str(path)) from error.__cause__


def _bytes(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error.strerror}.") from error


def _fields(data: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(data, object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise DataError(f"It is not valid JSON: {error}.") from None
    fields = parsed if isinstance(parsed, dict) else {}
    if (found := fields.get(_MARK)) != FORMAT:
        raise DataError(
            f'This batchwell reads files whose "{_MARK}" is {FORMAT}, not {found!r:.60}.'
        )
    for key, (types, expected) in _FIELDS.items():
        if type(fields.get(key)) not in types:
            raise DataError(f'"{key}" must be {expected}, not {fields.get(key)!r:.60}.')
    if not fields["columns"] or not all(isinstance(name, str) for name in fields["columns"]):
        raise DataError(f'"columns" must be one or more names, not {fields["columns"]!r:.60}.')
    return fields


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return fields


def _located(location: str | None, file: Path) -> Any:
    if location is None or "://" in location:
        return location
    return str(file.absolute().parent / os.path.expanduser(location))  # noqa: PTH111 It never raises.


def _opened(place: Place, version: int | None) -> Source:
    from batchwell.store.sources import open_source  # It imports this module.

    if version is not None:
        return Snapshot.open(storage_at(place.location), version)
    if is_selection(Path(place.location)):
        raise DataError('Its "source" is a selection file. Name the data itself.')
    if isinstance(source := open_source(place.location, labels=place.labels), Snapshot):
        raise DataError('Its "source" is a dataset, and "version" is missing.')
    return source


def _runs(ids: Ints) -> list[int | list[int]]:
    """Each run of consecutive ids as its first and last."""
    starts = np.flatnonzero(np.diff(ids, prepend=-2) != 1)
    firsts, lasts = ids[starts].tolist(), ids[np.roll(starts, -1) - 1].tolist()
    return [a if a == b else [a, b] for a, b in zip(firsts, lasts, strict=True)]


def _ids(entries: list[Any], rows: int) -> Ints:
    runs = [entry if type(entry) is list else (entry, entry) for entry in entries]
    for run, entry in zip(runs, entries, strict=True):
        if [*map(type, run)] != [int, int] or not 0 <= run[0] <= run[1] < 2**62:
            raise DataError(f'"ids" holds ids and runs of [first, last], not {entry!r:.60}.')
    firsts, lasts = np.array(runs, np.int64).reshape(-1, 2).T
    if (lasts - firsts).sum(dtype=float) > rows:
        raise DataError(f'The runs in "ids" hold more than the {rows:,} rows that there are.')
    starts = starts_of(counts := lasts - firsts + 1)
    ids: Ints = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)
    return ids
