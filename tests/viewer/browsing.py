"""A viewer on a thread, and a real Chromium that reaches only loopback."""

import shutil
import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

import batchwell as bw
from batchwell.viewer.catalog import Catalog
from batchwell.viewer.server import Viewer

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def served(path, rows=None, labels=None):
    """The address of a viewer of `path`, or of `rows` that were opened there."""
    rows = bw.source(str(path)) if rows is None else rows
    viewer = Viewer(Catalog.of(rows, str(path), labels), 0)
    thread = threading.Thread(target=viewer.run)
    thread.start()
    try:
        yield viewer.url
    finally:
        viewer.stop()
        thread.join()
