"""The `batchwell` command.

Each verb is one function, listed below. It imports what is heavy inside its body, so that `--help`
is quick, and it prints through `output`. Its docstring's first sentence must fit the list of verbs.
"""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import batchwell as bw
from batchwell.cli import (
    bench,
    caffe,
    check,
    checkpoints,
    copy,
    edit,
    export,
    history,
    info,
    ingest,
    names,
    output,
    query,
    search,
    upkeep,
    view,
)

app = typer.Typer(
    help="A versioned store for training data, and one fast loader for every framework.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_VERBS: list[Callable[..., None]] = [
    *(ingest.ingest, info.info, view.view, export.export, copy.copy, bench.bench, check.check),
    *(search.index, search.search),
    *(query.filter, query.split, query.concat, edit.update, edit.delete),
    *(history.log, history.diff, history.status, history.merge, history.restore),
    *(names.branch, names.tag, names.views, upkeep.verify, upkeep.compact, upkeep.gc),
]
for verb in _VERBS:
    app.command()(verb)
app.add_typer(edit.column, name="column")
app.add_typer(checkpoints.app, name="checkpoints")
app.add_typer(caffe.app, name="caffe")


def _print_version(asked: bool) -> None:
    if asked:
        output.line(f"batchwell {bw.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_verb(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show batchwell's version.")
    ] = False,
) -> None:
    # The verbs print what the library would log, and escape it.
    logging.getLogger("batchwell").addHandler(logging.NullHandler())


def main(args: list[str] | None = None) -> None:
    """Runs a verb and exits: with 1 after an error of ours, and with 2 after a wrong option."""
    try:
        app(args, prog_name="batchwell")
    except bw.Error as error:
        output.note(f"Error: {error}")
        sys.exit(1)
