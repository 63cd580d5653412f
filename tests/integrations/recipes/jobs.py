"""Small data for the recipes, and their jobs on the CPU and the loopback interface."""

import os
import subprocess
import sys
from pathlib import Path

from distributed.test_job import free_port
from sources.samples import folder

import batchwell as bw

EXAMPLES = Path(__file__).parents[3] / "examples"


def photos(path, rows):
    """Ingests that many different pictures, of three classes."""
    names = [f"class{row % 3}/{path.stem}{row}.jpg" for row in range(rows)]
    return bw.ingest(folder(path.with_suffix(".photos"), *names), path)


def torchrun(ranks, script, *arguments):
    """The lines that the job printed."""
    job = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *job, script, *arguments]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as launcher:
        try:
            printed = launcher.communicate()[0]
        finally:
            launcher.terminate()  # Killed, it would leave its ranks running.
    assert launcher.returncode == 0
    return printed.splitlines()
