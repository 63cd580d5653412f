"""`batchwell caffe install` and `batchwell caffe mean`."""

from pathlib import Path
from typing import Annotated

import typer

from batchwell.cli import options, output
from batchwell.store.errors import ExistsError

app = typer.Typer(help="Set up the Caffe layers, and make mean files.", no_args_is_help=True)

MEAN_BATCH_ROWS = 16


@app.command()
def install(
    python: Annotated[str, typer.Argument(help="The Python that Caffe uses.")],
    target: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write here instead of among that Python's packages."),
    ] = None,
) -> None:
    """Put the module batchwell_caffe into Caffe's Python."""
    from batchwell.layers.caffe.install import install

    output.line(f"Installed {install(python, target)}")


@app.command()
def mean(
    source: Annotated[str, typer.Argument(help="Anything that a layer takes as its source.")],
    dest: Annotated[Path, typer.Argument(help="The mean file to write.")],
    root_folder: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Where a list file's paths start.")
    ] = None,
    new_height: Annotated[int, typer.Option(metavar="PIXELS", help="Resize to this height.")] = 0,
    new_width: Annotated[int, typer.Option(metavar="PIXELS", help="Resize to this width.")] = 0,
    gray: Annotated[bool, typer.Option("--gray", help="Make one channel.")] = False,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column, where there is a choice.")
    ] = None,
    where: options.Where = None,
    version: options.Version = None,
    json: options.Json = False,
) -> None:
    """Write the mean image for Caffe's mean_file. It prints each channel's mean."""
    from batchwell.layers.caffe.mean import mean_image
    from batchwell.layers.caffe.options import Options
    from batchwell.store.sources.datum import write_mean_file

    if dest.exists():
        raise ExistsError(f"{dest} exists. Remove it, or choose another name.")
    image = mean_image(
        Options.of(
            source=source,
            batch_size=MEAN_BATCH_ROWS,
            root_folder=root_folder,
            new_height=new_height,
            new_width=new_width,
            is_color=False if gray else None,
            columns=column,
            where=where,
            version=version,
        )
    )
    write_mean_file(dest, image)
    values = [round(value, 3) for value in image.mean((1, 2), dtype=float).tolist()]
    if json:
        output.as_json({"shape": image.shape, "mean_value": values})
    else:
        output.line(f"Wrote {dest}: shape {image.shape}, mean_value {values}")
