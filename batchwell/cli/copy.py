"""The verb `copy`."""

from typing import Annotated

from typer import Argument

import batchwell as bw
from batchwell.cli import options, output


def copy(
    source: Annotated[str, Argument(metavar="SOURCE", help="The folder or URL to copy.")],
    dest: Annotated[str, Argument(metavar="DEST", help="A new place, or an earlier copy.")],
    json: options.Json = False,
) -> None:
    """Copy a dataset or checkpoints, with history. Run it again to resume, or to catch up."""
    done = bw.copy(source, dest)
    if json:
        output.as_json(done._asdict())
    elif done.entries:
        files = f"{output.count(done.packs, 'file')} of data, {output.size(done.sent_bytes)}"
        output.line(f"Copied {output.count(done.entries, 'change')} and {files}.")
    else:
        output.line("The copy is up to date.")
