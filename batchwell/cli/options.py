"""Arguments and options that several verbs share."""

import csv
import re
from datetime import datetime, timedelta
from typing import Annotated

from typer import Argument, BadParameter, Option

import batchwell as bw

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise BadParameter(f"write a time such as 2024-05-01T12:00, not {text!r}.") from None


def duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,4}(?:\.\d+)?) *([smhdw])", text.strip())):
        raise BadParameter(f"write a time such as 30d, 12h or 0s, not {text!r}.")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})


DatasetPath = Annotated[str, Argument(metavar="DATASET", help="The dataset's folder or URL.")]
Version = Annotated[
    str | None, Option(metavar="NAME", help="Read this number, tag or branch instead of main.")
]
AsOf = Annotated[
    datetime | None,
    Option(metavar="TIME", parser=_moment, help="Read it as it stood then. Without a zone, local."),
]
SavedView = Annotated[str | None, Option("--view", metavar="NAME", help="Read this saved view.")]
Where = Annotated[
    str | None, Option(metavar="FILTER", help="""Only these rows, as in "label == 'dog'".""")
]
Branch = Annotated[str, Option(metavar="NAME", help="The branch to change.")]
Message = Annotated[
    str | None, Option("--message", "-m", metavar="TEXT", help="The new version's message.")
]
KeepLast = Annotated[
    int | None, Option(metavar="N", help="Drop all but the last N versions of each branch.")
]
OlderThan = Annotated[
    timedelta | None,
    Option(metavar="AGE", parser=duration, help="Drop versions older than, say, 30d."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would go.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def version_name(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 100 else text


def opened(path: str, version: str | None = None, asof: datetime | None = None) -> "bw.Dataset":
    return bw.open(path, None if version is None else version_name(version), asof=asof)


def chosen(
    path: str, version: str | None, asof: datetime | None, view: str | None, where: str | None
) -> "bw.View":
    """The rows that the options choose, of a dataset or of any other source."""
    if view is not None and (version, asof) != (None, None):
        raise bw.OptionError("A saved view has its own version. Leave out --version and --asof.")
    if view is not None:
        rows = bw.open(path).view(view)
    else:
        rows = bw.source(path) if (version, asof) == (None, None) else opened(path, version, asof)
    return rows if where is None else rows.filter(where)


def some(rows: "bw.View", path: str, where: str | None) -> "bw.View":
    """`rows`, for a verb to which none at all is a mistake."""
    if where is not None and not len(rows):
        raise bw.OptionError(f"No row of {path} matches {where}.")
    return rows


def names(text: str) -> list[str]:
    """Names between commas or on lines of their own. Quotes keep a comma inside a name."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
