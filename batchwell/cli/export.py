"""`batchwell export`."""

import re
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from batchwell.cli import opening, options, output


def export(
    path: options.DatasetPath,
    dest: Annotated[str, Argument(metavar="DEST", help="The new file or folder to write.")],
    format: Annotated[
        str | None,
        Option(
            metavar="folder|parquet|csv|webdataset|lmdb",
            help="folder gives back the original files, and lmdb is what Caffe reads. "
            "DEST's suffix is the default.",
        ),
    ] = None,
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    where: options.Where = None,
    columns: Annotated[
        str | None, Option(metavar="A,B", help="Only these columns. _id gives the rows' ids.")
    ] = None,
    shard_size: Annotated[
        str | None, Option(metavar="SIZE", help="webdataset: about how large a shard is.")
    ] = None,
    resize: Annotated[
        str | None, Option(metavar="HEIGHTxWIDTH", help="lmdb: give every image this size.")
    ] = None,
    gray: Annotated[
        bool, Option("--gray", help="lmdb: store one channel instead of three.")
    ] = False,
    encoded: Annotated[
        bool, Option("--encoded", help="lmdb: store JPEG and PNG files instead of raw pixels.")
    ] = False,
    shuffle: Annotated[
        bool, Option("--shuffle", help="lmdb: mix the rows, which Caffe reads in order.")
    ] = False,
    seed: Annotated[int | None, Option(metavar="N", help="lmdb: the seed of --shuffle.")] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="lmdb: the column of images or arrays to store.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="lmdb: the column of labels to store.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a dataset's rows in another format. It overwrites nothing."""
    given = {
        "columns": None if columns is None else options.name_list(columns),
        "resize": None if resize is None else _size(resize),
        "shard_size": shard_size,
        "gray": gray or None,
        "encoded": encoded or None,
        "shuffle": shuffle or None,
        "seed": seed,
        "column": column,
        "label_column": label_column,
    }
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    rows = opening.some_rows(path, version, asof, view, where)
    exported = rows.export(dest, format=format, **chosen)
    if json:
        output.as_json(exported._asdict())
        return
    for warning in exported.warnings:
        output.note(f"Warning: {warning}")
    output.line(f"Exported {output.count(exported.rows, 'row')} to {dest}.")


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d{1,9})(?:\s*[xX,]\s*(\d{1,9}))?", text.strip())):
        raise BadParameter(f"write a size such as 256x256, not {text!r}.", param_hint="--resize")
    return int(sides[1]), int(sides[2] or sides[1])
