"""The ResNet example, under a real torchrun."""

import pytest
import torch
import torchvision
from integrations.recipes.jobs import EXAMPLES, photos, torchrun

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

OPTIONS = ["--model=resnet18", "--lr=0.001", "--batch-size=4", "--train-crop=32", "--val-crop=32"]


@torch.no_grad()
def metrics_in_one_process(weights, val):
    model = torchvision.models.resnet18(num_classes=3).eval()
    model.load_state_dict(weights)
    normalize = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    loader = bw.Loader(val, len(val), transforms=[T.Resize(40), T.CenterCrop(32), normalize])
    [(images, labels)] = batches(loader, output=("image", "label"))
    scores = model(images)
    losses = torch.nn.functional.cross_entropy(scores, labels, reduction="none").double()
    # So one row counted in place of another would move the mean by more than the tolerance.
    assert losses.sort().values.diff().min() / len(val) > 1e-5 * losses.mean()
    right = int((scores.argmax(1) == labels).sum())
    return {"rows": len(val), "accuracy": right / len(val), "loss": float(losses.mean())}


def test_2_ranks_score_each_row_once_as_one_process_does_and_1_rank_resumes(tmp_path):
    paths = [tmp_path / f"{name}.well" for name in ("train", "val", "run")]
    photos(paths[0], 18)
    val = photos(paths[1], 9)  # One row more than a step, which a DistributedSampler would pad.
    for epoch, ranks in enumerate([2, 1]):
        epochs = f"--epochs={epoch + 1}"
        printed = torchrun(ranks, EXAMPLES / "resnet_torchrun.py", *paths, *OPTIONS, epochs)
        assert [line[:8] for line in printed if line.startswith("epoch")] == [f"epoch {epoch}:"]
        run = bw.Checkpoints(paths[2])
        expected = metrics_in_one_process(run.load(key="model"), val)
        assert run.log()[0].metrics == pytest.approx(expected, rel=2e-6)
    before, after = (run.load(saved.version, key="model")["fc.weight"] for saved in run.log())
    assert not torch.equal(before, after)
