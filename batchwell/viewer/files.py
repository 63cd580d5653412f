"""Serving a stored file, whole or in ranges, so that a browser can seek in video and audio."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import numpy as np
from starlette.responses import Response, StreamingResponse

from batchwell.store.column import Column
from batchwell.store.columns.media import MediaType
from batchwell.store.export.file_names import suffix_of
from batchwell.store.media.cell import Cell, checked
from batchwell.store.source import Source

PART_BYTES = 1 << 20

# Anything else is a download. No stored file may run as a page, as HTML or SVG would.
_PLAYED = {
    ".mp4": "video/mp4",
    ".mov": "video/mp4",
    ".webm": "video/webm",
    ".mkv": "video/x-matroska",
    ".m4a": "audio/mp4",
    ".wav": "audio/wav",
    ".flac": "audio/flac",
    ".ogg": "audio/ogg",
    ".mp3": "audio/mpeg",
}
_BYTES = "application/octet-stream"


def file_response(source: Source, column: str, row: int, range_header: str) -> Response:
    """The file of a cell that is not null. `range_header` may be empty."""
    if not isinstance(source.schema[column], MediaType):
        file = Column(source, column).raw(row)
        return Response(file, headers=_named(source, row, suffix_of(file)), media_type=_BYTES)
    cell, suffix = _opened(source, column, row)
    size = int(cell.facts["file_bytes"])
    headers = _named(source, row, suffix) | {"Accept-Ranges": "bytes"}
    start, stop = (asked := _asked(range_header, size)) or (0, size)
    if start >= stop:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    headers["Content-Length"] = str(stop - start)
    if asked:
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    parts = _parts(cell, start, stop)
    first = next(parts)  # Before the headers go, while an error can still be the answer.
    status = 206 if asked else 200
    return StreamingResponse(chain([first], parts), status, headers, _PLAYED.get(suffix, _BYTES))


@lru_cache(maxsize=2)
def _opened(source: Source, column: str, row: int) -> tuple[Cell, str]:
    """It is kept, since a source that is read in place has to read the file to index it."""
    cell = Cell(*source.part_reader(column, row))
    return cell, suffix_of(cell.read(0, 64).tobytes())


def _named(source: Source, row: int, suffix: str) -> dict[str, str]:
    [id] = source.ids(np.array([row]))
    return {"Content-Disposition": f'attachment; filename="{id}{suffix}"'}


def _asked(header: str, size: int) -> tuple[int, int] | None:
    """The start and stop of one range. HTTP lets any other header be ignored."""
    if not (found := re.fullmatch(r"bytes=(?:(\d{1,18})-(\d{0,18})|-(\d{1,18}))", header)):
        return None
    first, last, tail = found.groups()
    if tail:
        return max(size - int(tail), 0), size
    # A player asks for all the rest, and asks again when it is given less.
    return int(first), min(int(last) + 1 if last else int(first) + PART_BYTES, size)


def _parts(cell: Cell, start: int, stop: int) -> Iterator[bytes]:
    """Checked against the checksums of the stream's pieces, or of the file if it is one part."""
    if cell.facts["file_bytes"] <= PART_BYTES:
        yield cell.gathered().file()[start:stop]
        return
    tables, none = cell.index.tables, np.empty(0, np.int64)
    starts, stops, sums = (
        tables.get(f"piece_{name}", none).astype(np.int64) for name in ("start", "stop", "checksum")
    )
    for at in range(start, stop, PART_BYTES):
        end = min(at + PART_BYTES, stop)
        pieces = np.flatnonzero((starts < end) & (stops > at))
        low, high = int(starts[pieces].min(initial=at)), int(stops[pieces].max(initial=end))
        data = cell.read(low, high)
        for piece in pieces:
            checked(data[starts[piece] - low : stops[piece] - low], int(sums[piece]), "file")
        yield data[at - low : end - low].tobytes()
