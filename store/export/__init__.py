"""Writes a source in a foreign format: all of it, or nothing, and never over other data."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from batchwell.store.errors import OptionError, one_of
from batchwell.store.export.caffe_lmdb import CaffeLmdb
from batchwell.store.export.csv_table import Csv
from batchwell.store.export.folder import Folder
from batchwell.store.export.parquet import Parquet
from batchwell.store.export.staging import staged
from batchwell.store.export.webdataset import WebDatasetShards
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.source import Source


class Format(Protocol):
    """A dataclass of a format's options."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    one_file: ClassVar[bool]
    suffixes: ClassVar[tuple[str, ...]]
    """The endings of a destination that stand for this format."""

    def write(self, source: Source, path: Path, advance: Advance, /) -> list[str]:
        """Makes the file `path`, or fills that empty folder, and returns any warnings."""


FORMATS: dict[str, type[Format]] = {
    "csv": Csv,
    "folder": Folder,
    "lmdb": CaffeLmdb,
    "parquet": Parquet,
    "webdataset": WebDatasetShards,
}


class Exported(NamedTuple):
    """How many rows were written, and what might trouble the program that reads them."""

    rows: int
    warnings: list[str]


def export(
    source: Source,
    dest: str | os.PathLike[str],
    format: str | None,
    options: Mapping[str, Any],
    *,
    progress: bool,
) -> Exported:
    text = os.fspath(dest) if isinstance(dest, str | os.PathLike) else ""
    if not text or "://" in text or "\0" in text:
        raise OptionError(f"An export goes into a local file or folder, not {dest!r}.")
    writer = _writer(format_of(text) if format is None else format, options)
    if not len(source):
        raise OptionError("There are no rows to export.")
    with (
        staged(Path(text), one_file=writer.one_file) as path,
        progress_bar("Exporting", len(source), progress) as advance,
    ):
        warnings = writer.write(source, path, advance)
    for warning in warnings:
        logging.getLogger("batchwell").warning("%s", warning)
    return Exported(len(source), warnings)


def format_of(dest: str) -> str:
    """The format that the end of `dest` stands for."""
    for name, format in FORMATS.items():
        if Path(dest).name.lower().endswith(format.suffixes):
            return name
    raise OptionError(
        f"The name {dest} does not say which format to write. "
        f"Set format (--format) to one of {', '.join(FORMATS)}."
    )


def _writer(format: str, options: Mapping[str, Any]) -> Format:
    one_of("format", format, FORMATS)
    known = {name: [f.name for f in dataclasses.fields(kind)] for name, kind in FORMATS.items()}
    for option in options:
        owners = [name for name in FORMATS if option in known[name]]
        if owners and format not in owners:
            raise OptionError(
                f"{option} (--{option.replace('_', '-')}) goes with the format "
                f"{' or '.join(owners)}, not with {format}."
            )
        one_of(f"An option of the {format} format", option, known[format])
    return FORMATS[format](**options)
