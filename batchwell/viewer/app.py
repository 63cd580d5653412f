"""The routes. They only read, and each runs on a thread, so that a slow one holds up no other."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import anyio.from_thread
import numpy as np
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

import batchwell as bw
from batchwell.inspecting import column_changes
from batchwell.store.display.thumbnails import PICTURES, encoded, thumbnail
from batchwell.store.errors import whole
from batchwell.store.source import Source
from batchwell.store.sources.selection_file import selection_text
from batchwell.viewer.cards import cards, columns
from batchwell.viewer.catalog import Catalog, Found, Query
from batchwell.viewer.counts import class_counts, example_filter
from batchwell.viewer.files import file_response
from batchwell.viewer.guard import guarded

STATIC = Path(__file__).with_name("static")
MAX_ROWS, MAX_NEAREST, MAX_SIDE = 256, 10_000, 4096

_FOR_EVER = {"Cache-Control": "private, max-age=31536000, immutable"}


def application(catalog: Catalog) -> ASGIApp:
    api = (selection, history, rows, row, counts, picture, file, download)
    routes = [
        Route("/", lambda _: FileResponse(STATIC / "index.html")),
        Mount("/static", StaticFiles(directory=STATIC)),
        *(Route(f"/api/{answer.__name__}", answer) for answer in api),
    ]
    app = Starlette(routes=routes, exception_handlers={bw.Error: _failure})
    app.state.catalog = catalog
    return guarded(app)


def selection(request: Request) -> Response:
    """Takes versions by name. Its "query" has them pinned, and is what the other routes take."""
    catalog, query = _catalog(request), _query(request)
    against = query.against and catalog.pin(query.against)
    query = query._replace(version=catalog.pin(query.version), against=against)
    found = catalog.find(query)
    versions = found.rows.source.versions()
    return _json(
        {
            "query": urlencode({k: v for k, v in query._asdict().items() if v not in (None, "")}),
            "title": catalog.title,
            "version": versions[0][1] if versions else None,
            "rows": len(found.rows),
            "total": len(found.of.view),
            "columns": columns(found),
            "example": example_filter(found.of.view.schema),
            "diff": _diff(found),
        }
    )


def history(request: Request) -> Response:
    return _json(_catalog(request).history())


def rows(request: Request) -> Response:
    start = _number(request, "start")
    stop = start + _number(request, "count", 1, MAX_ROWS)
    return _json(cards(_found(request), start, stop, brief=True))


def row(request: Request) -> Response:
    """All of the row with that id, its place in the selection, and its neighbours' ids."""
    found, id = _found(request), _number(request, "id")
    [at] = found.rows.source.rows_of_ids(np.array([id])).tolist()
    if at < 0:
        raise bw.RowError(f"No row of this selection has the id {id}.")
    [card] = cards(found, at, at + 1, brief=False)
    before, after = (
        int(found.rows["_id"][near]) if 0 <= near < len(found.rows) else None
        for near in (at - 1, at + 1)
    )
    return _json(card | {"position": at, "before": before, "after": after})


def counts(request: Request) -> Response:
    def wanted() -> bool:
        return not anyio.from_thread.run(request.is_disconnected)

    found = _found(request)
    return _json(class_counts(found, _column(request, found.rows.source), wanted))


def picture(request: Request) -> Response:
    source, column, row = _cell(request)
    if not isinstance(source.schema[column], PICTURES):
        raise bw.OptionError(f"Column {column!r} holds no pictures.")
    data, media_type = encoded(
        thumbnail(source, column, row, _number(request, "side", 1, MAX_SIDE))
    )
    return Response(data, headers=_FOR_EVER, media_type=media_type)


def file(request: Request) -> Response:
    return file_response(*_cell(request), request.headers.get("range", ""))


def download(request: Request) -> Response:
    query, found = _query(request), _found(request)
    steps = [
        f"{found.change} between two versions" if found.change else "",
        query.filter.strip(),
        "" if query.like is None else f"nearest to id {query.like} by {query.by}",
    ]
    note = "; ".join(filter(None, steps))
    text = selection_text(found.rows.source, _catalog(request).place, note)
    headers = {"Content-Disposition": 'attachment; filename="selection.json"'}
    return Response(text, headers=headers, media_type="application/json")


def _diff(found: Found) -> dict[str, Any] | None:
    if found.comparison is None:
        return None
    _, diff, ids = found.comparison
    rows, notes = {change: len(some) for change, some in ids.items()}, column_changes(diff)
    return {"change": found.change, "rows": rows, "columns": list(diff.changed), "notes": notes}


def _catalog(request: Request) -> Catalog:
    catalog: Catalog = request.app.state.catalog
    return catalog


def _query(request: Request) -> Query:
    given = request.query_params
    texts: Any = {name: given.get(name, "") for name in ("version", "filter", "against", "change")}
    query = Query(**texts)
    if "like" not in given:
        return query
    k = _number(request, "k", 1, MAX_NEAREST) if "k" in given else query.k
    return query._replace(like=_number(request, "like"), by=given.get("by", ""), k=k)


def _found(request: Request) -> Found:
    return _catalog(request).find(_query(request))


def _cell(request: Request) -> tuple[Source, str, int]:
    """The source, column and row of a cell that is not null."""
    source = _catalog(request).at(request.query_params.get("version", "")).view.source
    column, row = _column(request, source), _number(request, "row", 0, len(source) - 1)
    if source.nulls(column, np.array([row])) is not None:
        raise bw.RowError(f"Column {column!r} is null in row {row}.")
    return source, column, row


def _column(request: Request, source: Source) -> str:
    """It goes by number, since not every name can be put in a URL."""
    return list(source.schema)[_number(request, "column", 0, len(source.schema) - 1)]


def _number(request: Request, name: str, low: int = 0, high: int = 2**62) -> int:
    text = request.query_params.get(name, "")
    return whole(name, int(text) if text.isdecimal() and len(text) < 20 else text, low, high)


def _json(value: object, status: int = 200) -> Response:
    # Starlette's JSONResponse fails on the lone surrogates of a file name that is not UTF-8.
    return Response(json.dumps(value), status, media_type="application/json")


def _failure(_: Request, error: Exception) -> Response:
    is_absent = isinstance(error, bw.NotFoundError | bw.RowError)
    is_servers_fault = isinstance(error, OSError | ImportError)
    return _json({"error": str(error)}, 404 if is_absent else 500 if is_servers_fault else 400)
