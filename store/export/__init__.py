"""Writes a source in a foreign format: all of it, or nothing, and never over other data."""

import dataclasses
import logging
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from batchwell.store.errors import ExistsError, OptionError, StorageError, one_of
from batchwell.store.export.caffe_lmdb import CaffeLmdb
from batchwell.store.progress import progress_bar
from batchwell.store.source import Source
from batchwell.store.storage.local import sync_folder

FORMATS = {"lmdb": CaffeLmdb}
"""Each is a dataclass of its options, whose `write` fills a folder and returns any warnings."""


class Exported(NamedTuple):
    """How many rows were written, and what might trouble the program that reads them."""

    rows: int
    warnings: list[str]


def export(
    source: Source,
    dest: str | os.PathLike[str],
    format: str,
    options: Mapping[str, Any],
    *,
    progress: bool,
) -> Exported:
    one_of("format", format, FORMATS)
    for name in options:
        known = (field.name for field in dataclasses.fields(FORMATS[format]))
        one_of(f"An option of the {format} format", name, known)
    writer = FORMATS[format](**options)
    if not len(source):
        raise OptionError("There are no rows to export.")
    with _staged(dest) as folder, progress_bar("Exporting", len(source), progress) as advance:
        warnings = writer.write(source, folder, advance)
    for warning in warnings:
        logging.getLogger("batchwell").warning("%s", warning)
    return Exported(len(source), warnings)


@contextmanager
def _staged(dest: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden folder beside `dest`, which becomes `dest` if the block ends well."""
    text = os.fspath(dest) if isinstance(dest, str | os.PathLike) else ""
    if not text or "://" in text or "\0" in text:
        raise OptionError(f"An export goes into a local folder, not {dest!r}.")
    folder = Path(os.path.realpath(Path(dest).expanduser()))
    staged = folder.parent / f".{secrets.token_hex(8)}.export"
    with _writing(folder):
        _check_vacant(folder)
        staged.mkdir(parents=True)
    try:
        yield staged
        with _writing(folder):
            sync_folder(staged)
            _check_vacant(folder)
            staged.rename(folder)  # If that check lost a race, this fails: it replaces no data.
            sync_folder(folder.parent)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ExistsError(f"{folder} exists, and an export overwrites nothing. Use a new folder.")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except ExistsError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot write {folder}: {error.strerror}.") from error
