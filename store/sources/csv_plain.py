"""Cuts a CSV without quotes into columns, with no Python object for each cell."""

from collections.abc import Sequence

import numpy as np

from batchwell.store.cells import Bytes, Ints, starts_of
from batchwell.store.format.steps import spelt_out

STEP_CELLS = 4096
_NEWLINE, _SPACE, _LAST_ASCII = b"\n \x7f"


def plain_columns(lines: Sequence[str], header: Sequence[str], separator: str) -> list[str] | None:
    """Each column as text, with a newline after each cell; or None if some row needs a closer look.

    The cells are those that `columns_of` gives.
    """
    text = "".join(lines)
    text = text.replace("\r\n", "\n") if "\r" in text else text
    if not text or '"' in text or "\r" in text:
        return None
    ending = b"\n" * (text[-1] != "\n")
    data, width = np.frombuffer(text.encode(errors="surrogatepass") + ending, np.uint8), len(header)
    ends = np.flatnonzero((data == ord(separator)) | (data == _NEWLINE))
    if len(ends) != len(lines) * width or (data[ends[width - 1 :: width]] != _NEWLINE).any():
        return None
    starts = np.append(0, ends[:-1] + 1)
    columns = [_column(data, starts[at::width], ends[at::width]) for at in range(width)]
    first = f"\n{columns[0]}"
    # Perhaps a blank row, or the header again.
    return None if "\n\n" in first or f"\n{header[0]}\n" in first else columns


def cells_in(column: str) -> list[str]:
    return column[:-1].split("\n")


def _column(data: Bytes, starts: Ints, ends: Ints) -> str:
    places = starts_of(sizes := ends + 1 - starts)
    gathered = np.empty(places[-1], np.uint8)
    for at in range(0, len(sizes), STEP_CELLS):  # An index takes eight times its bytes.
        some = data[spelt_out(starts[at : at + STEP_CELLS], sizes[at : at + STEP_CELLS])]
        gathered[places[at] :][: len(some)] = some
    gathered[places[1:] - 1] = _NEWLINE
    column = str(gathered.data, "utf-8", "surrogatepass")
    edges = data[np.append(starts[sizes > 1], ends[sizes > 1] - 1)]
    if ((edges <= _SPACE) | (edges > _LAST_ASCII)).any():
        return "\n".join(map(str.strip, cells_in(column))) + "\n"
    return column
