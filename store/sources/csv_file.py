"""Tables of labels, as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchwell.store.columns import Array
from batchwell.store.errors import DataError
from batchwell.store.sources.label_file import LabelFile, bad_line
from batchwell.store.sources.listing import is_image_name
from batchwell.store.sources.spelling import typed

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_PATH_HEADING = re.compile(r"(image|img|photo|picture)?(file)?(path|name|id)?|fname")
_LABEL_HEADING = re.compile(r"(label|class|category|target)(s|name|id)?")


def parse_csv(file: Path, lines: Sequence[str], root: Path) -> LabelFile:
    """Finds the columns of paths and labels, and keeps every other column under its heading."""
    start, separator = _start_of_table(file, lines)
    rows = list(_rows(file, lines, start, separator))
    first_line, header = rows[0]
    if any(map(is_image_name, header)):
        header = _implied_header(file, lines[:start], header)
    rows = [(line, cells) for line, cells in rows if cells != header]  # Joined files repeat it.
    if not rows:
        raise DataError(f"{file} lists no images.")
    columns = _columns(file, first_line, header, rows)
    paths = columns.pop(_path_heading(file, columns))
    label_heading = _label_heading(file, columns)
    labels = None if label_heading is None else columns.pop(label_heading)
    if taken := columns.keys() & {"image", "path"}:
        raise bad_line(file, first_line, f"Rename the column {min(taken)!r}: that name is taken.")
    extras = {
        name: typed(values, decimal_comma=separator != ",") for name, values in columns.items()
    }
    return LabelFile(file, root, [line for line, _ in rows], paths, labels, extras)


def _start_of_table(file: Path, lines: Sequence[str]) -> tuple[int, str]:
    """The first line that heads or holds a column of paths, past any title, and its separator."""
    for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        widths = {}
        for separator in _SEPARATORS:
            cells = [cell.strip().strip('"') for cell in line.split(separator)]
            if any(is_image_name(cell) or _heads(_PATH_HEADING, cell) for cell in cells):
                widths[separator] = len(cells)
        if widths:
            return start, max(widths, key=widths.__getitem__)
    raise DataError(
        f"{file} has no column of image files. It should start with a line such as path,label "
        "and have commas, semicolons or tabs between its columns."
    )


def _rows(
    file: Path, lines: Sequence[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line's number and without blank cells at its end."""
    stripped = (
        line.rstrip(" \n") + "\n" if line.rstrip().endswith('"') else line for line in lines[start:]
    )
    reader = csv.reader(stripped, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise bad_line(file, line, f"Check the quotes in this row: {error}.") from error


def _implied_header(file: Path, above: Sequence[str], first_row: list[str]) -> list[str]:
    if len(first_row) > 2 or any(line.strip(f"{_SEPARATORS} \n") for line in above):
        raise bad_line(
            file,
            len(above) + 1,
            "No header above this row says which column holds the paths. "
            "Head that column path, and the labels label.",
        )
    if not is_image_name(first_row[0]):
        return ["label", "path"]
    return ["path", "label"][: len(first_row)]


def _columns(
    file: Path, header_line: int, header: list[str], rows: Sequence[tuple[int, list[str]]]
) -> dict[str, list[str]]:
    for line, cells in rows:
        if len(cells) > len(header):
            raise bad_line(
                file,
                line,
                f"The row has {len(cells)} values, and the table has {len(header)} columns. "
                "Put quotes around a value that holds the separator, or head the extra column.",
            )
    columns = {}
    for at, heading in enumerate(header):
        values = [cells[at] if at < len(cells) else "" for _, cells in rows]
        name = heading.lower().lstrip("#_ ")
        if name in columns:
            raise bad_line(file, header_line, f"Two columns are headed {name!r}. Rename one.")
        if name or any(values):
            columns[name or f"column_{at + 1}"] = values
    return columns


def _heads(pattern: re.Pattern[str], heading: str) -> bool:
    letters = re.sub(r"[\W_]", "", heading.lower())
    return bool(letters and pattern.fullmatch(letters))


def _path_heading(file: Path, columns: dict[str, list[str]]) -> str:
    named = [name for name in columns if _heads(_PATH_HEADING, name)]
    with_images = [name for name, values in columns.items() if is_image_name(values[0])]
    both = [name for name in named if name in with_images]
    return _only(file, "path", both or with_images or named or list(columns))


def _label_heading(file: Path, columns: dict[str, list[str]]) -> str | None:
    if named := [name for name in columns if _heads(_LABEL_HEADING, name)]:
        return _only(file, "label", named)
    others = [name for name in columns if name != "split" and not name.startswith("column_")]
    if len(others) != 1:
        return None
    # A lone column is what the file is for. It holds classes, unless it holds fractions.
    column, values = typed(columns[others[0]], decimal_comma=True)
    has_fractions = column == Array("float64") and any(value % 1 > 0 for value in values)
    return None if has_fractions else others[0]


def _only(file: Path, role: str, candidates: list[str]) -> str:
    if role in candidates:
        return role
    if len(candidates) > 1:
        raise DataError(
            f"In {file}, the {role} could be {' or '.join(map(repr, candidates))}. "
            f"Head the right column {role}."
        )
    return candidates[0]
