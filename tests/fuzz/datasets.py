"""A dataset with every part of the format in it, and every way to read one."""

from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import numpy as np
from fuzz.forgery import seeded_names

import batchwell as bw
from batchwell.store.cells import Blobs
from batchwell.store.format import definition, idmap, manifest
from batchwell.store.storage import MemoryStorage

ROWS = 300
"""Enough for the reader's paths for many neighbours."""


@seeded_names()
@patch.object(idmap, "TOP_RANGES", 2)
@patch.object(manifest, "TAIL_CHUNKS", 2)
@patch.object(definition, "INLINE_BYTES", 90)
def sample():
    """Its storage, and the number of its last version."""
    storage, rows = MemoryStorage(), range(ROWS)
    columns = {
        "small": (bw.Array("int16", chunk_bytes=200), [n % 7 - 3 for n in rows]),
        "wide": (bw.Array("uint64"), [n * 2**55 for n in rows]),
        "score": (bw.Array("float32"), [None if n % 9 == 0 else n / 7 for n in rows]),
        "label": (bw.Label(), [f"the class {n % 3}" for n in rows]),
        "pair": (bw.Array("uint8", (2, 40)), np.ones((ROWS, 2, 40), np.uint8)),
        "text": (bw.Text(chunk_bytes=500), [None if n == 5 else "é" * (n % 5) for n in rows]),
        "json": (bw.Json(), [{"a": [n, None]} for n in rows]),
        "file": (bw.Bytes(), [bytes([n % 256]) * (n % 4) for n in rows]),
    }
    ds = bw.create(storage, {name: kind for name, (kind, _) in columns.items()})
    with ds.write() as w:
        w.extend({name: values for name, (_, values) in columns.items()})
    ds.tag("first")
    ds.save_view("few", ds[::-50])
    storage.create(f"data/{'f' * 32}", [b"stray"])
    ds.gc(grace=timedelta(0))
    with ds.write() as w:
        w.update([1, 3, 8], {"small": 100, "text": "new"})
        w.update(2, {"label": "ant", "score": None})
        w.delete([280, 285, 290])
    return storage, ds.version


def plain(cells):
    return (
        [bytes(v) for v in cells.views()]
        if isinstance(cells, Blobs)
        else [row.tobytes() for row in cells]
    )


def read_column(source, name):
    """Whatever the bytes now mean, each path through the reader must find the same."""
    rows = source.rows_of_ids(source.ids(np.arange(min(len(source), 2 * ROWS))))
    nulls = source.nulls(name, rows)
    rows = rows if nulls is None else rows[~nulls]
    few = plain(source.cells(name, rows[::-41]))
    every = plain(source.cells(name, rows))
    assert few == every[::-41]
    assert plain(source.cells(name, rows)) == every  # By now the column is kept in memory.
    if isinstance(source.schema[name], bw.Json):
        source.read(name, rows)


def read_all(storage, rng):
    """A part that is refused does not keep the others from being tried."""
    ds = bw.open(storage)
    ds.source.root  # noqa: B018 (a name may now lead to an entry that has none)
    uses = [
        *(lambda name=name: read_column(ds.source, name) for name in ds.schema),
        lambda: ds.filter("small > 2 or score < 3 and wide != 0 or label is None"),
        lambda: ds.filter("'w' in text"),
    ]
    history = [
        ds.log,
        ds.status,
        ds.compact,
        lambda: ds.verify(progress=False),
        lambda: bw.copy(storage, MemoryStorage(), progress=False),
    ]
    done = 0
    for use in [*uses, history[rng.integers(len(history))]]:
        with suppress(bw.Error):
            use()
            done += 1
    return "read" if done > len(uses) else "partly refused"
