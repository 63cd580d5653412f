"""`batchwell ingest`."""

from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import batchwell as bw
from batchwell.cli import options, output


def ingest(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Images, a table, shards, LMDB, HDF5, a dataset.")
    ],
    dest: Annotated[str, Argument(metavar="DEST", help="The dataset to write.")],
    labels: Annotated[
        str | None, Option(metavar="FILE", help="A CSV, a Caffe list file or COCO's JSON.")
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="A,B,...", help="The class names, in the order of their numbers."),
    ] = None,
    columns: Annotated[
        str | None, Option(metavar="A,B,...", help="The columns of a table or HDF5, if not all.")
    ] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="COLUMN=TYPE", help="For a table's column, as in file=image."),
    ] = None,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out bad images, and list them.")
    ] = False,
    max_side: Annotated[
        int | None, Option(metavar="PIXELS", help="Store lossy JPEG copies of at most this size.")
    ] = None,
    quality: Annotated[
        int | None, Option(metavar="1-100", help="Store lossy JPEG copies of this quality.")
    ] = None,
    if_exists: Annotated[
        Literal["error", "append", "replace"],
        Option(help="What to do if DEST is a dataset. Old versions stay."),
    ] = "error",
    branch: options.Branch = "main",
    message: Annotated[
        str, Option("--message", "-m", metavar="TEXT", help="The new version's message.")
    ] = "Ingest",
    json: options.Json = False,
) -> None:
    """Copy images, a table or other data into a dataset. It is one commit."""
    dataset = bw.ingest(
        source,
        dest,
        labels=labels,
        classes=None if classes is None else options.name_list(classes),
        columns=None if columns is None else options.name_list(columns),
        schema=dict(map(_typed, types)) if types else None,
        skip_bad=skip_bad,
        max_side=max_side,
        quality=quality,
        if_exists=if_exists,
        branch=branch,
        message=message,
    )
    if json:
        output.as_json(
            {
                "location": dataset.location,
                "version": dataset.version,
                "rows": len(dataset),
                "added": dataset.added,
                "skipped": [row._asdict() for row in dataset.skipped],
            }
        )
        return
    for row in dataset.skipped:
        output.note(f"Skipped: {row.reason}")
    skipped = f" and skipped {len(dataset.skipped):,}" if dataset.skipped else ""
    output.line(
        f"Ingested {output.count(dataset.added, 'row')}{skipped}. Version {dataset.version} of "
        f"{dest} has {output.count(len(dataset), 'row')}: {', '.join(dataset.schema)}."
    )


def _typed(text: str) -> tuple[str, Any]:
    name, has_type, type = text.rpartition("=")
    if not has_type:
        raise BadParameter(f"write COLUMN=TYPE, not {text!r}.", param_hint="--type")
    return name, options.column_type(type)
