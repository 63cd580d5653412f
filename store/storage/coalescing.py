"""Turns many byte ranges into few requests."""

from dataclasses import dataclass

from batchwell.store.storage.base import Ranges

GAP_BYTES = 16 << 10
"""Ranges that are closer than this share a request. A wider gap is likely another rank's row."""
REQUEST_BYTES = 4 << 20
"""No request is larger, so that memory is bounded and a retry repeats little."""


@dataclass(slots=True)
class Request:
    object: int
    offset: int
    size: int
    parts: list[tuple[int, int, int]]
    """Each is a start within the reply, a size, and its place when the ranges lie end to end."""


def coalesce(ranges: Ranges) -> list[Request]:
    """Requests that cover `ranges`, which may overlap and come in any order."""
    pieces = sorted(
        (index, offset + done, min(size - done, REQUEST_BYTES), at + done)
        for index, offset, size, at in ranges.each()
        for done in range(0, size, REQUEST_BYTES)
    )
    requests: list[Request] = []
    last = Request(-1, 0, 0, [])
    for index, offset, size, at in pieces:
        start = offset - last.offset
        if index != last.object or start - last.size >= GAP_BYTES or start + size > REQUEST_BYTES:
            requests.append(last := Request(index, offset, 0, []))
            start = 0
        last.parts.append((start, size, at))
        last.size = max(last.size, start + size)
    return requests
