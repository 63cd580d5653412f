"""The original files in a folder, with the other columns in a CSV beside them."""

import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from batchwell.store.cells import Ints
from batchwell.store.column import Column
from batchwell.store.columns import Label, Schema, Text
from batchwell.store.columns.base import FileType
from batchwell.store.export.csv_table import TEXT_GROWTH, csv_writer
from batchwell.store.export.file_names import FileNames, safe_part, suffix_of
from batchwell.store.nulls import each_of
from batchwell.store.progress import Advance
from batchwell.store.source import Source, naming_the_row
from batchwell.store.sources.tables import TABLE_NAME, TYPES_NAME
from batchwell.store.tables.steps import chosen, steps


@dataclass(frozen=True, kw_only=True)
class Folder:
    columns: Sequence[str] | None = None

    one_file: ClassVar[bool] = False
    suffixes: ClassVar[tuple[str, ...]] = ()

    def write(self, source: Source, folder: Path, advance: Advance) -> list[str]:
        schema = chosen(source, self.columns)
        files = _Files(source, schema, folder)
        types = {name: kind.to_json() for name, kind in schema.items()}
        (folder / TYPES_NAME).write_text(json.dumps(types, indent=2) + "\n")
        with csv_writer(folder / TABLE_NAME, source, schema) as table:
            for rows in steps(source, schema, growth=1 if files.columns else TEXT_GROWTH):
                table.write(rows, {column: files.write(column, rows) for column in files.columns})
                advance(len(rows))
        if not files.moved:
            return []
        return [
            f"{len(files.moved)} of the paths could not be used as they are: {files.moved[0]}. "
            f"{TABLE_NAME} says where each file is."
        ]


class _Files:
    """`path` names the files of the first column. Those of the others go under their column."""

    def __init__(self, source: Source, schema: Schema, folder: Path) -> None:
        self._source, self._folder = source, folder
        self.columns = [name for name, kind in schema.items() if isinstance(kind, FileType)]
        every = [name for name, kind in source.schema.items() if isinstance(kind, FileType)]
        self._first = "image" if "image" in every else next(iter(every), None)
        self._names, self._made = FileNames([TABLE_NAME, TYPES_NAME]), {""}
        self.moved: list[str] = []

    def write(self, column: str, rows: Ints) -> list[str | None]:
        """Writes the files of `rows`, and gives their names."""
        source, names = self._source, list[str | None]()
        files = naming_the_row(source, column, Column(source, column).raw, rows)
        ids = source.ids(rows).tolist()
        for file, row_id, path, label in zip(files, ids, *self._hints(rows), strict=True):
            if file is None:
                names.append(None)
                continue
            stem = posixpath.splitext(path)[0] if path else posixpath.join(label, str(row_id))
            if path and column == self._first:
                if (name := self._names.claim(path, row_id)) != path:
                    self.moved.append(f"{path!r} is at {name!r}")
            else:
                top = safe_part(column) if path or len(self.columns) > 1 else ""
                name = self._names.claim(f"{top}/{stem}{suffix_of(file)}", row_id)
            self._save(name, file)
            names.append(name)
        return names

    def _hints(self, rows: Ints) -> tuple[list[Any], list[str]]:
        """Each row's stored path, and the folder for its class."""
        schema, blank = self._source.schema, [""] * len(rows)
        has_paths = isinstance(schema.get("path"), Text)
        paths = list(Column(self._source, "path").decode(rows)) if has_paths else blank
        labels = [name for name, kind in schema.items() if isinstance(kind, Label)]
        if not labels:
            return paths, blank
        label = "label" if "label" in labels else labels[0]
        names, numbers = cast(Label, schema[label]).names, Column(self._source, label).decode(rows)
        folders = (None if n is None else names[n] if names else str(n) for n in each_of(numbers))
        return paths, ["" if folder is None else safe_part(folder) for folder in folders]

    def _save(self, name: str, file: bytes) -> None:
        if (above := posixpath.dirname(name)) not in self._made:
            (self._folder / above).mkdir(parents=True, exist_ok=True)
            self._made.add(above)
        with (self._folder / name).open("xb") as out:
            out.write(file)
