"""Puts the client into the Python that Caffe uses."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

from batchwell.store.errors import NotFoundError, OptionError, StorageError

_WHERE = """
import site, sysconfig, numpy
old_virtualenv = not hasattr(site, "getsitepackages")
print(sysconfig.get_path("purelib") if old_virtualenv else site.getsitepackages()[0])
"""


def install(python: str, target: Path | None = None) -> Path:
    """Writes the client, tied to this Python, among the packages of `python` or in `target`."""
    try:
        asked = subprocess.run([python, "-c", _WHERE], capture_output=True, text=True, check=False)
    except OSError as error:
        raise NotFoundError(f"Cannot run {python}: {error.strerror}.") from error
    if asked.returncode or not asked.stdout.strip():
        cause = asked.stderr.strip().rpartition("\n")[2]
        raise OptionError(f"{python} is not a Python with numpy. {cause}".strip())
    file = (target or Path(asked.stdout.splitlines()[-1])) / "batchwell_caffe.py"
    client = files(__package__).joinpath("client.py").read_text()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A literal that means the same bytes to Python 2 and 3, whatever the path's letters.
        engine = repr(os.fsencode(sys.executable))
        file.write_text(
            client.replace("ENGINE_PYTHON = sys.executable", f"ENGINE_PYTHON = {engine}")
        )
    except OSError as error:
        raise StorageError(
            f"Cannot write {file}: {error.strerror}. Give --target a folder on Caffe's PYTHONPATH."
        ) from error
    return file
