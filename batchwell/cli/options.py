"""Arguments and options that several verbs share."""

from typing import Annotated

import typer

DatasetPath = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's folder.")]
Version = Annotated[
    int | None, typer.Option(metavar="N", help="Read this version instead of the latest.")
]
Where = Annotated[
    str | None, typer.Option(metavar="FILTER", help="""Only these rows, as in "label == 'dog'".""")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
