"""Rows as JSON for the page. A cell is null, or has an "error", or a "text" and what shows it."""

from collections.abc import Sequence
from typing import Any, TypeAlias
from urllib.parse import urlencode

import numpy as np

import batchwell as bw
from batchwell.store.cells import Ints
from batchwell.store.columns.base import FileType
from batchwell.store.display.overlays import is_drawn, legend
from batchwell.store.display.thumbnails import PICTURES, picture_columns
from batchwell.store.summary import each_or_error, texts
from batchwell.viewer.catalog import Found, Pinned

Cell: TypeAlias = dict[str, Any]

BRIEF_COLUMNS, BRIEF_CHARACTERS, BRIEF_BOXES = 12, 200, 100
CHARACTERS, BOXES, MASK_NUMBERS = 100_000, 5_000, 256


def columns(found: Found) -> list[dict[str, Any]]:
    """Each column, and what the page does with it. A row's cells are in this order."""
    view = found.of.view
    pictures, brief = picture_columns(view.schema), _brief_columns(found)
    return [
        {
            "name": name,
            "kind": type(kind).__name__,
            "picture": pictures.index(name) + 1 if name in pictures else 0,
            "overlay": is_drawn(kind) or isinstance(kind, bw.Mask),
            "brief": name in brief,
        }
        for name, kind in view.schema.items()
    ]


def cards(found: Found, start: int, stop: int, *, brief: bool) -> list[dict[str, Any]]:
    """Those of the rows. If `brief`, with only what the grid shows."""
    view, rows = found.of.view, found.rows[start:stop]
    ids = rows["_id"][:]
    names = _brief_columns(found) if brief else list(view.schema)
    cards: list[dict[str, Any]] = [{"id": id, "cells": {}, "was": {}} for id in ids.tolist()]

    def fill(key: str, name: str, some: Ints, of: Pinned, its_name: str) -> None:
        number = list(view.schema).index(name)
        for at, cell in zip(some, _cells(of, its_name, ids[some], brief), strict=True):
            cards[at][key][number] = cell

    for name in names:
        fill("cells", name, np.arange(len(ids)), found.of, name)
    if found.comparison and found.change == "changed":
        old, diff, _ = found.comparison
        old_names = {new: old for old, new in diff.renamed_columns.items()}
        for name, changed in diff.changed.items():
            some = np.flatnonzero(changed.take(changed.searchsorted(ids), mode="clip") == ids)
            fill("was", name, some, old, old_names.get(name, name))
    for card, distance in zip(cards, getattr(rows, "distances", ()), strict=False):
        card["distance"] = f"{distance:.3g}"
    return cards


def _brief_columns(found: Found) -> list[str]:
    """Those that are drawn or that changed, and the first few others."""
    schema, drawn = found.of.view.schema, (*PICTURES, bw.Boxes, bw.Label)
    changed = found.comparison.diff.changed if found.comparison else {}
    names = [name for name in schema if isinstance(schema[name], drawn) or name in changed]
    return [*names, *[name for name in schema if name not in names][:BRIEF_COLUMNS]]


def _cells(of: Pinned, name: str, ids: Ints, brief: bool) -> list[Cell | None]:
    source = of.view.source
    rows = source.rows_of_ids(ids)
    cells = each_or_error(source, name, rows, lambda some: _read(of, name, some, brief))
    return [{"error": str(cell)} if isinstance(cell, bw.Error) else cell for cell in cells]


def _read(of: Pinned, name: str, rows: Ints, brief: bool) -> Sequence[Cell]:
    source, kind = of.view.source, of.view.schema[name]
    if isinstance(kind, bw.Label):
        classes = (of.classes.of(kind, number) for number in of.view[name].decode(rows).tolist())  # type: ignore[union-attr]
        return [{"text": text, "colour": colour} for text, colour in classes]
    if isinstance(kind, FileType):
        return _files(of, name, rows, brief)
    limit = BRIEF_CHARACTERS if brief else CHARACTERS
    cells: list[Cell] = [
        {"text": text if len(text) <= limit else f"{text[:limit]}…"}
        for text in texts(source, name, rows, indent=None if brief else 2)
    ]
    if isinstance(kind, bw.Boxes):
        for cell, row in zip(cells, of.view[name].decode(rows), strict=True):
            cell["items"] = _boxes(of, kind, row, BRIEF_BOXES if brief else BOXES)
            cell["count"] = len(row["labels"])
    return cells


def _files(of: Pinned, name: str, rows: Ints, brief: bool) -> list[Cell]:
    source, kind = of.view.source, of.view.schema[name]
    place = {"version": of.pin, "column": list(source.schema).index(name)}
    cells: list[Cell] = [
        {"text": type(kind).__name__, "query": urlencode(place | {"row": row})} for row in rows
    ]
    # Only a dataset knows a file's facts without reading it.
    if source.origin or not brief:
        for cell, text in zip(cells, texts(source, name, rows), strict=True):
            cell["text"] = text.strip("<>").removeprefix(cell["text"]).lstrip(", ")
    if isinstance(kind, bw.Mask) and not brief:
        for cell, mask in zip(cells, of.view[name].decode(rows), strict=True):
            cell["items"], cell["count"] = _numbers(mask)
    if isinstance(kind, PICTURES) and (source.origin or any(map(is_drawn, source.schema.values()))):
        for cell, facts in zip(cells, source.facts(name, rows), strict=True):
            cell["size"] = int(facts["width"]), int(facts["height"])
    return cells


def _boxes(of: Pinned, kind: bw.Boxes, row: dict[str, Any], limit: int) -> list[Cell]:
    boxes = []
    for at, number in enumerate(row["labels"][:limit].tolist()):
        text, colour = of.classes.of(kind, number)
        place = row["boxes"][at].astype(float).round(2).tolist()
        fields = (f"{field} {row[field][at]!s}" for field in kind.fields or ())
        about = "  ".join([", ".join(f"{edge:g}" for edge in place), *fields])
        score = f" {row['score'][at]:.2f}" if "score" in row else ""
        boxes.append({"text": text + score, "colour": colour, "place": place, "about": about})
    return boxes


def _numbers(mask: Any) -> tuple[list[Cell], int]:
    """The first of the numbers that a mask holds, and how many it does."""
    found = legend(mask)
    items = [{"text": str(n), "colour": c, "about": f"{share:.1%}"} for n, c, share in found]
    return items[:MASK_NUMBERS], len(items)
