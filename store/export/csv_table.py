"""A CSV file in which no text is a formula, and which reads back as the same text."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TextIO

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Array, Label, Schema, Text, Timestamp
from batchwell.store.columns.base import FileType, Values
from batchwell.store.errors import OptionError
from batchwell.store.nulls import around_nulls
from batchwell.store.progress import Advance
from batchwell.store.source import Source, naming_the_row
from batchwell.store.sources.csv_rows import quoted
from batchwell.store.tables.cell_text import guarded, is_plain_text
from batchwell.store.tables.steps import chosen, steps
from batchwell.store.tables.table import Kind

TEXT_GROWTH = 16
"""About how many times its stored size a value takes as Python's text."""

# Any separator is quoted, since a spreadsheet may split at another than ours.
_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n\0\ufeff]|\A[\s#]|\s\Z')
# Lines of most text, which needs neither quotes nor a guard.
_PLAIN = re.compile(r"(?:\w[\w ./:-]*+(?<! )\n)*+")


@dataclass(frozen=True, kw_only=True)
class Csv:
    columns: Sequence[str] | None = None

    one_file: ClassVar[bool] = True
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv")

    def write(self, source: Source, path: Path, advance: Advance) -> list[str]:
        schema = chosen(source, self.columns)
        files = [name for name, kind in schema.items() if isinstance(kind, FileType)]
        problem = f"A CSV cannot hold the files in {', '.join(map(repr, files))}"
        hint = "The formats folder and parquet can."
        if files and (self.columns is not None or len(files) == len(schema)):
            raise OptionError(f"{problem}. {hint}")
        schema = {name: kind for name, kind in schema.items() if name not in files}
        with csv_writer(path, source, schema) as writer:
            for rows in steps(source, schema, growth=TEXT_GROWTH):
                writer.write(rows, {})
                advance(len(rows))
        return [f"{problem}, so they are left out. {hint}"] if files else []


@contextmanager
def csv_writer(path: Path, source: Source, schema: Schema) -> Iterator["CsvWriter"]:
    with path.open("x", encoding="utf-8", errors="surrogatepass", newline="") as file:
        yield CsvWriter(file, "\t" if path.suffix.lower() == ".tsv" else ",", source, schema)


class CsvWriter:
    """Writes the header at once, and then rows of `source`."""

    def __init__(self, file: TextIO, separator: str, source: Source, schema: Schema) -> None:
        self._file, self._separator, self._source, self._schema = file, separator, source, schema
        self._like_numbers = {name for name in schema if self._is_like_numbers(name)}
        *firsts, last = headings = [_cell(name, among_numbers=True) for name in schema]
        header, nulls = separator.join(headings), separator * len(firsts)
        file.write(f"{header}\n")
        # A reader would take these rows for a blank line, and for the header of a joined file.
        last = f"{last} " if last.endswith('"') else quoted(last)
        self._respelt = {nulls: f'""{nulls}', header: separator.join([*firsts, last])}

    def write(self, rows: Ints, files: Mapping[str, Iterable[str | None]]) -> None:
        """`files` has the names that stand for each column of files."""
        columns = (
            [None if name is None else _cell(name) for name in files[column]]
            if column in files
            else self._column(column, rows)
            for column in self._schema
        )
        filled = ([cell or "" for cell in cells] if None in cells else cells for cells in columns)
        lines = list(map(self._separator.join, zip(*filled, strict=True)))
        if any(line in lines for line in self._respelt):
            lines = [self._respelt.get(line, line) for line in lines]
        self._file.write("\n".join(lines) + "\n")

    def _column(self, name: str, rows: Ints) -> Values:
        if name == "_id":
            return list(map(str, self._source.ids(rows).tolist()))
        read = partial(naming_the_row, self._source, name, partial(self._cells, name))
        return around_nulls(self._source.nulls(name, rows), rows, read)

    def _cells(self, name: str, rows: Ints) -> list[str]:
        if not len(rows):
            return []
        kind, cells = self._schema[name], self._source.cells(name, rows)
        as_text = partial(_cell, among_numbers=name in self._like_numbers)
        if isinstance(kind, Label) and kind.names:
            used, order = np.unique(cells, return_inverse=True)  # type: ignore[call-overload]
            return list(np.array(list(map(as_text, kind.originals(used))), object)[order].tolist())
        values: Any = kind.originals(cells)
        if isinstance(kind, Text):
            plain = name not in self._like_numbers and _are_plain(values)
            return list(values if plain else map(as_text, values))
        if isinstance(kind, Timestamp):
            return list(np.datetime_as_string(values, timezone="UTC").tolist())
        if isinstance(kind, Label) or (isinstance(kind, Array) and not kind.shape):
            # As Python's floats, narrower ones would gain digits that mean nothing.
            narrow = values.dtype in (np.float16, np.float32)
            return list(map(str, (values.astype(str) if narrow else values).tolist()))
        dump = json.JSONEncoder(separators=(",", ":"), default=np.ndarray.tolist).encode
        return [_cell(dump(value)) for value in values]

    def _is_like_numbers(self, name: str) -> bool:
        """Whether a column of text has no value that would show a reader that it is text."""
        kind, source = self._schema[name], self._source
        if not _is_text(kind):
            return False
        for rows in steps(source, [name], growth=TEXT_GROWTH):
            nulls = source.nulls(name, rows)
            present = rows if nulls is None else rows[~nulls]
            if len(present) and any(
                map(is_plain_text, kind.originals(source.cells(name, present)))
            ):
                return False
        return True


def _are_plain(texts: Sequence[str]) -> bool:
    lines = "\n".join(texts) + "\n"
    return lines.count("\n") == len(texts) and _PLAIN.fullmatch(lines) is not None


def _is_text(kind: Kind) -> bool:
    return isinstance(kind, Text) or (isinstance(kind, Label) and bool(kind.names))


def _cell(text: str, *, among_numbers: bool = False) -> str:
    text = guarded(text, among_numbers=among_numbers)
    return quoted(text) if _NEEDS_QUOTES.search(text) else text
