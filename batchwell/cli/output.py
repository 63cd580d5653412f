"""Printing. Names and messages are other people's text, and must not drive the terminal."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from batchwell.dataset import Dataset
    from batchwell.store.history.gc import Collected

CELL_CHARACTERS = 60
FOUND_PROBLEMS = 3
"""The status of a check that ran, and failed."""


def line(text: str = "") -> None:
    """Prints one line of a result."""
    typer.echo(_escaped(text))


def note(text: str) -> None:
    """Prints one line that is not the result, on standard error."""
    typer.echo(_escaped(text), err=True)


def table(rows: Sequence[Sequence[object]]) -> None:
    """Prints aligned columns, the first row being their headings."""
    cells = [[_escaped(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line("  ".join(map(str.ljust, row, widths)).rstrip())


def as_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def committed(dataset: "Dataset", done: str, as_data: bool) -> None:
    """Prints where a change has left the dataset."""
    branch, version, rows = dataset.branch_name, dataset.version, len(dataset)
    if as_data:
        as_json({"location": dataset.location, "branch": branch, "version": version, "rows": rows})
    else:
        line(f"{done}. Version {version} of {branch} has {count(rows, 'row')}.")


def collected(found: "Collected", dry_run: bool, as_data: bool) -> None:
    """Prints what `gc` did, or would do."""
    if as_data:
        as_json(found._asdict())
        return
    dropped = count(len(found.versions), "version")
    dropped += f" ({few(found.versions)})" if found.versions else ""
    files = f"{count(len(found.objects), 'file')}, {size(found.freed_bytes)}"
    line(f"{'Would remove' if dry_run else 'Removed'} {dropped} and {files}.")


def damage(records: Sequence[object], lines: Sequence[str], as_data: bool) -> None:
    """Prints what `verify` found, and exits with `FOUND_PROBLEMS` if that is anything."""
    if as_data:
        as_json(records)
    else:
        for text in lines or ["No damage."]:
            line(text)
    if records:
        raise typer.Exit(FOUND_PROBLEMS)


def cell(value: object) -> str:
    text = "(null)" if value is None else str(value)
    return text if len(text) <= CELL_CHARACTERS else f"{text[: CELL_CHARACTERS - 3]}..."


def few(numbers: Any) -> str:
    more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
    return ", ".join(map(str, numbers[:10])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(value_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(value_bytes)


def _escaped(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
