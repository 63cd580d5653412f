"""Small datasets, and sources that show what is read of them."""

import uuid

import numpy as np

import batchwell as bw
from batchwell.store.nulls import without_nulls
from batchwell.store.selection import Selection
from batchwell.store.source import Source, Zones


def stored(**columns):
    """A dataset of `name=(type, values)`."""
    ds = bw.create(f"memory://{uuid.uuid4()}", {n: kind for n, (kind, _) in columns.items()})
    return extended(ds, **{name: values for name, (_, values) in columns.items()})


def extended(ds, **columns):
    with ds.write() as writer:
        writer.extend(columns)
    return ds


def ids(view):
    return view["_id"][:].tolist()


class Watched(Selection):
    """Notes which cells are read."""

    def __init__(self, view):
        super().__init__(view.source, np.arange(len(view)))
        self.reads = []

    def cells(self, column, rows):
        self.reads.append((column, rows.tolist()))
        return super().cells(column, rows)


class Lists(Source):
    """Columns of `name=(type, values)`, with a zone for every `zone_rows` rows, if any."""

    identity = "lists"

    def __init__(self, zone_rows=None, **columns):
        self.schema = {name: kind for name, (kind, _) in columns.items()}
        self.values = {name: values for name, (_, values) in columns.items()}
        self.zone_rows, self.cells_read = zone_rows, 0

    def __len__(self):
        return len(next(iter(self.values.values())))

    def read(self, column, rows):
        self.cells_read += len(rows)
        return [self.values[column][row] for row in rows]

    def nulls(self, column, rows):
        return without_nulls([self.values[column][row] for row in rows])[1]

    def zones(self, column):
        if not self.zone_rows:
            return None
        starts, zones = np.arange(0, len(self), self.zone_rows), []
        for at in starts:
            values = without_nulls(self.values[column][at : at + self.zone_rows])[0]
            cells = self.schema[column].encode(values or [0])
            zones.append((not np.isnan(cells).any(), cells.min(), cells.max()))
        return Zones(starts, *map(np.array, zip(*zones, strict=True)))
