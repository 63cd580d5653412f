"""The verbs that choose rows: `filter`, `split` and `concat`."""

from typing import Annotated

from typer import Argument, BadParameter, Option

import batchwell as bw
from batchwell.cli import opening, options, output

Replace = Annotated[bool, Option("--replace", help="Overwrite a saved view of that name.")]


def filter(
    path: options.DatasetPath,
    where: Annotated[
        str | None, Argument(metavar="[FILTER]", help="""Such as "label == 'dog'".""")
    ] = None,
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Only these columns.")] = None,
    limit: Annotated[int, Option("--limit", "-n", metavar="N", min=0, help="Rows to show.")] = 20,
    save: Annotated[str | None, Option(metavar="NAME", help="Save them all as a view.")] = None,
    replace: Replace = False,
    json: options.Json = False,
) -> None:
    """Count and show the rows that match a filter. --save keeps them as a view."""
    from batchwell.store.summary import summaries

    rows = opening.rows(path, version, asof, view, where)
    rows = rows if columns is None else rows.select(options.name_list(columns))
    if save is not None:
        bw.open(path).save_view(save, rows, replace=replace)
    shown = summaries(rows[:limit].source)
    if json:
        output.as_json({"rows": len(rows), "first": shown})
        return
    lines = [[output.cell(v) for v in row.values()] for row in shown]
    output.table([["_id", *rows.schema], *lines])
    saved = f", saved as the view {save}" if save is not None else ""
    output.line(f"{output.count(len(rows), 'row')}{saved}.")


def split(
    path: options.DatasetPath,
    sides: Annotated[list[str], Argument(metavar="NAME=SHARE...", help="As in train=0.9 val=0.1.")],
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    where: options.Where = None,
    seed: Annotated[int, Option(metavar="N", help="Another seed gives other sides.")] = 0,
    stratify: Annotated[
        str | None, Option(metavar="COLUMN", help="Give each of its classes exact shares.")
    ] = None,
    replace: Replace = False,
    json: options.Json = False,
) -> None:
    """Deal the rows into saved views."""
    from batchwell.store.history.views import save_views

    try:
        shares = {name: float(share) for name, _, share in (s.rpartition("=") for s in sides)}
    except ValueError:
        shares = {}
    if len(shares) != len(sides):
        raise BadParameter("give each side a name of its own, as in train=0.9 val=0.1.")
    rows = opening.some_rows(path, version, asof, view, where)
    parts = rows.split(list(shares.values()), seed=seed, stratify=stratify)
    views = dict(zip(shares, parts, strict=True))
    save_views(bw.open(path).head, views, replace=replace)
    if json:
        output.as_json({name: len(part) for name, part in views.items()})
    else:
        output.table([("view", "rows"), *((name, f"{len(v):,}") for name, v in views.items())])


def concat(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="With the same columns.")],
    dest: Annotated[str, Argument(metavar="DEST", help="The new dataset.")],
    where: options.Where = None,
    json: options.Json = False,
) -> None:
    """Copy several sources, one after another, into a new dataset."""
    rows = bw.concat([opening.rows(source, where=where) for source in sources])
    dataset = bw.ingest(
        opening.matched(rows, " or ".join(sources), where), dest, message="Concatenate"
    )
    output.committed(dataset, f"Joined {output.count(len(sources), 'source')}", json)
