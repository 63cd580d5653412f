"""What CSV and list files share: their text, their paths, and the meaning of their labels."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from batchwell.store.columns import Label, Text
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, NotFoundError, OptionError, suggest
from batchwell.store.sources.image_files import SPLITS, Columns, ImageFiles, folders_at
from batchwell.store.sources.spelling import class_name, integer, is_numeral, likeness

_OUTSIDE = re.compile(r"/|\.\.(/|$)|[A-Za-z]:/")


def read_lines(file: Path) -> list[str]:
    """The lines of a label file, each with its end."""
    try:
        with file.open(encoding="utf-8-sig") as text:
            lines = text.readlines()
    except FileNotFoundError:
        raise NotFoundError(f"There is no label file at {file}.") from None
    except OSError as error:
        raise DataError(f"The label file {file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise not_utf_8(file) from error
    if any("\0" in line for line in lines):
        raise not_utf_8(file)
    return lines


def not_utf_8(file: Path) -> DataError:
    return DataError(f'{file} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')


def bad_line(file: Path, line: int, problem: str) -> DataError:
    return DataError(f"{file}, line {line}: {problem}")


@dataclass
class LabelFile:
    """The rows of a label file, in its order. Row i is on line `lines[i]`, counted from 1."""

    file: Path
    root: Path
    lines: Sequence[int]
    paths: Sequence[str]
    """Given as written, and then made POSIX and relative to `root`."""
    labels: Sequence[str] | None
    extras: Columns = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.paths:
            raise DataError(f"{self.file} lists no images.")
        self.root = self.root.absolute()
        roots = [posixpath.join(root, "") for root in (self.root, self.root.resolve())]
        self.paths = [
            self._on_disk(row, self._relative(row, roots)) for row in range(len(self.paths))
        ]
        self.labels = self.labels and list(map(class_name, self.labels))

    def source(self, fixed: Label | None = None) -> ImageFiles:
        """The listed images, which are not yet known to exist. `fixed` gives their classes."""
        columns: Columns = {"path": (Text(), self.paths)}
        tops = folders_at(0, self.paths)
        if all(top.lower() in SPLITS for top in tops) and tops != self.labels:
            columns = {**columns, "split": (Text(), tops)}
        if self.labels is not None:
            columns = {"label": self._numbered(self.labels, fixed), **columns}
        elif fixed is not None:
            raise OptionError(f"classes is given, but {self.file} has no column named label.")
        return ImageFiles(self.root, {**columns, **self.extras})

    def check_consistent(self) -> None:
        """Refuses two labels for one file. A plain repeat is how people oversample."""
        first_rows: dict[str, int] = {}
        for row, label in enumerate(labels := self.labels or ()):
            first = first_rows.setdefault(self.paths[row], row)
            if labels[first] != label:
                raise self._bad_row(
                    row,
                    f"{self.paths[row]} has the label {label!r} here, and {labels[first]!r} on "
                    f"line {self.lines[first]}. Keep one.",
                )

    def _relative(self, row: int, roots: Sequence[str]) -> str:
        written = self.paths[row]
        path = posixpath.normpath(written.replace("\\", "/"))
        if path == ".":
            raise self._bad_row(row, "There is no path.")
        if not _OUTSIDE.match(path):
            return path
        for root in roots:
            if path.startswith(root):
                return path.removeprefix(root).lstrip("/")
        raise self._bad_row(
            row, f"{written} is outside {self.root}. Write paths relative to that folder."
        )

    def _on_disk(self, row: int, path: str) -> str:
        """`path` with its accents as the folder has them: macOS writes them apart."""
        if path.isascii():
            return path
        try:
            os.fsencode(path)
        except UnicodeEncodeError:
            problem = f"This locale cannot spell the file name {path}. Set PYTHONUTF8=1."
            raise self._bad_row(row, problem) from None
        forms = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
        return next((form for form in forms if os.path.lexists(self.root / form)), path)

    def _numbered(self, labels: Sequence[str], fixed: Label | None) -> tuple[Label, Values]:
        # In file order, so that the first bad line is the one named.
        numbers = {text: integer(text) for text in dict.fromkeys(labels)}
        if "" in numbers:
            raise self._bad_label("", "There is no label.")
        by_number = None not in numbers.values()
        if fixed is None:
            column = Label(grow=False) if by_number else self._found_classes(numbers)
        else:
            column, known = fixed, set(fixed.names)
            by_number = by_number and not any(map(is_numeral, known))
            for text, number in numbers.items():
                if by_number and number not in range(len(known)):
                    hint = f"There are {len(known)}, from 0."
                elif not by_number and text not in known:
                    hint = suggest(text, fixed.names)
                else:
                    continue
                raise self._bad_label(text, f"{text!r} is not one of classes. {hint}")
        return column, [numbers[text] for text in labels] if by_number else labels

    def _found_classes(self, numbers: Mapping[str, int | None]) -> Label:
        """The sorted names, unless a slip would make a class of its own and renumber the rest."""
        hint = "Correct it, or give all the names in classes (--classes)."
        if any(map(is_numeral, numbers)):
            odd = next(text for text, number in numbers.items() if number is None)
            problem = f"The label {odd!r} is not a whole number, though the file has numbers."
            raise self._bad_label(odd, f"{problem} {hint}")
        spellings: dict[str, str] = {}
        for name in numbers:
            if (first := spellings.setdefault(likeness(name), name)) != name:
                raise self._bad_label(name, f"The label {name!r} looks like {first!r}. {hint}")
        return Label(sorted(numbers), grow=True)

    def _bad_label(self, label: str, problem: str) -> DataError:
        return self._bad_row(list(self.labels or ()).index(label), problem)

    def _bad_row(self, row: int, problem: str) -> DataError:
        return bad_line(self.file, self.lines[row], problem)
