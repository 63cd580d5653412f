"""The client's link to its helper, from a real Python 2.7 and from Python 3."""

import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import batchwell as bw
from batchwell.layers.caffe.install import install

HOLD = """
import os, sys, time
from batchwell_caffe import Batches
batches = Batches(sys.argv[1], 2)
batches.peek()
if sys.argv[2:] and not os.fork():
    os.read(0, 1)
    os._exit(0)
print("ready")
sys.stdin.readline()
"""


@pytest.fixture(params=["python2", "python3"])
def python(request):
    return request.getfixturevalue(request.param)


def helpers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "batchwell.layers.caffe.helper" in child.cmdline()]


def test_batches_arrive_and_closing_leaves_nothing(python):
    script = """
import os, sys, numpy
from batchwell_caffe import Batches
def held():
    return len(os.listdir("/proc/self/fd")), open("/proc/self/maps").read().count("batchwell-caffe")
before = held()
batches, taken = Batches(sys.argv[1], 2), []
for step in range(15):
    taken.append(batches.peek()[0].copy())
    batches.advance()
numpy.save("taken.npy", taken)
del batches
assert held() == before
try:
    os.wait()
except OSError:
    print("no child")
"""
    options = {"source": "gray_lmdb", "batch_size": 5, "scale": 1 / 256}
    assert python.run(script, options) == "no child\n"
    rows = np.load("data_gray.npz")["data"].reshape(15, 1, 40, 48)[np.arange(75) % 12]
    np.testing.assert_array_equal(np.concatenate(np.load("taken.npy")), rows)


def test_an_error_arrives_at_its_batch_and_then_at_every_call(python):
    script = """
import sys
from batchwell_caffe import Batches, Error
batches = Batches(sys.argv[1], 2)
for step in range(4):
    try:
        print(int(batches.peek()[1][0]))
        batches.advance()
    except Error as error:
        print(error)
"""
    Path("holed.txt").write_text("00.png 7\n01.png 8\ncafé.png 9\n", encoding="utf-8")
    options = {"source": "holed.txt", "root_folder": "images", "batch_size": 1}
    first, second, failure, later = python.run(script, json.dumps(options)).splitlines()
    assert (first, second) == ("7", "8")
    assert "row 2 (café.png)" in failure
    assert "earlier error" in later


def test_a_dead_helper_is_reported(python):
    script = HOLD + "try:\n  while True: batches.advance()\nexcept RuntimeError as e: print(e)"
    with python.start(script, {"source": "raw_lmdb", "batch_size": 2}) as client:
        assert client.stdout.readline() == "ready\n"
        [helper] = helpers_of(client)
        helper.kill()
        assert "helper process was killed by signal 9" in client.communicate("\n", timeout=10)[0]


@pytest.mark.parametrize("forked", [[], ["with a child that lives on"]])
def test_sigkill_leaves_no_process_and_no_file(python2, forked, monkeypatch):
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    with python2.start(HOLD, {"source": "raw_leveldb", "batch_size": 2}, *forked) as client:
        assert client.stdout.readline() == "ready\n"
        [helper] = helpers_of(client)
        shared = {
            m.path for m in helper.memory_maps() if "batchwell-caffe" in m.path or "shm" in m.path
        }
        assert [path.split()[0] for path in shared] == ["/memfd:batchwell-caffe"]
        ended = os.pidfd_open(helper.pid)
        client.kill()
        assert select.select([ended], [], [], 10)[0]
        os.close(ended)
    assert not list(Path("temporary").iterdir())


def test_a_helper_that_is_stuck_reading_still_ends(python3):
    os.mkfifo("stuck.txt")
    options = {"label_file": "stuck.txt", "image_shape": [3, 8, 8], "batch_size": 2}
    with python3.start(HOLD, options) as client, Path("stuck.txt").open("w"):
        ended = os.pidfd_open(helpers_of(client)[0].pid)
        client.send_signal(signal.SIGKILL)
        assert select.select([ended], [], [], 10)[0]
        os.close(ended)


def test_install_goes_among_that_pythons_packages_and_names_a_lost_engine(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    python = str(tmp_path / "other/bin/python")
    with pytest.raises(bw.OptionError, match="not a Python with numpy"):
        install(python)
    with pytest.raises(bw.NotFoundError, match="Cannot run absent"):
        install("absent")
    monkeypatch.setenv("PYTHONPATH", str(Path(np.__file__).parents[1]))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "moved/python"))
    assert install(python).is_relative_to(tmp_path / "other")
    script = "import batchwell_caffe; batchwell_caffe.Batches('', 1)"
    failed = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert f"Cannot start '{tmp_path}/moved/python'" in failed.stderr
