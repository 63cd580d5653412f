"""The verbs of vector search: `index` and `search`."""

import json as json_text
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import batchwell as bw
from batchwell.cli import opening, options, output
from batchwell.inspecting import vector_of

Column = Annotated[str, Argument(metavar="COLUMN", help="A column of vectors.")]
Metric = Annotated[
    Literal["cosine", "l2", "dot"] | None, Option(help="By default the index's, or else cosine.")
]


def index(
    path: options.DatasetPath,
    column: Column,
    metric: Metric = None,
    drop: Annotated[bool, Option("--drop", help="Remove the index instead.")] = False,
    branch: options.Branch = "main",
    json: options.Json = False,
) -> None:
    """Build a column's search index, or bring it up to date."""
    dataset = bw.open(path, branch)
    before = dataset.version
    if drop:
        dataset.drop_index(column)
    else:
        dataset.create_index(column, metric=metric)
    done = f"Indexed {column}" if dataset.version > before else "The index is up to date"
    output.committed(dataset, f"Dropped the index of {column}" if drop else done, json)


def search(
    path: options.DatasetPath,
    column: Column,
    vector: Annotated[
        str | None,
        Option(
            metavar="QUERY", help="JSON, a .npy or .json file, or - for JSON on standard input."
        ),
    ] = None,
    like: Annotated[int | None, Option(metavar="ID", help="Use this row's vector.")] = None,
    k: Annotated[int, Option("-k", metavar="N", min=1, help="How many rows to find.")] = 10,
    metric: Metric = None,
    max_distance: Annotated[float | None, Option(metavar="D", help="Find none further.")] = None,
    effort: Annotated[int | None, Option(metavar="N", min=1, help="Walk an index wider.")] = None,
    exact: Annotated[bool, Option("--exact", help="Use no index.")] = False,
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    where: options.Where = None,
    columns: Annotated[str | None, Option(metavar="A,B", help="Show only these columns.")] = None,
    json: options.Json = False,
) -> None:
    """Show the rows whose vectors are nearest to each query."""
    from batchwell.store.summary import summaries

    if (vector is None) == (like is None):
        raise BadParameter("give either --vector or --like.")
    rows = opening.rows(path, version, asof, view)
    queries = _read(vector or "") if like is None else vector_of(rows, column, like)
    found = (rows if where is None else rows.filter(where)).search(
        column,
        queries,
        k,
        metric=metric,
        max_distance=max_distance,
        effort=effort,
        exact=exact,
    )
    names = options.name_list(columns) if columns is not None else list(rows.schema)
    shown = [
        {"_query": number, "_distance": distance, **row}
        for number, hits in enumerate(found if isinstance(found, list) else [found])
        for distance, row in zip(
            hits.distances.tolist(), summaries(hits.select(names).source), strict=True
        )
    ]
    if json:
        output.as_json(shown)
        return
    heads = ["_query"] * isinstance(found, list) + ["_distance", "_id", *names]
    rounded = (row | {"_distance": f"{row['_distance']:.6g}"} for row in shown)
    output.table([heads, *([output.cell(row[name]) for name in heads] for row in rounded)])


def _read(vector: str) -> Any:
    import numpy as np

    is_inline = vector.lstrip().startswith("[")
    try:
        if is_inline:
            return json_text.loads(vector)
        if vector.lower().endswith(".npy"):
            return np.load(vector, mmap_mode="r", allow_pickle=False)
        return json_text.loads(sys.stdin.read() if vector == "-" else Path(vector).read_bytes())
    except (OSError, ValueError, EOFError, RecursionError) as error:
        place = "--vector" if is_inline else f"--vector {vector}"
        raise bw.DataError(f"{place} is not an array of numbers: {error}") from error
