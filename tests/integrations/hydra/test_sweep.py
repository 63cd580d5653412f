"""The Hydra example, run from its command line."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from sources.samples import folder

import batchwell as bw
from batchwell import transforms as T

EXAMPLE = Path(__file__).parents[3] / "examples/hydra"


@pytest.fixture
def ds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{kind}/{number}.jpg" for kind in ["cat", "dog"] for number in range(8)]
    return bw.ingest(folder(tmp_path / "pets", *names), "pets.well")


@pytest.fixture
def train(ds, monkeypatch):
    def train(*args):
        monkeypatch.setattr(sys, "argv", ["train.py", *args, "dataset.location=pets.well"])
        runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")

    return train


def test_the_yaml_gives_the_same_batches_as_the_python(ds):
    with initialize_config_dir(str(EXAMPLE / "conf"), version_base="1.3"):
        config = compose("config", ["dataset.location=pets.well", "transforms.flip.p=0.9"])
    transforms = [
        T.RandomResizedCrop(16, scale=(0.5, 1)),
        T.RandomFlip(0.9),
        T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    loader = bw.Loader(ds, 32, shuffle=True, columns=["image", "label"], transforms=transforms)
    built = instantiate(config.loader, instantiate(config.dataset))
    np.testing.assert_equal(list(built), list(loader))


def test_a_sweep_trains_once_for_each_combination(train):
    train("--multirun", "transforms=augment,plain", "loader.batch_size=4,8", "size=12")
    logs = [file.read_text() for file in sorted(Path().glob("multirun/*/*/*/train.log"))]
    for log, rows in zip(logs, [4, 8, 4, 8], strict=True):
        assert f"version 1, in batches of ({rows}, 12, 12, 3)" in log
    assert len({log.split("Epoch 2: loss ")[1] for log in logs}) == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("loader.batch_size=0", "batch_size"),
        ("loader.columns=[image,lable]", "lable"),
        ("transforms.flip.p=1.5", "RandomFlip's p"),
        ("dataset.version=v9", "v9"),
        ("loader.shufle=true", "Could not override 'loader.shufle'"),
        ("+loader.prelaod=true", "unexpected keyword argument 'prelaod'"),
        ("+transforms.crop.ration=[1,2]", "unexpected keyword argument 'ration'"),
    ],
)
def test_a_mistake_fails_by_name_before_training(train, override, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        train(override)
    out, errors = capsys.readouterr()
    # Hydra repeats the overrides first, which would name any mistake.
    assert message in errors.rpartition("dataset.location=pets.well")[2]
    assert "Training" not in out
