"""A CSV or TSV file as a table. All of a column is read before its type is chosen."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, dropwhile, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.columns import Array, Label, Schema, Text, Timestamp
from batchwell.store.columns.base import FileType, wrong_kind
from batchwell.store.errors import DataError
from batchwell.store.sources.csv_plain import cells_in, plain_columns
from batchwell.store.sources.csv_rows import (
    HEADER_WITHIN_LINES,
    SEPARATORS,
    Row,
    columns_of,
    rows_in,
)
from batchwell.store.sources.frames import Held, objects
from batchwell.store.sources.label_file import bad_line, not_utf_8
from batchwell.store.sources.spelling import integer, is_numeral
from batchwell.store.tables.cell_text import (
    MISSING,
    from_json,
    is_plain_text,
    numbers_in,
    numbers_in_lines,
    type_of,
    unguarded,
    with_points,
)
from batchwell.store.tables.table import Kind, Table, Wanted

_FRACTION = re.compile(r"-?(0|[1-9][0-9]{0,14})\.[0-9]+")


def from_csv(file: Path, wanted: Wanted, declared: Schema | None = None) -> Table:
    """`declared` has the types that the columns had when they were exported."""
    lines = _lines(file)
    start, separator = _start_of_table(file, lines)
    rows = rows_in(file, lines, start, separator)
    first, header = next(rows)
    if fraction := next(filter(_FRACTION.fullmatch, header), None):
        raise bad_line(file, first, f"{fraction} is no heading. Add a line that names the columns.")
    if len(header) > 1 and not re.search("[\r\n]", "".join(header)):
        # Joined files repeat the header. An export spells a row of the same values another way.
        spelling = lines[first - 1].rstrip("\r\n")
        rows = (row for row in rows if lines[row[0] - 1].rstrip("\r\n") != spelling)
    numbers: Sequence[int] = range(first + 1, len(lines) + 1)
    columns: list[Any] | None = plain_columns(lines[first:], header, separator)
    if columns is None:
        numbers, columns = columns_of(file, len(header), rows)
    fields = {}
    for name, at in wanted.among(list(map(unguarded, header)), str(file)).items():
        cells = columns[at]
        if header[at] or (cells.strip() if isinstance(cells, str) else any(cells)):
            kind = (wanted.schema or {}).get(name) or (declared or {}).get(unguarded(header[at]))
            try:
                fields[name] = _field(cells, kind, separator)
            except _BadCellError as bad:
                raise bad_line(file, numbers[bad.row], f"Column {name!r}: {bad}") from None
        columns[at] = []
    place = partial(_place, file, numbers)
    return Table(
        fields, len(numbers), wanted.schema, title=str(file), place=place, folder=file.parent
    )


def _place(file: Path, lines: Sequence[int], row: int) -> str:
    return f"line {lines[row]} of {file}"


def _lines(file: Path) -> list[str]:
    """Unlike a label file's, these keep their own ends, which a quoted value may hold."""
    try:
        with file.open(encoding="utf-8-sig", errors="surrogatepass", newline="") as text:
            lines = text.readlines()
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeError as error:
        raise not_utf_8(file) from error
    if lines and "\0" in lines[0]:
        raise not_utf_8(file)
    return lines


def _start_of_table(file: Path, lines: Sequence[str]) -> tuple[int, str]:
    """The header's line, past any title; and the separator that most rows agree on."""
    if not any(line.strip(f"{SEPARATORS} \r\n") for line in lines):
        raise DataError(f"{file} is empty. It should start with a line that names the columns.")
    separators = "\t" if file.suffix.lower() == ".tsv" else SEPARATORS
    found = [((0, 0), 0, separators[0])]
    for separator in separators:
        rows: list[Row] = []
        with suppress(DataError):  # Quotes are out of place under the wrong separator.
            rows += islice(rows_in(file, lines, 0, separator), HEADER_WITHIN_LINES)
        table = list(dropwhile(partial(_is_title, lines, separator), rows))
        if table and (width := len(table[0][1])) > 1:
            header = "".join(lines[table[0][0] - 1 : table[1][0] - 1 if table[1:] else None])
            if separator not in re.sub(r'"[^"]*"', "", header):
                continue
            agreeing = sum(len(cells) == width for _, cells in table)
            # Otherwise it is one column, whose text has a separator here and there.
            if len(table) == len(rows) or 2 * sum(len(c) > 1 for _, c in table[1:]) >= len(table):
                found.append(((agreeing, width), table[0][0] - 1, separator))
    return max(found, key=itemgetter(0))[1:]


