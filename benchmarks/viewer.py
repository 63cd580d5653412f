"""The viewer on a million rows, in Chromium: python benchmarks/viewer.py PHOTOS [DATASET]

The first 2,000 rows are photos and the rest are 8x8 images, so that it fits a small disk. Every
row has two labels, two boxes and a path. DATASET is where to keep them for the next run.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from harness import photo_folder
from inputs import CASES, make_files

import batchwell as bw

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "viewer"))
from browsing import chromium

ROWS, PHOTOS, ROUNDS = 1_000_000, 2_000, 5
COMMAND = "from batchwell.cli import main; main()"

# Resolves with the page's age in ms, once every card on screen shows its picture.
SHOWN = """async () => {
    const isReady = (row) =>
        row.getBoundingClientRect().top >= innerHeight || row.querySelector(".loaded");
    for (;;) {
        await new Promise(requestAnimationFrame);
        const rows = [...document.querySelectorAll("#grid .row")];
        if (rows.length && rows.every(isReady) && !document.body.className) break;
    }
    await new Promise(requestAnimationFrame);
    return performance.now();
}"""


def make_dataset(photos, location):
    rng, names = np.random.default_rng(0), [f"class {n}" for n in range(100)]
    labels, tiny = rng.integers(0, 100, ROWS), rng.integers(0, 256, (8, 8, 3), np.uint8)
    boxes = {"boxes": np.array([[0, 0, 6, 6], [2, 2, 8, 8]]), "labels": np.array([1, 2])}
    schema = {"image": bw.Image(), "label": bw.Label(names), "prediction": bw.Label(names)}
    schema |= {"boxes": bw.Boxes(names), "path": bw.Text()}
    with tempfile.TemporaryDirectory() as scratch, bw.create(location, schema).write() as w:
        w.extend(
            {
                "image": photo_folder(photos, scratch)[1][:PHOTOS] + [tiny] * (ROWS - PHOTOS),
                "label": labels,
                "prediction": np.where(rng.random(ROWS) < 0.9, labels, 0),
                "boxes": [boxes] * ROWS,
                "path": [f"{row}.jpg" for row in range(ROWS)],
            }
        )


@contextmanager
def viewing(browser, location):
    """A new server and a page with an empty cache; and the seconds that the command took."""
    began, line = time.perf_counter(), [sys.executable, "-c", COMMAND, "view", location]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*line, "--port", "0"], **pipes) as server:
        url, start_s = server.stdout.readline().split()[-1], time.perf_counter() - began
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        time.sleep(3)  # A new window keeps Chromium busy with pages of its own.
        try:
            yield page, url, psutil.Process(server.pid), start_s
        finally:
            page.close()
            server.terminate()


def cpu_s():
    """Of all that this script has started, but for Playwright's own driver."""
    children = psutil.Process().children(recursive=True)
    return sum(sum(child.cpu_times()[:2]) for child in children if "node" not in child.name())


def timed(page, action):
    began = page.evaluate("performance.now()")
    action()
    return (page.evaluate(SHOWN) - began) / 1000


def scroll(page, script):
    page.evaluate(f"async () => {{ {script}; await new Promise(requestAnimationFrame); }}")


def times(browser, location):
    with viewing(browser, location) as (page, url, _, start_s):
        found, before_s = {"the command, until it listens": start_s}, cpu_s()
        page.goto(url, wait_until="commit")
        found["first screen, with all its photos (under 1 s)"] = page.evaluate(SHOWN) / 1000
        found["  CPU time of the server and the browser"] = cpu_s() - before_s
        page.wait_for_selector("section:last-child .count")
        found["that, and then all three charts"] = page.evaluate("performance.now()") / 1000
        end = "grid.scrollTop = grid.scrollHeight"
        found["a jump to the last row"] = timed(page, lambda: scroll(page, end))
        page.fill("#filter", "label != prediction")
        found["filter label != prediction"] = timed(page, lambda: page.keyboard.press("Enter"))
        return found


def memory(browser, location):
    """Pages through the photos, and then jumps all over the rest."""
    with viewing(browser, location) as (page, url, server, _):
        page.goto(url)
        tools, rng = page.context.new_cdp_session(page), np.random.default_rng(0)
        page.wait_for_selector(".count")
        for screen in range(1, 501):
            jump = f"grid.scrollTop = grid.scrollHeight * {rng.random()}"
            timed(page, lambda: scroll(page, jump if screen > 100 else "grid.scrollTop += 1000"))  # noqa: B023
            if screen % 100 == 0:
                tools.send("HeapProfiler.collectGarbage")
                ours = psutil.Process().children(recursive=True)
                renderers = (p for p in ours if "type=renderer" in " ".join(p.cmdline()))
                print(
                    f"after {screen} screens: server {server.memory_info().rss / 1e6:.0f} MB, "
                    f"renderer {max(p.memory_info().rss for p in renderers) / 1e6:.0f} MB, "
                    f"script heap {tools.send('Runtime.getHeapUsage')['usedSize'] / 1e6:.1f} MB, "
                    f"{tools.send('Memory.getDOMCounters')['nodes']:,} nodes",
                    flush=True,
                )


def other_images(browser, photos, case):
    with tempfile.TemporaryDirectory() as scratch:
        make_files(case, photo_folder(photos, scratch, 500)[1], Path(scratch, "files"))
        location = bw.ingest(Path(scratch, "files"), Path(scratch, "ds")).location
        with viewing(browser, location) as (page, url, *_):
            page.goto(url, wait_until="commit")
            return page.evaluate(SHOWN) / 1000


def main(photos, location):
    if not Path(location).exists():
        make_dataset(photos, location)
    print(f"{ROWS:,} rows, {len(os.sched_getaffinity(0))} cores for the server and the browser")
    with chromium() as browser:
        rounds = [times(browser, location) for _ in range(ROUNDS)]
        for name in rounds[0]:
            found = sorted(one[name] for one in rounds)
            spread = f"{found[0]:.2f} to {found[-1]:.2f}"
            print(f"{name:<48}{statistics.median(found):>6.2f} s  ({spread})", flush=True)
        memory(browser, location)
        for name in "28x28", "12mp", "png":
            print(f"first screen of {name}: {other_images(browser, photos, CASES[name]):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else f"{scratch}/million.well")
