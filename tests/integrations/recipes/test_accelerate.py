"""The Accelerate example on real ranks, and the DataLoader that it would shard again."""

import pytest
import torch
from accelerate import Accelerator
from integrations.recipes.jobs import EXAMPLES, photos, torchrun
from torch.utils.data import DataLoader

import batchwell as bw
from batchwell.layers.torch import batches

# Runs the example, and then has each rank leave its last batch and its weights.
REPORT = """
import runpy, sys, torch
example = runpy.run_path(sys.argv.pop(1))
left = example["shard"], example["ids"], example["model"].state_dict()
torch.save(left, f"{sys.argv[1]}.{example['shard'][0]}.pt")
"""


def test_2_ranks_see_every_row_once_an_epoch_and_train_one_model(tmp_path):
    photos(tmp_path / "ds.well", 71)
    (tmp_path / "report.py").write_text(REPORT)
    example = EXAMPLES / "accelerate_ranks.py", tmp_path / "ds.well", "--epochs=2"
    printed = torchrun(2, tmp_path / "report.py", *example)
    epochs = [line for line in printed if line.startswith("epoch")]
    assert epochs == [f"epoch {epoch}: 71 rows seen, 71 of 71" for epoch in range(2)]
    shards, ids, weights = zip(*map(torch.load, sorted(tmp_path.glob("*.pt"))), strict=True)
    assert shards == ((0, 2), (1, 2))
    assert list(map(len, ids)) == [4, 3]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_sharded_loader_refuses_to_be_sharded_again(tmp_path):
    def prepared(shard):
        loader = bw.Loader(ds, 4, columns=["_id"], shard=shard)
        wrapped = DataLoader(batches(loader, output="_id"), batch_size=None)
        return Accelerator(cpu=True).prepare(wrapped)

    ds = photos(tmp_path / "ds.well", 8)
    with pytest.raises(bw.OptionError, match="one of 2 shards, and Accelerate would shard it"):
        list(prepared((1, 2)))
    assert torch.cat(list(prepared((0, 1)))).tolist() == list(range(8))
