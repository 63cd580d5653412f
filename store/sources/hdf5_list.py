"""Tells HDF5 files from lists of them, and reads the lists. Neither needs h5py."""

import os
from contextlib import suppress
from pathlib import Path

from batchwell.store.errors import DataError, NotFoundError
from batchwell.store.sources.label_file import bad_line, read_lines
from batchwell.store.sources.list_file import is_row

_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(path: Path) -> bool:
    """Whether `path` is an HDF5 file, or a list that starts with one."""
    if _is_hdf5_file(path):
        return not path.is_dir()
    lines = _head(path).decode("utf-8-sig", "replace").splitlines()
    first = next(filter(is_row, map(str.strip, lines)), "")
    return bool(first) and any(map(_is_hdf5_file, _places(path, first)))


def hdf5_files(path: Path) -> list[Path]:
    """`path` if it is an HDF5 file, and otherwise the files that it lists, one on each line."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises in a closed folder)
        raise NotFoundError(f"There is no HDF5 file, or list of them, at {path}.")
    if _is_hdf5_file(path):
        return [path]
    files = []
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if is_row(line):
            if (file := next(filter(os.path.isfile, _places(path, line)), None)) is None:
                problem = (
                    f"There is no file {line[:200]!r} in the working folder or beside the list."
                )
                raise bad_line(path, number, problem)
            files.append(file)
    if not files:
        raise DataError(f"{path} lists no HDF5 files.")
    return files


def _places(list_file: Path, line: str) -> tuple[Path, Path]:
    """Where a listed file may be. Caffe looks only in the first."""
    name = line.strip('"').replace("\\", "/")
    return Path(name).absolute(), list_file.parent / name


def _is_hdf5_file(path: Path) -> bool:
    # MATLAB puts 512 bytes of its own first.
    return path.suffix.lower() in _SUFFIXES or _SIGNATURE in _head(path)[:520]


def _head(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1 << 16)
    return b""
