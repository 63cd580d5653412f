"""Times contestants in turns, so that a machine's drift reaches them all alike.

A contestant is a function that sets up and returns `epoch`, which does the work once and returns
how many items it handled. Each has a process of its own, because frameworks disturb each other.
"""

import multiprocessing
import os
import platform
import re
import shutil
import statistics
import time
from pathlib import Path

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "LANCE_LOG": "error", "DO_NOT_TRACK": "1"}


def race(contestants, rounds=5, seconds=1.5):
    """Items a second in each round, by name."""
    context, lanes = multiprocessing.get_context("spawn"), {}
    for name, contestant in contestants.items():
        ours, theirs = context.Pipe()
        lanes[name] = ours, context.Process(target=_serve, args=(contestant, theirs))
        lanes[name][1].start()
        theirs.close()
        ours.recv()
    rates = {name: [] for name in lanes}
    for _ in range(rounds):
        for name, (pipe, _) in lanes.items():
            time.sleep(0.2)  # The last contestant's queue fills, and then it is idle.
            pipe.send(seconds)
            rates[name].append(pipe.recv())
    for pipe, process in lanes.values():
        pipe.send(None)
        process.join()
    for name, found in rates.items():
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"{name:<44}{statistics.median(found):>14,.0f} /s  ({spread})", flush=True)
    return rates


def _serve(contestant, pipe):
    multiprocessing.set_start_method("fork", force=True)  # As in a user's own script.
    epoch = contestant()
    epoch()
    pipe.send("ready")
    while seconds := pipe.recv():
        epoch()  # Untimed, so that what was prefetched while idle gives no head start.
        began, items = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds:
            items += epoch()
        _wait_until_idle()
        pipe.send(items / elapsed)


def _wait_until_idle():
    """A queue of slow images takes a second to fill, which the next contestant would pay for."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.05)
        if time.process_time() - used < 0.01:
            return


def compare(title, ours, theirs, target, of=statistics.median):
    """Prints our median rate over the peer's, which is its median unless `of` says otherwise."""
    print(f"  {title:<58}{statistics.median(ours) / of(theirs):>6.2f}x  ({target})", flush=True)


def fastest(rates, prefix):
    """The rates of the best contestant whose name starts with `prefix`."""
    return max((r for name, r in rates.items() if name.startswith(prefix)), key=statistics.median)


def memory_bytes(field):
    """This process's "VmRSS", or its peak, "VmHWM"."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def photo_folder(photos, scratch, at_least=2000):
    """A class folder with enough copies of the JPEGs under `photos`, and its files."""
    originals = sorted(p for p in Path(photos).rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not originals:
        raise SystemExit(f"There are no JPEGs under {photos}.")
    folder, files = Path(scratch, "photos"), []
    for number, original in enumerate(originals * -(-at_least // len(originals))):
        files.append(folder / f"class-{number % 10}" / f"{number}.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, files[-1])
    os.sync()
    mean_kb = sum(file.stat().st_size for file in files) / len(files) / 1000
    cores = len(os.sched_getaffinity(0))
    print(f"{len(files)} photos of {mean_kb:.0f} KB, {cores} cores, {platform.machine()}")
    return folder, files
