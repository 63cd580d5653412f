"""Tables of labels, as spreadsheets and scripts write them."""

import re
from collections.abc import Sequence
from pathlib import Path

from batchwell.store.columns import Array, Text
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError
from batchwell.store.sources.csv_rows import (
    HEADER_WITHIN_LINES,
    SEPARATORS,
    Row,
    columns_of,
    rows_in,
)
from batchwell.store.sources.label_file import LabelFile, bad_line
from batchwell.store.sources.listing import is_image_name
from batchwell.store.tables.cell_text import MISSING, numbers_in, type_of, unguarded, with_points
from batchwell.store.tables.table import Kind

_PATH_HEADING = re.compile(r"(image|img|photo|picture)?(file)?(path|name|id)?|fname")
_LABEL_HEADING = re.compile(r"(label|class|category|target)(s|name|id)?")


def parse_csv(file: Path, lines: Sequence[str], root: Path) -> LabelFile:
    """Finds the columns of paths and labels, and keeps every other column under its heading."""
    start, separator = _start_of_table(file, lines)
    rows = [
        (line, [cell.strip() for cell in cells])
        for line, cells in rows_in(file, lines, start, separator)
        if cells
    ]
    first_line, header = rows[0]
    if any(map(is_image_name, header)):
        header = _implied_header(file, lines[:start], header)
    rows = [(line, cells) for line, cells in rows if cells != header]  # Joined files repeat it.
    if not rows:
        raise DataError(f"{file} lists no images.")
    columns = _columns(file, first_line, header, rows)
    paths = list(map(unguarded, columns.pop(_path_heading(file, columns))))
    label_heading = _label_heading(file, columns)
    labels = None if label_heading is None else list(map(unguarded, columns.pop(label_heading)))
    if taken := columns.keys() & {"image", "path"}:
        raise bad_line(file, first_line, f"Rename the column {min(taken)!r}: that name is taken.")
    extras = {name: _typed(values, separator) for name, values in columns.items()}
    return LabelFile(file, root, [line for line, _ in rows], paths, labels, extras)


def _start_of_table(file: Path, lines: Sequence[str]) -> tuple[int, str]:
    """The first line that heads or holds a column of paths, past any title, and its separator."""
    for start, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        widths = {}
        for separator in SEPARATORS:
            cells = [cell.strip().strip('"') for cell in line.split(separator)]
            if any(is_image_name(cell) or _heads(_PATH_HEADING, cell) for cell in cells):
                widths[separator] = len(cells)
        if widths:
            return start, max(widths, key=widths.__getitem__)
    raise DataError(
        f"{file} has no column of image files. It should start with a line such as path,label "
        "and have commas, semicolons or tabs between its columns."
    )


def _implied_header(file: Path, above: Sequence[str], first_row: list[str]) -> list[str]:
    if len(first_row) > 2 or any(line.strip(f"{SEPARATORS} \n") for line in above):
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
    file: Path, header_line: int, header: list[str], rows: Sequence[Row]
) -> dict[str, list[str]]:
    columns = {}
    for at, (heading, values) in enumerate(
        zip(header, columns_of(file, len(header), rows)[1], strict=True)
    ):
        name = heading.lower().lstrip("#_ ")
        if name in columns:
            raise bad_line(file, header_line, f"Two columns are headed {name!r}. Rename one.")
        if name or any(values):
            columns[name or f"column_{at + 1}"] = values
    return columns


def _typed(cells: list[str], separator: str) -> tuple[Kind, Values]:
    """A column as integers, or floats with NaN for gaps, or else as the text that it is."""
    numbers = ["nan" if cell in MISSING else cell for cell in cells]
    kind = type_of(numbers := with_points(numbers, separator))
    if isinstance(kind, Array) and kind.dtype != "bool" and not MISSING.issuperset(cells):
        return kind, numbers_in(numbers, kind.dtype)
    return Text(), list(map(unguarded, cells))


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
    # A lone column is what the file is for. It holds classes, unless it holds fractions, which
    # beside a tab may have points or commas.
    column, values = _typed(columns[others[0]], "\t")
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
