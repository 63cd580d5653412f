"""The kernels stay inside their buffers, and their cache never serves stale code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from release.modes import OBEYING_MODES, read_only

KERNEL = """
from batchwell.store.native.jit import quick
from batchwell_probe.middle import step

@quick
def answer(times):
    return step() * times
"""
MIDDLE = """
from batchwell.store.native.jit import helper
from batchwell_probe import constants

@helper
def step():
    return constants.VALUE
"""
CALL = """
import json, sys
from batchwell_probe.kernel import answer
print(answer(json.loads(sys.argv[1])), "read" if answer.stats.cache_hits else "compiled")
"""


def python(*arguments, cwd, **environment):
    command = [*OBEYING_MODES, sys.executable, *arguments]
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


@pytest.fixture
def call(probe, tmp_path):
    """Calls the kernel in a new process, whose home is `tmp_path`."""

    def call(times=1, **environment):
        usual = {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}
        return python("-B", "-c", CALL, str(times), cwd=tmp_path, **usual | environment)

    return call


def test_a_kernel_is_compiled_anew_when_what_it_imports_changes(probe, call):
    assert [call(), call()] == ["1 compiled", "1 read"]
    (probe / "constants.py").write_text("VALUE = 2")
    assert call() == "2 compiled"
    assert len(list(probe.rglob("*.kernel"))) == 1


def test_a_damaged_or_misplaced_kernel_is_not_run(probe, call):
    assert [call(3), call(0.5)] == ["3 compiled", "0.5 compiled"]
    one, other = probe.rglob("*.kernel")
    code = one.read_bytes()
    one.write_bytes(code[: len(code) // 2])
    other.write_bytes(code)
    assert [call(3), call(0.5)] == ["3 compiled", "0.5 compiled"]


def test_a_read_only_install_gives_its_kernels_and_keeps_new_ones_at_home(probe, call, tmp_path):
    assert call(3) == "3 compiled"
    with read_only(probe):
        assert call(0.5) == "0.5 compiled"
    assert len(list(tmp_path.glob(".cache/batchwell/kernels/*/*.kernel"))) == 1
    with read_only(tmp_path):
        assert [call(3), call(0.5)] == ["3 read", "0.5 read"]


def test_kernels_go_to_a_chosen_folder(call, tmp_path):
    volume = tmp_path / "volume"
    assert [call(NUMBA_CACHE_DIR=str(volume)) for _ in range(2)] == ["1 compiled", "1 read"]
    [kernel] = tmp_path.rglob("*.kernel")
    assert volume in kernel.parents


def test_kernels_run_where_no_cache_can_be_written(call, tmp_path):
    with read_only(tmp_path):
        assert call(NUMBA_CACHE_DIR=str(tmp_path)) == "1 compiled"
    assert not list(tmp_path.rglob("*.kernel"))
