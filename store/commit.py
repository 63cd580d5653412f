"""Turns staged rows into a new version: all of them, or none."""

from collections.abc import Mapping, Sequence
from types import TracebackType

from batchwell.store.columns import Schema, check_schema
from batchwell.store.errors import ConflictError, ExistsError, OptionError, StorageError
from batchwell.store.format import log
from batchwell.store.format.manifest import Ref, Root
from batchwell.store.format.packs import PACK_NAME, PackWriter
from batchwell.store.snapshot import Snapshot
from batchwell.store.storage import Storage
from batchwell.store.writer import Writer


def create(storage: Storage, schema: Schema) -> Snapshot:
    """Starts a dataset, as its empty version 0."""
    check_schema(schema)
    check_vacant(storage)
    return _publish_first(storage, schema)


def check_vacant(storage: Storage) -> None:
    """Refuses a place that holds anything but hidden files and packs of an interrupted write."""
    for name in storage.names():
        if name.rpartition("/")[2].startswith(".") or PACK_NAME.fullmatch(name):
            continue
        if log.read_entry(storage, 0):
            raise ExistsError(f"There is already a dataset at {storage.location}.")
        raise ExistsError(
            f"{storage.location} holds other files, such as {name}. Use a new folder."
        )


def _publish_first(storage: Storage, schema: Schema) -> Snapshot:
    entry = log.Entry.after(None, "Create", Root.empty(schema).to_json())
    if not log.publish(storage, entry):
        raise ExistsError(f"There is already a dataset at {storage.location}.")
    return Snapshot(storage, entry)


class Commit:
    """A `with` block that gives a `Writer`, and commits its rows unless the block raises.

    The rows go after those of `base`, or with `replace` take their place. Without a `base` they
    start a dataset, which appears only once they are stored. Afterwards `result` is the version.
    """

    result: Snapshot

    def __init__(
        self,
        storage: Storage,
        base: Snapshot | None,
        schema: Schema,
        message: str,
        *,
        replace: bool = False,
    ) -> None:
        if not isinstance(message, str):
            raise OptionError(f"A commit's message is text, not {message!r}.")
        check_schema(schema)
        if base is None:
            check_vacant(storage)
        self._storage, self._base, self._message, self._replace = storage, base, message, replace
        self._packs = PackWriter(storage)
        self._writer = Writer(self._packs, schema)
        self._may_have_landed = False

    def __enter__(self) -> Writer:
        return self._writer

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self.result = self._land(self._writer.finish())
        finally:
            self._writer.close()
            self._packs.close(discard=not self._may_have_landed)

    def _land(self, chunks: Mapping[str, Sequence[Ref]]) -> Snapshot:
        head = self._base
        if head is None:
            self._packs.flush()  # A full disk should leave no empty dataset behind.
            head = _publish_first(self._storage, self._writer.schema)
        if not self._writer.rows and not self._replace:
            return head
        self._check_same_dataset(head)
        while True:
            entry = log.Entry.after(head.entry, self._message, self._on(head, chunks).to_json())
            # Packs must be durable before an entry names them. A crash between these steps then
            # leaves unused files, never a version with missing rows.
            self._packs.flush()
            if self._publish(entry):
                return Snapshot(self._storage, entry)
            # Each lost race is another writer's commit, so retrying without limit makes progress.
            winner = log.require_entry(self._storage, entry.version)
            head = Snapshot(self._storage, log.last_entry(self._storage, winner))
            if self._replace:
                raise self._conflict(head, "its rows would be replaced unseen")

    def _publish(self, entry: log.Entry) -> bool:
        self._may_have_landed = True
        try:
            self._may_have_landed = log.publish(self._storage, entry)
        except StorageError as error:
            advice = "The commit may have landed, so check the log before you retry."
            raise StorageError(f"{error} {advice}") from error
        return self._may_have_landed

    def _check_same_dataset(self, head: Snapshot) -> None:
        """An entry that followed a deleted one would name deleted packs, in another's log."""
        stored = log.read_entry(self._storage, head.entry.version)
        if stored is None or stored.token != head.entry.token:
            raise ConflictError(
                f"{self._storage.location} was deleted or replaced after it was opened. "
                "Nothing was written. Open the dataset again, and retry."
            )

    def _on(self, head: Snapshot, chunks: Mapping[str, Sequence[Ref]]) -> Root:
        """The root that results from landing on `head`."""
        ours = self._writer.schema
        root = Root.empty(ours, head.root.next_id) if self._replace else head.root
        if root.schema.keys() != ours.keys():
            raise self._conflict(head, "it has other columns")
        schema, runs = {}, {}
        for name, theirs in root.schema.items():
            if (column := theirs.united(ours[name])) is None or not column.reads(ours[name]):
                raise self._conflict(head, f"column {name!r} is {theirs} there, not {ours[name]}")
            schema[name] = column
            runs[name] = root.runs[name].extended(chunks[name], self._storage, self._packs)
        return root.appended(schema, runs, self._writer.rows)

    def _conflict(self, head: Snapshot, reason: str) -> ConflictError:
        return ConflictError(
            f"Another writer committed version {head.entry.version} of {self._storage.location}, "
            f"and {reason}. Nothing was written. Open the dataset again, and retry."
        )
