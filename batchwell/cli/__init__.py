"""The `batchwell` command.

Each verb is one function in a module of its own, listed below. It imports what is heavy inside
its body, so that `--help` is quick, and it prints through `output`.
"""

import logging
import sys

import typer

from batchwell.cli import bench, caffe, export, info, ingest, log, output
from batchwell.store.errors import Error

app = typer.Typer(
    help="A versioned store for training data, and one fast loader for every framework.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for verb in (ingest.ingest, info.info, log.log, bench.bench, export.export):
    app.command()(verb)
app.add_typer(caffe.app, name="caffe")


def main(args: list[str] | None = None) -> None:
    """Runs a verb and exits: with 1 after an error of ours, and with 2 after a wrong option."""
    # The verbs print what the library would log, and escape it.
    logging.getLogger("batchwell").addHandler(logging.NullHandler())
    try:
        app(args, prog_name="batchwell")
    except Error as error:
        output.note(f"Error: {error}")
        sys.exit(1)
