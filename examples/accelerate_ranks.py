"""Trains with Accelerate on any number of ranks, and counts the rows that they saw.

accelerate launch accelerate_ranks.py pets.well
"""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import nn

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a dataset with the columns image and label")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

# Accelerate joins ranks on the CPU only when it is told to use it.
accelerator = Accelerator(cpu=not torch.cuda.is_available())
ds, columns = bw.open(args.dataset), ("image", "label", "_id")
augment = [T.RandomResizedCrop(64, scale=(0.5, 1)), T.RandomFlip(), T.Normalize(0.5, 0.25)]
shard = accelerator.process_index, accelerator.num_processes
loader = bw.Loader(ds, 32, shuffle=True, columns=columns, transforms=augment, shard=shard)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 5, stride=2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(32, int(ds["label"][:].max()) + 1),
)
# The loader shards its rows and moves its batches, so there is nothing to prepare for it.
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters(), lr=0.01))

for epoch in range(args.epochs):
    seen = []
    for images, labels, ids in batches(loader, device=accelerator.device, output=columns):
        optimizer.zero_grad()
        accelerator.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
        seen += ids.tolist()
    seen = gather_object(seen)  # `gather` needs one size, and the ranks' shares may differ by one.
    accelerator.print(f"epoch {epoch}: {len(seen)} rows seen, {len(set(seen))} of {len(ds)}")
accelerator.end_training()
