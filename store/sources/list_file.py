"""Caffe's list files: on each line a path, a space and an integer label."""

import re
from collections.abc import Sequence
from pathlib import Path

from batchwell.store.sources.label_file import LabelFile, bad_line, read_lines
from batchwell.store.sources.spelling import integer

_PLAIN_ROW = re.compile(r"[^\t]*[^,;|\s]\s+[0-9.+-]+|[^,;|\t]*")


def read_list(file: Path, root: Path) -> LabelFile:
    """The rows of a list file, in its order and with its repeats. `.source()` reads them."""
    return parse_list(file, read_lines(file), root)


def is_list(lines: Sequence[str]) -> bool:
    """Whether these lines start as a list does, and not as a table with separators."""
    return bool(_PLAIN_ROW.fullmatch(next(filter(is_row, map(str.strip, lines)), "")))


def parse_list(file: Path, lines: Sequence[str], root: Path) -> LabelFile:
    numbers, paths, labels = [], [], []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not is_row(line):
            continue
        *path, label = line.rsplit(maxsplit=1)
        if not path or integer(label) is None:
            raise bad_line(
                file,
                number,
                f"Expected a path, a space and a whole number, not {line[:200]!r}. "
                "For a header or class names, use a .csv file.",
            )
        numbers.append(number)
        paths.append(path[0][1:-1] if path[0][0] == path[0][-1] == '"' else path[0])
        labels.append(label)
    return LabelFile(file, root, numbers, paths, labels)


def is_row(line: str) -> bool:
    """Whether a stripped line is neither blank nor a comment."""
    return line[:2] not in ("", "#", "# ")
