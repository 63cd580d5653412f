import os

import pytest

import batchwell as bw

# JAX and Keras read these when they are imported.
os.environ |= {"JAX_NUM_CPU_DEVICES": "4", "KERAS_BACKEND": "tensorflow"}


@pytest.fixture
def run(tmp_path):
    return bw.Checkpoints(tmp_path / "run.well")


@pytest.fixture
def memory():
    return bw.Checkpoints("memory://")
