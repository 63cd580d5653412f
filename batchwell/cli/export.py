"""`batchwell export`."""

import re
from typing import Annotated

from typer import Argument, BadParameter, Option

import batchwell as bw
from batchwell.cli import options, output


def export(
    path: options.DatasetPath,
    dest: Annotated[str, Argument(metavar="DEST", help="The new folder to write.")],
    format: Annotated[str, Option(metavar="lmdb", help="lmdb is what Caffe's Data layer reads.")],
    version: options.Version = None,
    where: options.Where = None,
    resize: Annotated[
        str | None, Option(metavar="HEIGHTxWIDTH", help="Give every image this size.")
    ] = None,
    gray: Annotated[bool, Option("--gray", help="Store one channel instead of three.")] = False,
    encoded: Annotated[
        bool, Option("--encoded", help="Store JPEG and PNG files instead of raw pixels.")
    ] = False,
    shuffle: Annotated[
        bool, Option("--shuffle", help="Mix the rows, which Caffe reads in order.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="The seed of --shuffle.")] = 0,
    column: Annotated[
        str | None, Option(metavar="NAME", help="The column of images or arrays to store.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of labels to store.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a dataset's rows in another format. It overwrites nothing."""
    size = None if resize is None else _size(resize)
    view = bw.source(path) if version is None else bw.open(path, version)
    if where is not None and not len(view := view.filter(where)):
        raise bw.OptionError(f"No row of {path} matches {where}.")
    exported = view.export(
        dest,
        format=format,
        resize=size,
        gray=gray,
        encoded=encoded,
        shuffle=shuffle,
        seed=seed,
        column=column,
        label_column=label_column,
    )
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
