"""A job whose model has one weight a row, to which each training step on that row adds 1.

Arguments: the dataset, the checkpoint, and optionally the step after which the last rank is killed.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import batchwell as bw
from batchwell.layers.torch import batches

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
ds, checkpoint, fatal_steps = bw.open(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
loader = bw.Loader(ds, 7, shuffle=True, columns=["_id"], shard="auto")
model = torch.nn.Embedding.from_pretrained(torch.zeros(len(ds), 1), freeze=False)
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1)

if rank == 1:
    next(iter(loader))  # A peek by one rank must not put it out of step.
for step, rows in enumerate(batches(loader, output="_id"), 1):
    optimizer.zero_grad()
    (-ranks * parallel(rows).sum()).backward()  # DDP divides by the number of ranks.
    optimizer.step()
    if rank == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
    dist.barrier()
    if rank == ranks - 1 and str(step) in fatal_steps:
        os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
