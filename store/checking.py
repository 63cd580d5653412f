"""Looking through a source for what would spoil training."""

from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Ints
from batchwell.store.column import Column
from batchwell.store.columns import Image, Label, Mask
from batchwell.store.columns.base import FileType
from batchwell.store.errors import CorruptDataError, DataError, Error, OptionError
from batchwell.store.indexing import runs
from batchwell.store.media.readers import AudioReader, VideoReader
from batchwell.store.progress import progress_bar
from batchwell.store.query import STEP_BYTES, STEP_ROWS, matching_rows
from batchwell.store.query.compiler import Filter, compile_filter
from batchwell.store.query.logic import negated
from batchwell.store.selection import Selection
from batchwell.store.source import Source
from batchwell.store.threads import map_in_order

_PLAYED_SAMPLES = 1 << 20


class Unreadable(NamedTuple):
    row: int
    column: str
    reason: str


class Duplicates(NamedTuple):
    """Rows whose files in `column` are the same, and the label columns that they `differ` in."""

    column: str
    rows: list[int]
    differ: list[str]


class Rule(NamedTuple):
    """The rows that a rule is false of, and how many a null or unreadable value left `unknown`."""

    rule: str
    failed: Ints
    unknown: int


@dataclass(frozen=True)
class Report:
    """What `check` found. Rows are positions in the view that was checked."""

    rows: int
    unreadable: list[Unreadable]
    duplicates: list[Duplicates]
    classes: dict[str, dict[str | int | None, int]]
    """For each label column, how many rows each class has. Nulls are under None."""
    rules: list[Rule]

    @property
    def ok(self) -> bool:
        return not (self.unreadable or self.duplicates or any(len(r.failed) for r in self.rules))


def check(source: Source, rules: Sequence[str], *, duplicates: bool, progress: bool) -> Report:
    if isinstance(rules, str) or not np.iterable(rules):
        raise OptionError(f'rules is a list of filters, such as ["age >= 0"], not {rules!r}.')
    filters = [(rule, _compiled(rule, source)) for rule in rules]  # Before the long part.
    unreadable: list[Unreadable] = []
    groups: list[tuple[str, Ints]] = []
    for name, column in source.schema.items():
        # Masks are often blank, and so the same.
        hashed = duplicates and isinstance(column, FileType) and not isinstance(column, Mask)
        faults, hashes = _scan(source, name, hashed, progress)
        unreadable += faults
        groups += [(name, rows) for rows in _same(hashes)]
    labels = [name for name, column in source.schema.items() if isinstance(column, Label)]
    readable = partial(_readable, len(source), unreadable)
    rivals = {name: _differing(source, name, groups, readable({name})) for name in labels}
    return Report(
        len(source),
        sorted(unreadable),
        [
            Duplicates(name, rows.tolist(), [label for label in labels if rivals[label][at]])
            for at, (name, rows) in enumerate(groups)
        ],
        {name: _classes(Selection(source, readable({name})), name) for name in labels},
        [_judged(source, readable(test.columns), rule, test) for rule, test in filters],
    )


def _compiled(rule: str, source: Source) -> Filter:
    try:
        return compile_filter(rule, source.schema)
    except Error as error:
        raise error.within(f"Rule {rule!r}") from None


