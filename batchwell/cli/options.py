"""Arguments and options that several verbs share, and their parsers."""

import csv
import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

import batchwell as bw

if TYPE_CHECKING:
    from batchwell.store.columns import ColumnType

_TYPES = ["Audio", "Bytes", "Image", "Json", "Label", "Mask", "Text", "Timestamp", "Video"]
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
Limit = Annotated[int | None, Option("--limit", "-n", metavar="N", help="The newest N.")]
KeepLast = Annotated[
    int | None, Option(metavar="N", help="Drop all but the last N versions of each branch.")
]
OlderThan = Annotated[
    timedelta | None,
    Option(metavar="AGE", parser=duration, help="Drop versions older than, say, 30d."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would go.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def name_list(text: str) -> list[str]:
    """Names on lines of their own, or else between commas, where quotes keep a comma in a name."""
    names = [line for line in text.splitlines() if line.strip()]
    if len(names) == 1:
        [names] = csv.reader(names, skipinitialspace=True)
    return [name.strip() for name in names if name.strip()]


def column_type(text: str) -> "ColumnType[Any]":
    try:
        return getattr(bw, text.title())() if text.title() in _TYPES else bw.Array(text)
    except bw.OptionError:
        known = ", ".join(_TYPES).lower()
        raise bw.OptionError(f"A type is a dtype, or one of {known}; not {text!r}.") from None
