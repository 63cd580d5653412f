"""`batchwell bench`."""

from time import perf_counter
from typing import Annotated, Any

import typer

import batchwell as bw
from batchwell.cli import opening, options, output

_ADVICE = {
    "read": "Faster storage would help, or preload=True if the data fits in memory.",
    "decode": "More cores would help, or preload=True, or a copy made with `ingest --max-side`.",
    "transform": "More cores would help, or a smaller size.",
    "write": "That is memory traffic, so there is little left to gain.",
    "transfer": "Larger batches would help.",
}


def bench(
    path: options.DatasetPath,
    version: options.Version = None,
    asof: options.AsOf = None,
    view: options.SavedView = None,
    where: options.Where = None,
    size: Annotated[int, typer.Option(metavar="PIXELS", help="The side of each crop.")] = 224,
    batch_size: Annotated[int, typer.Option(metavar="N", help="Rows in a batch.")] = 64,
    threads: Annotated[int | None, typer.Option(metavar="N", help="One a core by default.")] = None,
    preload: Annotated[
        bool, typer.Option("--preload", help="Time a later epoch, from memory.")
    ] = False,
    seconds: Annotated[float, typer.Option(metavar="S", min=0, help="How long to measure.")] = 5,
    json: options.Json = False,
) -> None:
    """Measure how fast data loads here. It is shuffled and randomly cropped."""
    from batchwell import transforms as T

    data = opening.some_rows(path, version, asof, view, where)
    has_images = any(isinstance(column, bw.Image) for column in data.schema.values())
    flat = [name for name, column in data.schema.items() if _is_flat(column)]
    recipe = [T.RandomResizedCrop(size, on=flat), T.RandomFlip(on=flat)] if has_images else []
    loader = bw.Loader(
        data,
        batch_size,
        shuffle=True,
        transforms=recipe,
        threads=threads,
        preload=preload,
        last="endless",
    )
    found = _measure(loader, len(data) if preload else 1, seconds)
    if json:
        output.as_json(found)
        return
    setting = output.count(found["threads"], "thread")
    setting += f", RandomResizedCrop({size}) and flip" if has_images else ""
    output.line(f"{found['rows_per_s']:,.0f} rows a second ({setting})")
    output.line()
    total = sum(found["stage_us"].values())
    stages = [(stage, f"{us:.1f}", f"{us / total:.0%}") for stage, us in found["stage_us"].items()]
    output.table([("stage", "microseconds a row", "share"), *stages])
    output.line()
    output.line(f"The limit is the {found['limit']} stage. {_ADVICE[found['limit']]}")


def _is_flat(column: object) -> bool:
    """Whether a crop can move it, as it cannot move points or 3D boxes."""
    is_boxes = isinstance(column, bw.Boxes) and column.dimensions == 2
    return is_boxes or isinstance(column, bw.Image | bw.Mask)


def _measure(loader: "bw.Loader", warm_up_rows: int, seconds: float) -> dict[str, Any]:
    batches = iter(loader)
    while loader.stats().rows < warm_up_rows:
        next(batches)
    before, began = loader.stats(), perf_counter()
    # However short the time, it must hold a batch, and some work of the producers.
    next(batches)
    while perf_counter() - began < seconds or loader.stats().stage_s == before.stage_s:
        next(batches)
    elapsed_s, after = perf_counter() - began, loader.stats()
    rows = after.rows - before.rows
    stage_us = {
        stage: (s - before.stage_s[stage]) / rows * 1e6 for stage, s in after.stage_s.items()
    }
    return {
        "rows_per_s": rows / elapsed_s,
        "threads": after.threads,
        "stage_us": stage_us,
        "limit": max(stage_us, key=stage_us.__getitem__),
        "preloaded_rows": after.preloaded_rows,
    }
