"""Views that are saved under a name. Each keeps its version, as a tag does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from batchwell.store.errors import OptionError
from batchwell.store.format import log
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import expect
from batchwell.store.history.head import Head
from batchwell.store.history.names import check_exists, give_names
from batchwell.store.history.refs import is_logged
from batchwell.store.selection import Selection, base_and_rows
from batchwell.store.snapshot import Snapshot
from batchwell.store.storage import Storage
from batchwell.store.view import View


def save_views(head: Head, views: Mapping[str, View], *, replace: bool) -> None:
    with head.landing() as landing:
        saved = {name: _saved(landing.storage, view, landing.packs) for name, view in views.items()}
        give_names(landing, "views", saved, replace=replace)


def _saved(storage: Storage, view: View, packs: PackWriter) -> dict[str, Any]:
    base, rows = base_and_rows(view.source) if isinstance(view, View) else (None, np.arange(0))
    if not isinstance(base, Snapshot) or not is_logged(storage, base.entry):
        raise OptionError(
            f"Only rows of one version of {storage.location} can be saved with it. "
            "To keep any others, ingest them."
        )
    span = packs.add(np.diff(rows, prepend=0).tobytes())
    version, columns = base.entry.version, list(view.schema)
    return {"version": version, "span": span, "columns": columns, "splits": view.splits}


def load_view(storage: Storage, name: str) -> View:
    state = log.last_entry(storage).state
    check_exists(storage.location, state, "views", name)
    saved = state.views[name]
    snapshot = Snapshot(storage, log.require_entry(storage, saved["version"]))
    with (span := Span(*saved["span"])).being_parsed(storage):
        rows = np.frombuffer(span.read(storage), np.int64).cumsum()
        expect(((rows >= 0) & (rows < len(snapshot))).all(), "a view of its version's rows")
        schema = {column: snapshot.schema[column] for column in saved["columns"]}
    return View(Selection(snapshot, rows, schema), splits=saved["splits"])
