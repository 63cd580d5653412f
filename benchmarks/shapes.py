"""Tables of 200 columns, of 10,000 commits and in files, beside Lance: shapes.py [PART ...]

Each job opens its dataset afresh. Lance's writes are not synced, and pyarrow handles its files.
"""

import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import compare, race

import batchwell as bw

WIDE_ROWS, COLUMNS, COMMITS, BATCH = 100_000, 200, 10_000, 256


def table(rows, columns):
    """Three columns of floats to each of small integers."""
    rng = np.random.default_rng(0)
    return {
        f"c{n}": rng.random(rows, "f") if n % 4 else rng.integers(100, size=rows)
        for n in range(columns)
    }


class Batchwell:
    def __init__(self, path):
        self.path = path.with_suffix(".well")

    def write(self, columns):
        shutil.rmtree(self.path, ignore_errors=True)
        bw.ingest(columns, self.path, progress=False)

    def append(self, columns):
        with bw.open(self.path).write() as writer:
            writer.extend(columns)

    def compact(self):
        bw.open(self.path).compact()

    def ingest(self, file):
        self.write(file)

    def export(self, file):
        file.unlink(missing_ok=True)
        bw.open(self.path).export(file, progress=False)

    def row(self):
        return bw.open(self.path)[7]

    def filter(self):
        return bw.open(self.path).filter("c0 == 7 and c1 > 0.5")

    def to_arrow(self):
        return bw.open(self.path).to_arrow()

    def epoch(self):
        return sum(1 for _ in bw.Loader(bw.open(self.path), BATCH, shuffle=True))


class Lance:
    def __init__(self, path):
        import lance
        import pyarrow

        self.path = path.with_suffix(".lance")
        self.open, self.store = partial(lance.dataset, self.path), lance.write_dataset
        self.table = pyarrow.table

    def write(self, columns):
        shutil.rmtree(self.path, ignore_errors=True)
        self.append(columns)

    def append(self, columns):
        self.store(self.table(columns), self.path, mode="append")

    def compact(self):
        self.open().optimize.compact_files()

    def ingest(self, file):
        from pyarrow import csv, parquet

        self.write((csv.read_csv if file.suffix == ".csv" else parquet.read_table)(file))

    def export(self, file):
        from pyarrow import csv, parquet

        (csv.write_csv if file.suffix == ".csv" else parquet.write_table)(self.to_arrow(), file)

    def row(self):
        return self.open().take([7]).to_pylist()

    def filter(self):
        return self.open().to_table([], "c0 == 7 and c1 > 0.5", with_row_id=True)

    def to_arrow(self):
        return self.open().to_table()

    def epoch(self):
        """Reads it all first, which is far faster than a `take` for each batch."""
        whole = self.to_arrow()
        columns = {name: whole[name].to_numpy() for name in whole.column_names}
        order = np.random.default_rng(0).permutation(len(whole))
        batches = np.split(order, range(BATCH, len(order), BATCH))
        return sum(len({name: v[rows] for name, v in columns.items()}) for rows in batches)


def job(store, path, name, *arguments):
    work = partial(getattr(store(path), name), *arguments)
    return lambda: len([work()])


def beside_lance(title, path, name, *arguments):
    lanes = {f"{title}: {s.__name__}": partial(job, s, path, name, *arguments) for s in STORES}
    rates = race(lanes, rounds=3, seconds=0.4).values()
    ours, theirs = (1000 / statistics.median(found) for found in rates)
    compare(f"{ours:,.1f} ms against {theirs:,.1f}", *rates, "1")


def reads(title, path):
    for name in "row", "filter", "to_arrow", "epoch":
        beside_lance(f"{title}, {name}", path, name)


def wide(path):
    beside_lance("200 columns, write", path, "write", table(WIDE_ROWS, COLUMNS))
    reads("200 columns", path)
    beside_lance("200 columns, append a row", path, "append", table(1, COLUMNS))


def many_commits(path):
    row = table(1, 3)
    for store in (kind(path) for kind in STORES):
        store.write(row)
        took = []
        for _ in range(COMMITS):
            began = time.perf_counter()
            store.append(row)
            took.append(time.perf_counter() - began)
        first, last = (statistics.median(some) * 1e3 for some in (took[:100], took[-100:]))
        name = type(store).__name__
        print(f"{name}: {sum(took):.0f} s in all, {first:.1f} ms at first, {last:.1f} ms at last")
    reads("10,000 commits", path)
    for store in (kind(path) for kind in STORES):
        began = time.perf_counter()
        store.compact()
        print(f"{type(store).__name__} compacts in {time.perf_counter() - began:.2f} s", flush=True)


def files(path):
    """A million rows of a path, a class and two scores."""
    (store := Batchwell(path)).write(table(10**6, 3) | {"path": [f"{n}.jpg" for n in range(10**6)]})
    for file in path.with_suffix(".parquet"), path.with_suffix(".csv"):
        store.export(file)
        beside_lance(f"ingest {file.suffix}", path, "ingest", file)
        beside_lance(f"export {file.suffix}", path, "export", file.with_stem("out"))


STORES = Batchwell, Lance

if __name__ == "__main__":
    parts = {part.__name__: part for part in (wide, files, many_commits)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch, "table"))
