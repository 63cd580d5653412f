"""Checks every checksum of a dataset, and says which rows any damage affects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.errors import CorruptDataError, Error, ReadOnlyError, StorageError
from batchwell.store.format import log
from batchwell.store.format.blocks import expand
from batchwell.store.format.chunks import read_table
from batchwell.store.format.manifest import Ref, read_page
from batchwell.store.format.packs import Span, damaged
from batchwell.store.format.stored_column import StoredColumn
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.snapshot import Snapshot
from batchwell.store.threads import map_in_order

T = TypeVar("T")


class Damage(NamedTuple):
    """`rows` are positions in `version`. Damage to the log or to the ids has no `column`."""

    version: int
    column: str | None
    rows: Ints
    message: str


class _Fault(NamedTuple):
    """Cells from `first` up to `end` that cannot be read."""

    first: int
    end: int
    message: str


def verify(snapshot: Snapshot, *, history: bool, progress: bool) -> list[Damage]:
    """Each damaged block is reported once: for `snapshot`, or else the newest version to use it."""
    storage = snapshot.storage.uncached()
    snapshot = Snapshot(storage, snapshot.entry)
    size = sum(column.run.totals.value_bytes for column in snapshot.root.columns.values())
    with progress_bar("Verifying", size, progress) as advance:
        verifier = _Verifier(snapshot, advance)
        verifier.check_version(snapshot)
        if history:
            verifier.check_log()
    found = verifier.found()
    try:  # What `gc` has removed meanwhile is no damage.
        state = log.last_entry(storage).state
    except CorruptDataError:
        return found
    return [one for one in found if not (one.column and state.has_dropped(one.version))]


class _Verifier:
    def __init__(self, snapshot: Snapshot, advance: Advance) -> None:
        self._storage, self._first, self._advance = snapshot.storage, snapshot.entry, advance
        self._damage: dict[str, Damage] = {}
        self._faults: dict[Span, list[_Fault]] = {}

    def found(self) -> list[Damage]:
        return list(self._damage.values())

    def check_log(self) -> None:
        state = None
        for number in range(self._last_number(), -1, -1):
            entry = self._try(partial(log.require_entry, self._storage, number))
            if isinstance(entry, Error):
                self._note(Damage(number, None, np.empty(0, np.int64), str(entry)))
                continue
            if state is None:
                state = entry.state
                for view in state.views.values():
                    self._check_span(Span(*view["span"]), number, None, 0)
            if entry.sweep:
                self._check_span(Span(*entry.sweep["span"]), number, None, 0)
            if entry.root and not state.has_dropped(number) and number != self._first.version:
                self.check_version(Snapshot(self._storage, entry))
        with_hint = self._try(partial(log.last_entry, self._storage))
        if isinstance(with_hint, Error):
            self._note(Damage(self._first.version, None, np.empty(0, np.int64), str(with_hint)))

    def _last_number(self) -> int:
        try:  # Probing for the end would stop at a missing entry.
            numbers = [name.removeprefix("log/") for name in self._storage.names("log/")]
        except ReadOnlyError:  # A web server does not list.
            return log.last_entry(self._storage).version
        return max(map(int, filter(str.isdecimal, numbers)), default=0)

    def check_version(self, snapshot: Snapshot) -> None:
        version, root = snapshot.entry.version, snapshot.root
        ids = [self._check_span(span, version, None, root.rows) for span in root.present.levels]
        for name, column in root.columns.items():
            needed = [column.definition.span, *column.places.levels]
            whole = {
                span: self._check_span(span, version, name, root.rows * (span in needed))
                for span in column.spans()
            }
            if column.definition.span and not whole[column.definition.span]:
                continue
            can_name = all(ids) and all(whole[span] for span in column.places.levels)
            for first, end, message in self._check_refs(column, column.run.pages, column.run.tail):
                rows = snapshot.rows_holding(name, first, end) if can_name else np.arange(0)
                self._note(Damage(version, name, rows, message))

    def _note(self, damage: Damage) -> None:
        """A missing pack has one message for all of its chunks, whose rows add up."""
        key = f"{damage.column}: {damage.message}"
        known = self._damage.setdefault(key, damage)
        if known.version == damage.version or (len(damage.rows) and not len(known.rows)):
            self._damage[key] = damage._replace(rows=np.union1d(known.rows, damage.rows))

    def _check_span(self, span: Span, version: int, column: str | None, rows: int) -> bool:
        if span not in self._faults:
            result = self._try(partial(span.read, self._storage))
            self._faults[span] = [_Fault(0, 0, str(result))] if isinstance(result, Error) else []
        for fault in self._faults[span]:
            self._note(Damage(version, column, np.arange(rows), fault.message))
        return not self._faults[span]

    def _check_refs(
        self, column: StoredColumn, pages: Sequence[Ref], chunks: Sequence[Ref]
    ) -> Iterator[_Fault]:
        for page in pages:
            if page.span not in self._faults:
                listed = self._try(partial(read_page, self._storage, page))
                self._faults[page.span] = (
                    [_Fault(0, page.cells, str(listed))]
                    if isinstance(listed, Error)
                    else list(self._check_refs(column, (), listed))
                )
        new = [chunk for chunk in chunks if chunk.span not in self._faults]
        with closing(map_in_order(partial(self._check_chunk, column), new)) as results:
            for chunk, faults in zip(new, results, strict=True):
                self._faults[chunk.span] = faults
                self._advance(chunk.value_bytes)
        at = 0
        for ref in [*pages, *chunks]:
            yield from (_Fault(at + a, at + b, message) for a, b, message in self._faults[ref.span])
            at += ref.cells

    def _check_chunk(self, column: StoredColumn, chunk: Ref) -> list[_Fault]:
        pack, end = chunk.span[:2]
        table = self._try(partial(read_table, self._storage, column.type, chunk))
        if isinstance(table, Error):
            return [_Fault(0, chunk.cells, str(table))]
        start = int(table.offsets[0])
        data = self._try(partial(self._storage.require, pack, start, end - start))
        if isinstance(data, Error):
            return [_Fault(0, chunk.cells, str(data))]
        blocks = zip(*(array.tolist() for array in table[:4]), strict=True)
        return [
            _Fault(first, first + cells, str(damaged(self._storage, pack, offset)))
            for (cells, stored_bytes, checksum), first, offset, size in blocks
            if expand(memoryview(data)[offset - start :][:stored_bytes], checksum, size) is None
        ]

    def _try(self, read: Callable[[], T]) -> T | Error:
        try:
            return read()
        except CorruptDataError as error:
            return error
        except StorageError as error:
            self._storage.read(log.HINT)  # If all of the storage is down, that is the error.
            return error
