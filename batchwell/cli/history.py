"""The verbs that read and join versions: `log`, `diff`, `status`, `merge` and `restore`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

import batchwell as bw
from batchwell.cli import opening, options, output
from batchwell.inspecting import column_changes, version_name

if TYPE_CHECKING:
    from batchwell.store.cells import Ints

Name = Annotated[str, Argument(metavar="VERSION", help="A number, a tag or a branch.")]


def log(
    path: options.DatasetPath,
    version: options.Version = None,
    asof: options.AsOf = None,
    limit: options.Limit = None,
    json: options.Json = False,
) -> None:
    """List the versions that led to a branch, newest first."""
    versions = opening.dataset(path, version, asof).log(limit)
    if json:
        output.as_json([v._asdict() | {"time": v.time.isoformat()} for v in versions])
        return
    rows = [("version", "time", "rows", "message")]
    for v in versions:
        notes = [*v.tags, *([f"on {v.branch}"] * (v.branch != "main")), *(["dropped"] * v.dropped)]
        message = f"{v.message} ({', '.join(notes)})" if notes else v.message
        rows.append((str(v.version), f"{v.time:%Y-%m-%dT%H:%M:%SZ}", f"{v.rows:,}", message))
    output.table(rows)


def diff(
    path: options.DatasetPath,
    old: Annotated[str, Argument(metavar="OLD", help="A number, a tag or a branch.")],
    new: Annotated[str, Argument(metavar="[NEW]", help="The same.")] = "main",
    json: options.Json = False,
) -> None:
    """Show the rows and columns that differ between two versions."""
    found = opening.dataset(path, new).diff(version_name(old))
    if json:
        changed = {name: ids.tolist() for name, ids in found.changed.items()}
        rows = {"added": found.added.tolist(), "removed": found.removed.tolist()}
        output.as_json(vars(found) | rows | {"changed": changed})
        return
    lines = [
        *(change[0].upper() + change[1:] for change in column_changes(found)),
        *(f"Added {_rows(ids)}" for ids in [found.added] if len(ids)),
        *(f"Removed {_rows(ids)}" for ids in [found.removed] if len(ids)),
        *(f"Changed {name} in {_rows(ids)}" for name, ids in found.changed.items()),
    ]
    for line in lines or ["Nothing differs."]:
        output.line(line)


def _rows(ids: "Ints") -> str:
    return f"{output.count(len(ids), 'row')}: _id {output.few(ids)}"


def status(
    path: options.DatasetPath,
    version: options.Version = None,
    asof: options.AsOf = None,
    json: options.Json = False,
) -> None:
    """Show which derived columns are out of date. If any is, the status is 3."""
    found = opening.dataset(path, version, asof).status()
    rows: list[Sequence[str]] = [("column", "inputs", "version", "state")]
    for name, (inputs, stated, stale, waits_for) in found.items():
        state = f"{output.count(stale, 'row')} out of date" if stale else "up to date"
        state += f"; derive {', '.join(waits_for)} first" if waits_for else ""
        rows.append((name, ", ".join(one or "(dropped)" for one in inputs), stated, state))
    if json:
        output.as_json({name: one._asdict() for name, one in found.items()})
    else:
        output.table(rows if found else [["No column is derived."]])
    if any(one.stale for one in found.values()):
        raise Exit(output.FOUND_PROBLEMS)


def merge(
    path: options.DatasetPath,
    other: Name,
    branch: options.Branch = "main",
    prefer: Annotated[
        Literal["ours", "theirs"] | None, Option(help="Settle conflicts for this side.")
    ] = None,
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Bring another branch's changes into a branch. A conflict changes nothing."""
    dataset = bw.open(path, branch)
    before = dataset.version
    dataset.merge(version_name(other), prefer=prefer, message=message)
    output.committed(dataset, "Merged" if dataset.version > before else "Already merged", json)


def restore(
    path: options.DatasetPath,
    version: Name,
    branch: options.Branch = "main",
    message: options.Message = None,
    json: options.Json = False,
) -> None:
    """Make an old version the latest again, as a new version."""
    dataset = bw.open(path, branch)
    dataset.restore(version_name(version), message=message)
    output.committed(dataset, "Restored", json)