def _scan(
    source: Source, name: str, hashed: bool, progress: bool
) -> tuple[list[Unreadable], NDArray[Any]]:
    """Reads a column on all cores. Gives its faults, and a hash a row, empty where it has none."""
    hashes = np.zeros(len(source) if hashed else 0, "S16")
    size = min(source.schema[name].rows_per_step, STEP_BYTES // (source.row_bytes(name) + 1) + 1)

    def faults_among(rows: Ints) -> list[Unreadable]:
        try:
            _examine(source, name, rows, hashes)
        except (DataError, CorruptDataError) as error:
            if len(rows) == 1:
                return [Unreadable(int(rows[0]), name, str(error))]
        else:
            return []
        return [fault for half in np.array_split(rows, 2) for fault in faults_among(half)]

    faults = []
    steps = map_in_order(faults_among, runs(len(source), size))
    with closing(steps), progress_bar(f"Checking {name}", len(source), progress) as advance:
        for rows, found in zip(runs(len(source), size), steps, strict=True):
            faults += found
            advance(len(rows))
    return faults, hashes


def _examine(source: Source, name: str, rows: Ints, hashes: NDArray[Any]) -> None:
    column, nulls = source.schema[name], source.nulls(name, rows)
    if not len(rows := rows if nulls is None else rows[~nulls]):
        return
    cells = source.cells(name, rows)
    if not (isinstance(column, FileType) and isinstance(cells, Blobs)):
        return
    for at, row in enumerate(rows.tolist()):
        cell = cells.take(np.array([at]))  # One at a time, since decoded media are large.
        _play(*column.decode(cell))
        if len(hashes):
            hashes[row] = _hash(column, cell)


def _play(value: object) -> None:
    """Decodes all of a video or an audio, which decodes only what is asked, and keeps none."""
    if isinstance(value, VideoReader):
        deque(value, maxlen=0)
    elif isinstance(value, AudioReader):
        for at in range(0, len(value), _PLAYED_SAMPLES):
            value[at : at + _PLAYED_SAMPLES]


def _hash(column: FileType, cell: Blobs) -> bytes:
    if not isinstance(column, Image):
        return xxhash.xxh3_128_digest(column.file(cell.views()[0], cell.facts[0]))
    [original] = column.originals(cell)  # Spares making a file of bare pixels.
    if isinstance(original, np.ndarray):
        original = repr(original.shape).encode() + original.tobytes()
    return xxhash.xxh3_128_digest(original)


def _same(hashes: NDArray[Any]) -> list[Ints]:
    """The groups of rows that share a hash, in the order of their first rows."""
    order = hashes.argsort(kind="stable")
    ordered = hashes[order]
    repeats = (ordered[1:] == ordered[:-1]) & (ordered[1:] != b"")
    ends = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
    return sorted((order[first : last + 1] for first, last in ends), key=lambda rows: rows[0])


def _readable(length: int, unreadable: list[Unreadable], columns: set[str]) -> Ints:
    return np.delete(np.arange(length), [one.row for one in unreadable if one.column in columns])


def _differing(
    source: Source, name: str, groups: list[tuple[str, Ints]], readable: Ints
) -> list[bool]:
    """Whether the rows of each group have more than one label."""
    rows = np.concatenate([np.empty(0, np.int64), *(rows for _, rows in groups)])
    rows = np.intersect1d(rows, readable)
    label_of = dict(zip(rows.tolist(), Column(source, name)[rows].tolist(), strict=True))
    return [len(set(map(label_of.get, rows.tolist())) - {None}) > 1 for _, rows in groups]


def _classes(source: Source, name: str) -> dict[str | int | None, int]:
    counts, column = Counter[int](), Column(source, name)
    for at in range(0, len(source), STEP_ROWS):
        found, times = np.unique(np.ma.compressed(column[at : at + STEP_ROWS]), return_counts=True)
        counts.update(dict(zip(found.tolist(), times.tolist(), strict=True)))
    classes: dict[str | int | None, int] = {number: counts[number] for number in sorted(counts)}
    if isinstance(kind := source.schema[name], Label) and kind.names:
        classes = {text: counts[number] for number, text in enumerate(kind.names)}
    return classes | ({None: nulls} if (nulls := len(source) - counts.total()) else {})


def _judged(source: Source, rows: Ints, rule: str, test: Filter) -> Rule:
    readable = Selection(source, rows)
    failed = rows[matching_rows(readable, test._replace(condition=negated(test.condition)))]
    return Rule(rule, failed, len(source) - len(failed) - len(matching_rows(readable, test)))
