"""Turns a write into a new version: all of it, or nothing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from batchwell.store.columns import Schema, check_schema
from batchwell.store.errors import ConflictError
from batchwell.store.format.log import MAIN, Entry
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps
from batchwell.store.history.head import RETRY, Head
from batchwell.store.history.landing import Landing
from batchwell.store.history.merge import Merge
from batchwell.store.snapshot import KIND, Snapshot
from batchwell.store.storage import Storage
from batchwell.store.writing.writer import Writer


class Commit:
    """Gives a `Writer` for a `with` block. Afterwards, `head` is where its changes landed."""

    head: Head

    @contextmanager
    def onto(self, head: Head, message: str) -> Iterator[Writer]:
        head.check_writable(message)
        base = head.snapshot
        dict(base.schema)  # So that a failure to read a type is explained.
        with head.landing() as landing, closing(Writer(landing.packs, base.root, base.origin)) as w:
            yield w
            self.head = _land(head, landing, w, message)

    @contextmanager
    def starting(self, storage: Storage, schema: Schema, message: str = "") -> Iterator[Writer]:
        """A new dataset, which appears only once its rows are stored. Its version 0 is empty."""
        check_schema(schema)
        empty = Root.empty(storage, schema)
        with Landing(storage, None) as landing, closing(Writer(landing.packs, empty, None)) as w:
            yield w
            for staged in w.staged.values():
                staged.finish()
            first = landing.start(Entry.first(KIND, empty.stored(landing.packs).to_json()))
            self.head = _land(Head(Snapshot(storage, first), MAIN, first), landing, w, message)


def _land(head: Head, landing: Landing, writer: Writer, message: str) -> Head:
    draft = writer.draft()
    if draft is None and not writer.rows:
        return head
    change = partial(_on_tip, head, writer, draft)
    # New rows share nothing with the version that they started from, so `gc` may have dropped it.
    needs = [head.version] if draft else []
    return head.commit(landing, message, change, needs=needs, new_ids=writer.rows)


def _on_tip(head: Head, writer: Writer, draft: Root | None, tip: Snapshot, first_id: int) -> Root:
    if writer.cleared:
        head.check_is_tip(tip)
    root = draft or tip.root
    if draft and tip.entry.version != head.version:
        writer.packs.flush()  # The merge may read what this write stored.
        merge = Merge([head.snapshot.root], tip.root, draft, "ours", writer.packs)
        merge.conflicts.check(head.overtaken(tip), ("there", "in this write"), RETRY)
        root = merge.root
    if not writer.rows:
        return root
    columns = dict(root.columns)
    for ours, staged in writer.staged.items():
        if not staged.has_new_rows:
            continue
        name = root.name_of(staged.column.key) or ours
        if name not in columns or (type := columns[name].type.united(staged.type)) is None:
            found = f"is {columns[name].type}" if name in columns else "is gone"
            raise ConflictError(
                f"{head.overtaken(tip)} There, column {ours!r} {found}, so it cannot take these "
                f"values of {staged.type}. Nothing was written. {RETRY}"
            )
        columns[name] = staged.appended_to(columns[name].retyped(type), first_id)
    present = root.present.with_values(Steps.of_ranges([first_id], [first_id + writer.rows]), 1)
    return Root(columns, present, root.rows + writer.rows)
