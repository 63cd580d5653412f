"""The kernels stay inside their buffers, and their cache never serves stale code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
from batchwell.store.native.jit import quick
from batchwell_probe.middle import step

@quick
def answer():
    return step()
"""
MIDDLE = """
from batchwell.store.native.jit import helper
from batchwell_probe import constants

@helper
def step():
    return constants.VALUE
"""
CALL = "from batchwell_probe.kernel import answer; print(answer(), len(answer.stats.cache_hits))"


def python(*arguments, cwd, **environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_damaged_input_stays_inside_the_buffers():
    tests = Path(__file__).parents[1]
    outcomes = json.loads(python("-m", "images.fuzz", "0", "300", cwd=tests, NUMBA_BOUNDSCHECK="1"))
    assert outcomes["damaged_file: equal"] > 300
    assert outcomes["damaged_file: declined"] > 300
    assert outcomes["damaged_facts: refused"] > 100
    assert outcomes["odd_geometry: loaded"] == 300


@pytest.fixture
def probe(tmp_path):
    """A package whose kernel takes a constant from two imports away, through a cycle."""
    package = tmp_path / "batchwell_probe"
    package.mkdir()
    front_door = "from batchwell_probe import kernel"
    files = {"__init__": front_door, "kernel": KERNEL, "middle": MIDDLE, "constants": "VALUE = 1"}
    for name, source in files.items():
        (package / f"{name}.py").write_text(source)
    return package


def test_a_kernel_is_compiled_anew_when_what_it_imports_changes(probe):
    def answer_and_cache_hits():
        return python("-B", "-c", CALL, cwd=probe.parent, NUMBA_CACHE_DIR=str(probe / "cache"))

    assert answer_and_cache_hits() == "1 0"
    assert answer_and_cache_hits() == "1 1"
    (probe / "constants.py").write_text("VALUE = 2")
    assert answer_and_cache_hits() == "2 0"


def test_kernels_run_where_no_cache_can_be_written(probe):
    blocked = probe / "__pycache__"
    blocked.touch()  # A file in a folder's place stops even the superuser.
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocked))
    assert python("-c", CALL, cwd=probe.parent, **folders) == "1 0"
