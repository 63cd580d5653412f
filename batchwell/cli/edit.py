"""The verbs that edit rows and columns: `update`, `delete` and `column`."""

import json as json_text
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option, Typer

import batchwell as bw
from batchwell.cli import opening, options, output

Where = Annotated[str, Option(metavar="FILTER", help='The rows, as in "_id == 5". True is all.')]
Name = Annotated[str, Argument(metavar="COLUMN")]

column = Typer(help="Add, drop or rename a column.", no_args_is_help=True)


def update(
    path: options.DatasetPath,
    where: Where,
    values: Annotated[
        list[str] | None,
        Option("--set", metavar="COLUMN=VALUE", help="Text, a class, a file, or else JSON."),
    ] = None,
    null: Annotated[list[str] | None, Option(metavar="COLUMN", help="Make it null.")] = None,
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Give the rows that match a filter new values."""
    if not values and not null:
        raise BadParameter("say what to change, with --set or --null.")
    dataset = bw.open(path, branch)
    rows = opening.matched(dataset.filter(where), path, where)
    given = dict(_parsed(dataset, text) for text in values or ()) | dict.fromkeys(null or ())
    with dataset.write(message or f"Update {', '.join(given)} where {where}") as writer:
        writer.update(rows, {name: [value] * len(rows) for name, value in given.items()})
    output.committed(dataset, f"Updated {output.count(len(rows), 'row')}", json)


def _parsed(dataset: "bw.Dataset", assignment: str) -> tuple[str, Any]:
    from batchwell.store.columns import column_of
    from batchwell.store.columns.base import FileType

    name, has_value, text = assignment.partition("=")
    if not has_value:
        raise BadParameter(f"write COLUMN=VALUE, not {assignment!r}.", param_hint="--set")
    match kind := column_of(dataset.schema, name):
        case FileType():
            return name, Path(text)
        case bw.Text() | bw.Timestamp():
            return name, text
        # A column that has yet to see a value takes a numeral as a number.
        case bw.Label() if kind.names or not text.removeprefix("-").isdecimal():
            return name, text
    try:
        text = {"True": "true", "False": "false"}.get(text, text)
        return name, json_text.loads(text, parse_float=_finite)
    except OverflowError:
        raise bw.DataError(f"Column {name!r}: {text:.80} is too large for any float.") from None
    except (ValueError, RecursionError):
        raise bw.DataError(f"Column {name!r} is {kind}, and {text!r:.80} is not JSON.") from None


def _finite(numeral: str) -> float:
    """Python would read 1e999 as infinity, which no column could then tell from `Infinity`."""
    if math.isinf(number := float(numeral)):
        raise OverflowError(numeral)
    return number


def delete(
    path: options.DatasetPath,
    where: Where,
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Remove the rows that match a filter. Older versions keep them."""
    dataset = bw.open(path, branch)
    rows = opening.matched(dataset.filter(where), path, where)
    with dataset.write(message or f"Delete where {where}") as writer:
        writer.delete(rows)
    output.committed(dataset, f"Deleted {output.count(len(rows), 'row')}", json)


@column.command()
def add(
    path: options.DatasetPath,
    name: Name,
    type: Annotated[str, Argument(metavar="TYPE", help="Such as text, label, image or float32.")],
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Add a column of nulls, for `update` to fill."""
    dataset = bw.open(path, branch)
    with dataset.write(message or f"Add column {name}") as writer:
        writer.add_column(name, options.column_type(type))
    output.committed(dataset, f"Added column {name}", json)


@column.command()
def drop(
    path: options.DatasetPath,
    name: Name,
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Remove a column. Older versions keep it."""
    dataset = bw.open(path, branch)
    with dataset.write(message or f"Drop column {name}") as writer:
        writer.drop_column(name)
    output.committed(dataset, f"Dropped column {name}", json)


@column.command()
def rename(
    path: options.DatasetPath,
    name: Name,
    new_name: Annotated[str, Argument(metavar="NEW_NAME")],
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Give a column another name."""
    dataset = bw.open(path, branch)
    with dataset.write(message or f"Rename column {name} to {new_name}") as writer:
        writer.rename_column(name, new_name)
    output.committed(dataset, f"Renamed column {name} to {new_name}", json)
