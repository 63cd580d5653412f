"""The Lightning example, and resuming from each kind of checkpoint that Lightning saves."""

import runpy
import sys

import lightning as L
import numpy as np
import pytest
import torch
from integrations.recipes.jobs import EXAMPLES, photos
from lightning.pytorch.callbacks import ModelCheckpoint

import batchwell as bw
from batchwell.layers.torch import batches

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Crash(Exception):
    pass


class Watcher(L.Callback):
    """Keeps each batch that is trained on, and crashes the run before the step `crash_at`."""

    def __init__(self, crash_at=None):
        self.seen, self.crash_at = [], crash_at

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_step == self.crash_at:
            raise Crash
        self.seen.append(batch)


def test_the_example_crashed_twice_sees_the_same_batches_and_ends_with_the_same_weights(
    tmp_path, monkeypatch
):
    def run(folder, watcher):
        def watched(callbacks, **options):
            return real_trainer(callbacks=[watcher, *callbacks], accelerator="cpu", **options)

        monkeypatch.setattr(L, "Trainer", watched)
        monkeypatch.setattr(sys, "argv", ["", "ds.well", folder, "--epochs=3", "--save-every=2"])
        trainer = runpy.run_path(str(EXAMPLES / "lightning_resume.py"))["trainer"]
        return trainer.model.state_dict()

    real_trainer, whole, pieces = L.Trainer, Watcher(), [Watcher(2), Watcher(6), Watcher()]
    monkeypatch.chdir(tmp_path)
    photos(tmp_path / "ds.well", 100)
    weights = run("whole", whole)
    assert [len(labels) for _, labels in whole.seen] == [32, 32, 32, 4] * 3
    for watcher in pieces[:2]:
        with pytest.raises(Crash):
            run("pieces", watcher)
    torch.testing.assert_close(run("pieces", pieces[2]), weights, rtol=0, atol=0)
    seen = [batch for watcher in pieces for batch in watcher.seen]
    torch.testing.assert_close(seen, whole.seen, rtol=0, atol=0)


class Recorder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight * 1

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.fixture(scope="module")
def ds():
    ds = bw.create("memory://", {"row": bw.Array("int64")})
    with ds.write() as w:
        w.extend({"row": np.arange(10)})
    return ds


def rows(ds, **options):
    """Three batches an epoch."""
    return batches(bw.Loader(ds, 4, shuffle=True, **options), output="row")


def fit(train, val=None, *, saver=None, checkpoint=None, **limits):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    trainer = L.Trainer(
        accelerator="cpu", callbacks=saver, enable_checkpointing=bool(saver), **quiet, **limits
    )
    trainer.fit(model := Recorder(), train, val, ckpt_path=checkpoint)
    return model.seen


@pytest.mark.parametrize("limit", [{"max_epochs": 4}, {"max_steps": 12}], ids=str)
@pytest.mark.parametrize(
    ("when", "validates", "steps"),
    [
        ({"every_n_train_steps": 1}, False, range(1, 7)),
        ({"every_n_train_steps": 1}, True, range(1, 7)),
        ({"save_on_train_epoch_end": True}, False, [3, 6]),
        ({"save_on_train_epoch_end": True}, True, [3, 6]),
        ({"save_on_train_epoch_end": False}, True, [3, 6]),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_with_the_next_batch(ds, tmp_path, limit, when, validates, steps):
    val, plain = rows(ds) if validates else None, rows(ds)
    expected = [batch.tolist() for _ in range(4) for batch in plain]
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    assert fit(used := rows(ds), val, saver=saver, **limit) == expected
    for step in steps:
        assert fit(rows(ds), val, checkpoint=tmp_path / f"{step=}.ckpt", **limit) == expected[step:]
    if 4 in steps:
        assert fit(used, val, checkpoint=tmp_path / "step=4.ckpt", **limit) == expected[4:]


@pytest.mark.parametrize("stop", range(1, 7))
def test_a_run_that_reached_max_steps_goes_on_under_a_higher_one(ds, tmp_path, stop):
    first = fit(rows(ds), saver=ModelCheckpoint(tmp_path, "end"), max_steps=stop)
    rest = fit(rows(ds), checkpoint=tmp_path / "end.ckpt", max_steps=12)
    assert first + rest == fit(rows(ds), max_steps=12)


@pytest.mark.parametrize("limit", [1, 2])
def test_epochs_that_are_cut_short_each_get_a_new_order(ds, limit):
    plain = rows(ds)
    expected = [batch.tolist() for _ in range(3) for batch in list(plain)[:limit]]
    assert fit(rows(ds), max_epochs=3, limit_train_batches=limit) == expected


def test_an_endless_loader_is_refused(ds):
    with pytest.raises(bw.OptionError, match=r'last="endless".*max_steps'):
        fit(rows(ds, last="endless"), max_steps=5)
