"""Saves in the background, and saves that are cut short."""

import itertools
import runpy
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from checkpoints.states import assert_same, packs, weights

import batchwell as bw
from batchwell.store.storage import MemoryStorage

HERE = Path(__file__).parent
SpyStorage = runpy.run_path(HERE.parent / "store/conftest.py")["SpyStorage"]


class Gated(MemoryStorage):
    """Holds up every write until its gate is open."""

    def __init__(self):
        super().__init__("gated")
        self.gate, self.full = threading.Event(), False

    def create(self, name, pieces):
        assert self.gate.wait(30)
        if self.full:
            raise bw.StorageError("No space left.")
        return super().create(name, pieces)


def test_a_background_save_holds_the_state_as_it_was():
    run = bw.Checkpoints(storage := Gated())
    state = {"w": weights(0, 3_000_000), "strided": weights(1)[::2], "losses": [1.0]}
    assert run.save(state, wait=False) is None
    state["w"][:], state["strided"][:], state["losses"][0] = 0, 0, 0
    second = threading.Thread(target=run.save, args=["second"], kwargs={"wait": False})
    second.start()
    second.join(0.05)
    assert second.is_alive()  # One save is in flight at a time.
    storage.gate.set()
    second.join()
    assert (run.wait(), run.wait()) == (2, None)
    expected = {"w": weights(0, 3_000_000), "strided": weights(1)[::2], "losses": [1.0]}
    assert_same(run.load(1), expected)


@pytest.mark.parametrize("call", ["wait", "log", "load", "save"])
def test_a_background_failure_surfaces_once_at_the_next_call(call):
    run = bw.Checkpoints(storage := Gated())
    storage.full = True
    run.save(weights(0), wait=False)
    storage.gate.set()
    with pytest.raises(bw.StorageError, match="in the background failed: No space left"):
        run.save(2) if call == "save" else getattr(run, call)()
    storage.full = False
    assert run.save(3) == 1


@pytest.mark.parametrize("disk_is_full", [False, True])
def test_exit_waits_for_a_save_and_reports_a_full_disk(run, tmp_path, disk_is_full):
    run.save("old")
    before = packs(run)
    code = f"""
import atexit, resource, numpy as np, batchwell as bw
atexit.register(print, "cleaned up")
unclosed = open({str(tmp_path / "notes")!r}, "w")
unclosed.write("kept")
if {disk_is_full}:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
bw.Checkpoints({run.location!r}).save(np.arange(5_000_000), wait=False)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, (tmp_path / "notes").read_text()) == ("cleaned up\n", "kept")
    if disk_is_full:
        assert (done.returncode, run.load(), packs(run)) == (120, "old", before)
        assert "A save in the background failed: Cannot write" in done.stderr
    else:
        assert (done.returncode, done.stderr, run.load()[-1]) == (0, "", 4_999_999)


@pytest.mark.parametrize("saves_before", [0, 2])
@pytest.mark.parametrize("how", [{}, {"late": True}, {"stay_down": True}])
def test_a_failure_at_any_storage_call_leaves_the_old_version_or_the_new(saves_before, how):
    def state(step):
        return {"shared": weights(0), "own": weights(step + 1), "step": step}

    for fail_at in itertools.count():
        run = bw.Checkpoints(spy := SpyStorage(), keep_last=1)
        for step in range(saves_before):
            run.save(state(step), tag="last")
        spy.watch(fail_at, **how)
        version = None
        with suppress(bw.StorageError):
            version = run.save(state(7), tag="last")
        failed = spy.failed
        spy.watch()
        if run.latest:
            step = run.load(key="step")
            assert step == 7 or (step, version) == (saves_before - 1, None)
            assert_same(run.load("last"), state(step))
        else:
            assert (saves_before, version) == (0, None)
        run.save(state(8), tag="last")
        run.gc(keep_last=1, grace=timedelta(0))
        assert_same(run.load(), state(8))
        if not failed:
            break
    assert fail_at > 5


def test_training_that_is_killed_at_random_ends_with_the_same_bits(tmp_path):
    pytest.importorskip("torch")
    ds = bw.create(tmp_path / "data.well", {"x": bw.Array("float32", (8,))})
    with ds.write() as w:
        w.extend({"x": weights(0, 800).reshape(100, 8)})
    command = [sys.executable, HERE / "killed_training.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    steady, killed = (bw.Checkpoints(tmp_path / name) for name in ("steady", "killed"))
    assert done.stdout.split().count("killed") >= 5
    assert_same(killed.load(), steady.load())
    assert (killed.load(key="step"), killed.verify()) == (30, [])
