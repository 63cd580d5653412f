"""Worker processes: what they are sent, how they are seeded, and how they fail and end."""

import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.transforms.wrapper import Wrapper


def plain(function):
    """A wrapper of a function of one array, whose workers need not import PyTorch."""

    @dataclass(frozen=True, repr=False)
    class Plain(Wrapper):
        def start(self, targets):
            def apply(sample, reseed):
                reseed()
                return {name: self.pipeline(image) for name, image in sample.items()}

            return apply

    return Plain(function)


@pytest.fixture
def levels(stored):
    """12 images, each filled with its row's number, and too large to go inside a pickle."""
    images = [np.full((160, 160, 3), row, np.uint8) for row in range(12)]
    return stored(image=(bw.Image(), images), row=(bw.Array("int64"), np.arange(12)))


def load(data, function, **options):
    return bw.Loader(data, 4, transforms=[plain(function)], **{"threads": 1} | options)


def pixels(batches):
    return np.concatenate([batch["image"] for batch in batches])


def own_pid():
    return lambda image: np.full((1, 1, 1), os.getpid())


def wait_until_ended(pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


def test_draws_depend_only_on_seed_epoch_and_position(levels):
    def draws(image):
        return np.array([[[random.random(), np.random.rand()]]])

    one = load(levels, draws, shuffle=True)
    first, second = pixels(one), pixels(one)
    assert len(np.unique([first, second])) == 48
    three = load(levels, draws, shuffle=True, threads=3, queue_size=1, preload=True)
    assert np.array_equal(pixels(three), first)
    resumed = pickle.loads(pickle.dumps(load(levels, draws, shuffle=True)))
    resumed.load_state_dict(three.state_dict(steps=4))
    assert np.array_equal(pixels(resumed), second[4:])
    assert not np.isin(pixels(load(levels, draws, shuffle=True, seed=1)), first).any()


def test_batches_are_the_callers_own_and_other_transforms_stand_on_both_sides(levels):
    steps = [T.CenterCrop(150), plain(lambda x: x + 1), plain(lambda x: x * 2), T.Normalize(0, 1)]
    kept = list(bw.Loader(levels, 2, transforms=steps, threads=1))
    assert pixels(kept).shape == (12, 150, 150, 3)
    assert np.allclose(pixels(kept).T * 255, 2 * np.arange(1, 13))
    assert np.concatenate([batch["row"] for batch in kept]).tolist() == list(range(12))


def test_a_null_image_is_passed_over(stored):
    ds = stored(image=(bw.Image(), [None, np.zeros((2, 2, 3), np.uint8)]))
    (batch,) = load(ds, lambda image: image + 1, ragged=["image"])
    assert batch["image"][0] is None
    assert (batch["image"][1] == 1).all()


def test_an_exception_names_its_row_or_is_skipped(levels):
    class Local(Exception):
        pass

    def picky(image):
        if image[0, 0, 0] == 5:
            raise KeyError("five")
        if image[0, 0, 0] == 9:
            raise Local("nine")
        return image

    passing = iter(load(levels, picky))
    next(passing)
    with pytest.raises(bw.TransformError, match=r"row 5.*Plain\(picky\) raised KeyError") as raised:
        next(passing)
    assert isinstance(raised.value.__cause__, KeyError)
    assert "in picky" in raised.value.__cause__.__notes__[0]

    loader = load(levels, picky, on_error="skip")
    valid = np.concatenate([batch["_valid"] for batch in loader])
    assert np.flatnonzero(~valid).tolist() == [5, 9]
    assert "Local: nine" in loader.stats().skipped[1].message


@pytest.mark.parametrize(
    ("die", "how"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9"),
        (lambda: sys.exit(3), "exited with status 3"),
        # The fork keeps the socket open until the loader shuts it.
        (lambda: os._exit(4 if os.fork() else len(os.read(int(sys.argv[1]), 1))), "status 4"),
    ],
)
def test_a_dead_worker_is_an_error_even_when_skipping(levels, die, how):
    passing = iter(load(levels, lambda x: die() if x[0, 0, 0] == 6 else x, on_error="skip"))
    next(passing)
    with pytest.raises(bw.TransformError, match=rf"worker process.*{how}.*\[4, 5, 6, 7\]"):
        next(passing)


def test_the_pass_after_a_killed_worker_has_a_new_one(levels):
    loader = load(levels, own_pid(), queue_size=1)
    pid = int(loader.peek()["image"].max())
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(bw.TransformError, match="signal 9"):
        list(loader)
    assert len(pids := pixels(loader)) == 12
    assert pid not in pids


def test_a_pipeline_that_cannot_reach_a_worker_is_refused(levels):
    lock = threading.Lock()
    with pytest.raises(bw.OptionError, match="cannot be sent to a worker"):
        load(levels, lambda image: lock and image)

    class Unloadable:
        def __reduce__(self):
            return __import__, ("no_such_module",)

    with pytest.raises(bw.TransformError, match=r"cannot load.*no_such_module"):
        list(load(levels, Unloadable(), on_error="skip"))


def test_workers_end_with_their_loader_but_not_with_a_fork_of_it(levels):
    loader = load(levels, own_pid(), threads=2)
    pids = set(pixels(loader).ravel().tolist())
    assert os.getpid() not in pids
    if not (child := os.fork()):
        try:
            loader._producers.stop()  # As the fork's own exit would.
            os._exit(bool(pids & set(pixels(loader).ravel().tolist())))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    pids |= set(pixels(loader).ravel().tolist())
    del loader
    gc.collect()
    wait_until_ended(pids)


SCRIPT = """
import os, sys, threading, time
import batchwell as bw
from batchwell.layers.transforms.wrapper import Wrapper

class Stuck(Wrapper):
    def start(self, targets):
        print(os.getpid())
        time.sleep(1000)

print("top", flush=True)
loader = bw.Loader(bw.open(sys.argv[1]), 4, transforms=[Stuck(None)], threads=1)
if sys.argv[2] == "exit":
    threading.Thread(target=list, args=[loader], daemon=True).start()
    sys.stdin.readline()
else:
    list(loader)
"""


@pytest.mark.parametrize("ending", ["exit", "SIGINT", "SIGKILL"])
def test_a_stuck_worker_ends_with_a_script_that_has_no_main_guard(dataset, tmp_path, ending):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, script, dataset.location, ending]
    with subprocess.Popen(command, text=True, process_group=0, **pipes) as parent:
        try:
            assert parent.stdout.readline() == "top\n"
            worker = int(parent.stdout.readline())
            if ending != "exit":  # To the whole group, as a terminal sends it.
                os.killpg(parent.pid, getattr(signal, ending))
            out, errors = parent.communicate("\n")
        finally:
            parent.kill()
    wait_until_ended([worker])
    assert "top" not in out
    assert "serving.py" not in errors
    assert parent.returncode == (0 if ending == "exit" else -getattr(signal, ending))


def test_wrappers_refuse_what_they_cannot_take(levels):
    with pytest.raises(bw.OptionError, match="Torchvision takes one transform"):
        T.Torchvision([abs])
    with pytest.raises(bw.OptionError, match="Albumentations takes one"):
        T.Albumentations(abs)
    with pytest.raises(bw.OptionError, match=r"Torchvision\(abs\) is on 'row'"):
        bw.Loader(levels, 4, transforms=[T.Torchvision(abs, on="row")])
    with pytest.raises(bw.OptionError, match=r"goes in T\.Torchvision"):
        bw.Loader(levels, 4, transforms=[lambda image: image])
