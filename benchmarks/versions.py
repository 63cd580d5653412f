"""Filters, opening and small commits beside Lance, and 10M rows: python benchmarks/versions.py"""

import multiprocessing
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import compare, memory_bytes, race

import batchwell as bw

ROWS, CLASSES = 1_000_000, 1000
SCHEMA = {
    "label": bw.Label([f"n{number * 7919:08}" for number in range(CLASSES)]),
    "score": bw.Array("float32"),
    "path": bw.Text(),
}
FILTERS = ["label == 7", "label < 100 and score > 0.9", "path == 'train/123456.jpg'"]


def columns(first, count):
    rng = np.random.default_rng(first)
    paths = [f"train/{row}.jpg" for row in range(first, first + count)]
    return {
        "label": rng.integers(CLASSES, size=count),
        "score": rng.random(count, "f"),
        "path": paths,
    }


def append(path, rows, commits=1):
    """Commits the same rows to the dataset `path`, or to Lance's."""
    if path.suffix == ".lance":
        import lance
        import pyarrow as pa

        return [lance.write_dataset(pa.table(rows), path, mode="append") for _ in range(commits)]
    ds = bw.open(path) if path.exists() else bw.create(path, SCHEMA)
    for _ in range(commits):
        with ds.write() as writer:
            writer.extend(rows)
    return ds


def opener(path):
    if path.suffix == ".lance":
        import lance

        return partial(lance.dataset, path)
    return partial(bw.open, path)


def opening(path, schema):
    """Our schema has 1,000 class names, for which Lance has no place."""
    open_it = opener(path)
    return lambda: bool(dict(open_it().schema) if schema else open_it() is not None)


def filtering(path, text, cold):
    """Each gives the matching rows' numbers, and reads no other column."""
    open_it = opener(path)
    kept = open_it()

    def once():
        ds = open_it() if cold else kept
        found = (
            ds.filter(text) if path.suffix == ".well" else ds.to_table([], text, with_row_id=True)
        )
        return len(found) > 0

    return once


def filters(scratch):
    paths = {"batchwell": scratch / "big.well", "Lance": scratch / "big.lance"}
    for path in paths.values():
        append(path, columns(0, ROWS))
    for text in FILTERS:
        print(text)
        rates = race(
            {
                f"  {name}, {'just opened' if cold else 'open'}": partial(
                    filtering, path, text, cold
                )
                for cold in (True, False)
                for name, path in paths.items()
            },
            seconds=0.7,
        )
        cold, lance_cold, warm, lance_warm = rates.values()
        compare("just opened / Lance", cold, lance_cold, "3")
        compare("open / Lance", warm, lance_warm, "3")


def label_edits(scratch):
    ds, rng, sizes = bw.open(scratch / "big.well"), np.random.default_rng(0), [0]
    before = {name for name, *_ in ds.source.storage.listing()}
    for _ in range(1000):
        with ds.write("Fix a label") as writer:
            writer.update(int(rng.integers(ROWS)), {"label": 7})
        new = [one for one in ds.source.storage.listing() if one.name not in before]
        sizes.append(sum(one.size for one in new))
    added = np.diff(sizes)
    print(f"One label among 1M adds {added[0]:,} bytes (under 16,000). Over 1,000 in a row:")
    print(f"  mean {added.mean():,.0f}, most {added.max():,}, {(added > 16e3).sum()} over 16,000")
    after = partial(filtering, scratch / "big.well", FILTERS[0])
    race({"label == 7, just opened": partial(after, True), "the same, open": partial(after, False)})


def commits(scratch):
    """Both grow by a row a commit, in turns."""
    import lance
    import pyarrow as pa

    row, ours, theirs = columns(0, 1), scratch / "rows.well", scratch / "rows.lance"
    ds, [table], arrow = append(ours, row), append(theirs, row), pa.table(row)
    times = {"batchwell": [], "Lance": [], "sync": []}

    def commit():
        with ds.write() as writer:
            writer.extend(row)

    with (scratch / "synced").open("wb", buffering=0) as file:
        for _ in range(200):
            file.write(bytes(1000))
            actions = partial(os.fsync, file), commit, partial(table.insert, arrow, mode="append")
            for name, action in zip(["sync", "batchwell", "Lance"], actions, strict=True):
                began = time.perf_counter()
                action()
                times[name].append(time.perf_counter() - began)
            os.sync()  # So that no sync of ours pays for what Lance left unwritten.
    assert lance.dataset(theirs).count_rows() == len(ds)
    ms = {name: statistics.median(found) * 1000 for name, found in times.items()}
    print("A one-row commit:", ", ".join(f"{name} {value:.2f} ms" for name, value in ms.items()))
    print(f"  {(ms['batchwell'] - ms['Lance']) / ms['sync']:.1f} syncs over Lance's time (4)")


def openings(scratch):
    paths = {}
    for name, suffix, counts in ("batchwell", "well", [10, 10_000]), ("Lance", "lance", [10, 1000]):
        for count in counts:
            paths[f"open {name}, {count:,} versions"] = path = scratch / f"{count}.{suffix}"
            append(path, columns(0, 1), count)
    contestants = {name: partial(opening, path, False) for name, path in paths.items()}
    contestants["open batchwell, and read all its types"] = partial(opening, scratch / "10.well", 1)
    few, many, lance_few, _, with_types = race(contestants).values()
    compare("10 versions / Lance's 10", few, lance_few, "1")
    compare("the same, and all types / Lance's 10", with_types, lance_few, "1")
    compare("10,000 versions / Lance's 10", many, lance_few, "1")
    compare("10,000 versions / our 10", many, few, "flat")


def _start(path, small, pipe):
    next(iter(bw.Loader(bw.open(small), 4, shuffle=True)))  # Imports, and loads the kernels.
    Path("/proc/self/clear_refs").write_text("5")
    before, times = memory_bytes("VmRSS"), [time.perf_counter()]
    ds = bw.open(path)
    for step in int, lambda: ds[7_654_321], lambda: next(iter(bw.Loader(ds, 256, shuffle=True))):
        step()
        times.append(time.perf_counter())
    pipe.send([*np.diff(times), (memory_bytes("VmHWM") - before) / 1e6])


def ten_million(scratch):
    for first in range(0, 10 * ROWS, ROWS):
        append(scratch / "huge.well", columns(first, ROWS))
    context, results = multiprocessing.get_context("spawn"), []
    for _ in range(5):
        ours, theirs = context.Pipe()
        context.Process(
            target=_start, args=(scratch / "huge.well", scratch / "10.well", theirs)
        ).start()
        results.append(ours.recv())
    *seconds, megabytes = np.median(results, 0)
    steps = zip(["open", "a point read", "the loader's first batch"], seconds, strict=True)
    print("10M rows:", ", ".join(f"{name} {value * 1000:.1f} ms" for name, value in steps))
    print(f"  {sum(seconds):.2f} s (0.5) and {megabytes:.0f} MB (300) in all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in filters, label_edits, commits, openings, ten_million:
            part(Path(temporary))
