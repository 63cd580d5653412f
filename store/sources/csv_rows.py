"""The rows of a CSV, as spreadsheets and scripts write them. Tables and label files share this."""

import csv
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from batchwell.store.columns.base import MAX_VALUE_BYTES
from batchwell.store.sources.label_file import bad_line

Row: TypeAlias = tuple[int, list[str]]
"""A line's number, from 1, and its cells."""

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100


def quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def rows_in(file: Path, lines: Sequence[str], start: int, separator: str) -> Iterator[Row]:
    """Each row that is not blank, without blank cells at its end or spaces outside quotes."""
    csv.field_size_limit(MAX_VALUE_BYTES)
    feed = _without_spaces_after_quotes(islice(lines, start, None))
    reader = csv.reader(feed, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            cells, end = list(map(str.strip, row)), start + reader.line_num
            if cells != row and '"' in (text := "".join(lines[line - 1 : end])):
                cells = [cell if quoted(cell) in text else cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells or lines[line - 1].rstrip(f"{separator}\r\n") == '""':  # A row of nulls.
                yield line, cells
            line = end + 1
    except csv.Error as error:
        raise bad_line(file, line, f"Check the quotes in this row: {error}.") from error


def _without_spaces_after_quotes(lines: Iterable[str]) -> Iterator[str]:
    within = False
    for line in lines:
        if '"' in line:
            within ^= line.count('"') % 2 == 1
            if not within and (bare := line.rstrip(" \r\n")).endswith('"'):
                line = f"{bare}\n"
        yield line


def columns_of(
    file: Path, width: int, rows: Iterable[Row]
) -> tuple[Sequence[int], list[list[str]]]:
    """The line of each row, and the cells of each column. A short row ends in blank cells."""
    lines, flat, blanks = array("q"), [], [""] * width
    for line, cells in rows:
        if len(cells) > width:
            raise bad_line(
                file,
                line,
                f"The row has {len(cells)} values, and the table has {width} columns. "
                "Put quotes around a value that holds the separator, or head the extra column.",
            )
        lines.append(line)
        flat += cells
        flat += blanks[len(cells) :]
    return lines, [flat[at::width] for at in range(width)]
