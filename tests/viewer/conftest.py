import os

import pytest
from viewer.browsing import CHROMIUM, chromium


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive the tests that use it.
def browser():
    if CHROMIUM is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Chromium is not installed. On Debian, run scripts/install-browser as root.")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails a test whose page throws, breaks its security policy, or asks another host."""
    page, faults = browser.new_page(viewport={"width": 1100, "height": 700}), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    ours = ("http://127.0.0.1:", "data:")
    page.on("request", lambda asked: asked.url.startswith(ours) or faults.append(asked.url))
    yield page
    page.close()
    assert not faults