def _is_title(lines: Sequence[str], separator: str, row: Row) -> bool:
    """Whether a row is one cell, and is more like a title than the heading of a lone column."""
    line, cells = row
    if lines[line - 1].startswith("#") and lines[line - 1][1:2].isspace():
        return True
    apart = not "".join(lines[line : line + 1]).strip()
    padded = lines[line - 1].rstrip("\r\n").endswith(separator)
    return len(cells) == 1 and (apart or padded or " " in cells[0] or "=" in cells[0])


class _BadCellError(Exception):
    def __init__(self, row: int, error: DataError) -> None:
        super().__init__(str(error))
        self.row = row


def _field(cells: str | list[str], kind: Kind | None, separator: str) -> Held:
    """`cells` may be one text, with a line for each."""
    if isinstance(column := cells, str):
        if kind is None and (numbers := numbers_in_lines(column, separator)) is not None:
            return Held(numbers, None)
        cells = cells_in(column)
        if kind is None and _is_words(cells[0]) and "'" not in column:
            texts = objects(cells)
            return Held(texts, texts == "" if "\n\n" in column else None, Text())
    return _listed_field(list(cells), kind, separator)


def _is_words(cell: str) -> bool:
    """Whether one such cell makes its column text, with or without decimal commas."""
    return is_plain_text(cell) and is_plain_text(cell.replace(",", "."))


def _listed_field(cells: list[str], kind: Kind | None, separator: str) -> Held:
    by_name = isinstance(kind, Label) and any(is_numeral(n) or n in MISSING for n in kind.names)
    if kind is None or (isinstance(kind, Array | Label | Timestamp) and not by_name):
        nulls = np.fromiter(map(MISSING.__contains__, cells), bool, len(cells))
        present = list(compress(cells, (~nulls).tolist())) if nulls.any() else cells
        if (values := _typed(with_points(present, separator), kind)) is not None:
            spread = np.zeros(len(cells), values.dtype)
            spread[~nulls] = values
            if isinstance(kind, Label) and kind.names:  # Not yet known to be its classes' numbers.
                return Held(spread.astype(object), nulls, kind)
            return Held(spread, nulls, kind)
    missing = MISSING if isinstance(kind, Array | Timestamp) else {""}
    if kind is None or isinstance(kind, Text | Label | FileType):
        texts: list[Any] = list(map(unguarded, cells))
        nulls = objects(cells) == ""
    else:
        texts = [None if c in missing else _parsed(c, kind, row) for row, c in enumerate(cells)]
        nulls = np.array([text is None for text in texts], bool)
    if isinstance(kind, Label) and kind.grow and kind.names:
        kind = kind.widened(list(compress(texts, (~nulls).tolist())))
    return Held(objects(texts), nulls, kind or Text())


def _typed(cells: list[str], kind: Kind | None) -> NDArray[Any] | None:
    """The cells as numbers, bools or moments, if all are one of these and `kind` takes it."""
    found = type_of(cells)
    if isinstance(found, Array) and isinstance(kind, Array | Label | None):
        whole = found.dtype == "int64" or all(integer(cell) is not None for cell in cells)
        if not isinstance(kind, Label) or whole:
            return numbers_in(cells, found.dtype)
    if isinstance(found, Timestamp) and isinstance(kind, Timestamp | None):
        with suppress(ValueError):  # Such as the 31st of February.
            if any(re.search(r":.*[+-]", cell) for cell in cells) or found.unit == "ns":
                return found.decode(found.encode(cells))
            return np.array([cell.removesuffix("Z") for cell in cells], "M8[us]")
    return None


def _parsed(cell: str, kind: Kind, row: int) -> Any:
    try:
        if isinstance(kind, Timestamp):
            return cell
        if not isinstance(kind, Array) or kind.shape:
            return from_json(unguarded(cell))
        try:
            return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
        except ValueError:
            raise wrong_kind("a number", cell) from None
    except DataError as error:
        raise _BadCellError(row, error) from None
