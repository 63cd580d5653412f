"""The verbs that look after storage: `verify`, `compact` and `gc`."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Option

import batchwell as bw
from batchwell.cli import opening, options, output

if TYPE_CHECKING:
    from batchwell.store.history.verify import Damage


def verify(
    path: options.DatasetPath,
    version: Annotated[
        str | None, Option(metavar="NAME", help="Check only this number, tag or branch.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Check every checksum, and name the damaged rows. If there are any, the status is 3."""
    damage = opening.dataset(path, version).verify(history=version is None)
    records = [one._asdict() | {"rows": one.rows.tolist()} for one in damage]
    output.damage(records, [f"{_place(one)}: {one.message}" for one in damage], json)


def _place(damage: "Damage") -> str:
    column, rows = damage.column, damage.rows
    place = f"Version {damage.version}" + (f", column {column}" if column else "")
    return f"{place}, {output.count(len(rows), 'row')} ({output.few(rows)})" if len(rows) else place


def compact(
    path: options.DatasetPath,
    branch: options.Branch = "main",
    everything: Annotated[
        bool, Option("--everything", help="Rewrite all data, so that gc can erase the old files.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Fold small chunks and edits together. It makes a new version of the same rows."""
    dataset = bw.open(path, branch)
    before = dataset.version
    dataset.compact(everything=everything)
    output.committed(dataset, "Compacted" if dataset.version > before else "Already compact", json)


def gc(
    path: options.DatasetPath,
    keep_last: options.KeepLast = None,
    older_than: options.OlderThan = None,
    grace: Annotated[
        timedelta | None,
        Option(metavar="AGE", parser=options.duration, help="How long a write may take: 7d."),
    ] = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Delete what failed writes left. Only if asked, also old versions without a name."""
    from batchwell.store.history.gc import GRACE

    grace = GRACE if grace is None else grace
    found = bw.open(path).gc(
        keep_last=keep_last, older_than=older_than, grace=grace, dry_run=dry_run
    )
    output.collected(found, dry_run, json)
