"""From a verb's options to the dataset, or the rows, that they name."""

from datetime import datetime

import batchwell as bw
from batchwell.inspecting import version_name


def dataset(path: str, version: str | None = None, asof: datetime | None = None) -> "bw.Dataset":
    return bw.open(path, None if version is None else version_name(version), asof=asof)


def rows(
    path: str,
    version: str | None = None,
    asof: datetime | None = None,
    view: str | None = None,
    where: str | None = None,
) -> "bw.View":
    """Of a dataset, or of any other source."""
    is_latest = (version, asof) == (None, None)
    if view is None:
        found = bw.source(path) if is_latest else dataset(path, version, asof)
    elif is_latest:
        found = bw.open(path).view(view)
    else:
        raise bw.OptionError("A saved view has its own version. Leave out --version and --asof.")
    return found if where is None else found.filter(where)


def some_rows(
    path: str, version: str | None, asof: datetime | None, view: str | None, where: str | None
) -> "bw.View":
    """For a verb to which a filter that matches nothing is a mistake."""
    return matched(rows(path, version, asof, view, where), path, where)


def matched(found: "bw.View", path: str, where: str | None) -> "bw.View":
    """`found`, unless `where` has left no row."""
    if where is not None and not len(found):
        raise bw.OptionError(f"No row of {path} matches {where}.")
    return found
