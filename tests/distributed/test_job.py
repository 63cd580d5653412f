"""Finding the rank, and real jobs of several processes on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import batchwell as bw

HERE = Path(__file__).parent
CLUSTER = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2", "127.0.0.1:3"]}


def tf_config(role, index):
    return {"TF_CONFIG": json.dumps({"cluster": CLUSTER, "task": {"type": role, "index": index}})}


def rows_of(table, shard):
    return [
        row
        for batch in bw.Loader(table[:9], 2, columns=["_id"], shard=shard)
        for row in batch["_id"]
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "1", "WORLD_SIZE": "3"},
        {"RANK": "1", "WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"},
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"},
        {"PMI_RANK": "1", "PMI_SIZE": "3"},
        {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "3"},
        tf_config("worker", 0),
    ],
)
def test_in_a_job_the_shard_must_be_said(table, launch, variables):
    launch(variables)
    assert rows_of(table, "auto") == [1, 4, 7]
    assert rows_of(table, (0, 1)) == list(range(9))
    with pytest.raises(bw.OptionError, match=r'rank 1 of a job of 3.*shard="auto"'):
        rows_of(table, None)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"WORLD_SIZE": "1"},
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"},
        tf_config("evaluator", 0),
    ],
)
def test_a_process_on_its_own_gets_every_row(table, launch, variables):
    launch(variables)
    assert rows_of(table, "auto") == rows_of(table, None) == list(range(9))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": "2"}, "RANK is not set"),
        ({"RANK": "2", "WORLD_SIZE": "2"}, "variable RANK"),
        ({"RANK": "0", "WORLD_SIZE": "two"}, "variable WORLD_SIZE"),
        ({"LOCAL_WORLD_SIZE": "0"}, "variable LOCAL_WORLD_SIZE"),
        ({"TF_CONFIG": "{"}, "TF_CONFIG"),
        (tf_config("worker", 2), "TF_CONFIG"),
    ],
)
def test_a_job_that_makes_no_sense_is_named(table, launch, variables, message):
    launch(variables)
    with pytest.raises(bw.OptionError, match=message):
        rows_of(table, "auto")


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), (0.0, 2), 1, "all"])
def test_a_bad_shard_is_named(table, shard):
    with pytest.raises(bw.OptionError, match="shard"):
        rows_of(table, shard)


@pytest.mark.parametrize("shard", [None, "auto"])
def test_a_loader_made_before_its_job_began_is_refused(table, launch, shard):
    loader = bw.Loader(table, 2, shard=shard)
    launch({"RANK": "1", "WORLD_SIZE": "2"})
    with pytest.raises(bw.OptionError, match="shard"):
        next(iter(loader))


def test_a_torchrun_job_killed_on_2_ranks_resumes_on_3(table_path, tmp_path):
    def torchrun(ranks, *arguments):
        job = [
            f"--nproc-per-node={ranks}",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
        ]
        script = [HERE / "torch_job.py", table_path, tmp_path / "checkpoint.pt", *arguments]
        command = [sys.executable, "-m", "torch.distributed.run", *job, *script]
        done = subprocess.run(
            command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, text=True
        )
        return done, torch.load(tmp_path / "checkpoint.pt")["model"]["weight"].ravel().tolist()

    torch = pytest.importorskip("torch")
    killed, visits = torchrun(2, "5")
    assert "SIGKILL" in killed.stderr
    assert sorted(visits) == [0] * 130 + [1] * 70
    resumed, visits = torchrun(3)
    assert resumed.returncode == 0, resumed.stderr
    assert visits == [1] * 200


def test_jax_processes_each_fill_their_part_of_a_global_array(table_path):
    script = [sys.executable, HERE / "jax_job.py", table_path, f"127.0.0.1:{free_port()}"]
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(subprocess.Popen([*script, rank], stdout=subprocess.PIPE))
            for rank in "01"
        ]
        for process in ranks:
            stack.callback(process.kill)
        found = [json.loads(p.communicate(timeout=120)[0].splitlines()[-1]) for p in ranks]
    assert sorted(found[0]["rows"] + found[1]["rows"]) == list(range(200))
    for rank in found:
        assert rank["shapes"] == [[12]] * 17
        assert "from 2 ranks, and the loader shares them among 1" in rank["refused"][0]
        assert "from 1 ranks, and the loader shares them among 2" in rank["refused"][1]
        assert "step of 7 rows" in rank["refused"][2]
        assert rank["normalized"] == [[4, 1, 1, 3], [4.0] * 6]
