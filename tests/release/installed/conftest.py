"""These tests are of the release that scripts/test-wheel has built and installed."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release():
    """The folder with its source/, its dist/, and the env/ that it is installed in."""
    if "BATCHWELL_RELEASE" not in os.environ:
        pytest.fail("Run these tests with scripts/test-wheel.")
    return Path(os.environ["BATCHWELL_RELEASE"])
