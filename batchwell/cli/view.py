"""`batchwell view`."""

import os
import sys
from typing import Annotated
from urllib.parse import urlencode

import typer
from typer import Option

import batchwell as bw
from batchwell.cli import options, output


def view(
    path: options.DatasetPath,
    version: options.Version = None,
    where: options.Where = None,
    labels: Annotated[
        str | None, Option(metavar="FILE", help="For a folder: a CSV, Caffe list or COCO file.")
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")
    ] = 8642,
    browser: Annotated[bool, Option(help="Open the page, if there is a screen.")] = True,
) -> None:
    """Look through a dataset, or any other source, in a local page. It changes nothing."""
    from batchwell.viewer.catalog import Catalog
    from batchwell.viewer.server import Viewer

    rows = bw.source(path, labels=labels)
    catalog = Catalog.of(rows, path, labels)
    catalog.pin(version or "")  # A wrong name is an error here, and not an empty page.
    viewer = Viewer(catalog, port)
    state = urlencode({k: v for k, v in {"version": version, "filter": where}.items() if v})
    url = f"{viewer.url}?{state}".removesuffix("?")
    output.line(f"Showing {catalog.title} at {url}")
    output.note("Press Ctrl-C to stop.")
    # Without a screen, a text browser would take over the terminal.
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if browser and has_screen and sys.stdout.isatty():
        typer.launch(url)
    viewer.run()
