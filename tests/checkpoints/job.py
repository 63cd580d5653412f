"""One of two ranks, which checks its own part. Arguments: framework, folder, address, rank."""

import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import batchwell as bw
from batchwell.layers.checkpoints import job
from batchwell.store.storage import LocalStorage

framework, folder, address, rank = *sys.argv[1:4], int(sys.argv[4])
if framework == "torch":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=2)
    shared, own = torch.arange(6.0), torch.manual_seed(rank).get_state()
else:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    everywhere = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P())
    shared, own = jax.device_put(np.arange(6.0), everywhere), jax.random.PRNGKey(rank)


class Full(LocalStorage):
    def create(self, name, pieces):
        raise bw.StorageError("No space left.")


run = bw.Checkpoints(folder)
state = {"model": shared, "random": bw.PerRank({"own": own, "rank": rank})}

# Rank 1 comes only once rank 0 has said that it is waiting.
job.PATIENCE_S, complaints = 0.01, Path(f"{folder}.log")
if not rank:
    logging.getLogger("batchwell").addHandler(logging.FileHandler(complaints))
while rank and not (complaints.exists() and "distributed=False" in complaints.read_text()):
    time.sleep(0.01)
assert run.save(state) == 1
job.PATIENCE_S = 30

loaded = run.load(into={"model": shared * 0, "random": None})
assert loaded["model"].tolist() == list(range(6))
assert (loaded["random"]["own"].tolist(), loaded["random"]["rank"]) == (own.tolist(), rank)

run.save(state, wait=False)
if rank:
    with pytest.raises(bw.OptionError, match=r"Call wait\(\) on every rank"):
        run.load()
assert run.wait() == run.latest == 2

with pytest.raises(bw.DataError, match=r"state\['bad'\]" if rank else r"Rank 1: state\['bad'\]"):
    run.save(state | {"bad": object() if rank else 0})
with pytest.raises(bw.DataError, match="PerRank on only one of the ranks"):
    run.save(state | {"odd": bw.PerRank(0) if rank else 0})

full = bw.Checkpoints(Full(Path(folder)))
with pytest.raises(bw.StorageError, match="No space left"):
    full.save(state)
full.save(state, wait=False)
with pytest.raises(bw.StorageError, match="background failed: No space left"):
    full.save(state)

if framework == "torch":
    from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

    sharded = distribute_tensor(shared, DeviceMesh("cpu", [0, 1]), [Shard(0)])
    with pytest.raises(bw.DataError, match=r"state\['w'\]: This is a DTensor"):
        run.save({"w": sharded})
    if rank:
        os._exit(0)
    with pytest.raises(bw.StorageError, match="lost the other ranks"):
        run.save(state)
    assert bw.Checkpoints(f"{folder}-alone", distributed=False).save(state) == 1
