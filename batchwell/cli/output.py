"""Printing. Names and messages are other people's text, and must not drive the terminal."""

import json
from collections.abc import Sequence

import typer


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(value_bytes: int) -> str:
    from rich.filesize import decimal

    return decimal(value_bytes)


def _escaped(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
