"""How a process that is loading ends, and the examples."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent


@pytest.fixture
def child(adapter, ds_path):
    command = [sys.executable, HERE / "hold_full_queue.py", adapter.name, ds_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"full\n"
            yield process
        finally:
            process.kill()


def test_it_shares_no_memory_and_exits_with_a_full_queue(child):
    """With no helper process and nothing in /dev/shm, SIGKILL has nothing to leave behind."""
    process = psutil.Process(child.pid)
    used = [entry.path for entry in [*process.memory_maps(), *process.open_files()]]
    assert [path for path in used if path.startswith(("/dev/shm", "/SYSV"))] == []
    assert process.children() == []
    child.stdin.close()
    assert child.wait(30) == 0


def test_ctrl_c_ends_it_with_a_full_queue(child):
    child.send_signal(signal.SIGINT)
    assert child.wait(30) == -signal.SIGINT


@pytest.mark.parametrize("name", ["torch", "keras", "jax"])
def test_the_example_learns(name, ds_path):
    script = HERE.parents[1] / "examples" / f"train_{name}.py"
    printed = subprocess.check_output([sys.executable, script, ds_path, "--epochs=12"], text=True)
    assert float(re.findall(r"accuracy ([\d.]+)", printed)[11]) > 0.9
    assert "rows/s" in printed
