"""Real jobs of two processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import batchwell as bw


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_all_ranks_make_one_version_and_fail_together(run, monkeypatch, framework):
    pytest.importorskip(framework)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    script = [sys.executable, Path(__file__).with_name("job.py"), framework, run.location, address]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with ExitStack() as stack:
        ranks = [stack.enter_context(subprocess.Popen([*script, r], env=environment)) for r in "01"]
        for process in ranks:
            stack.callback(process.kill)
        assert [process.wait(120) for process in ranks] == [0, 0]
    assert [version.version for version in run.log()] == [2, 1]
    assert list(run.tensors()) == ["model", "random.0.own", "random.1.own"]

    assert run.load(key="random.rank") == 0
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank, expected in {"1": 1, "2": None}.items():
        monkeypatch.setenv("RANK", rank)
        assert run.load(key="random.rank") == expected
    assert run.load()["random"] is None


def test_ranks_that_cannot_reach_each_other_do_not_each_save(memory, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(bw.OptionError, match=r"rank 1 of a job of 2.*distributed=False"):
        memory.save(1)
    assert memory.latest is None
