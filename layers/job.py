"""What this process can tell of the job around it, without importing any framework."""

import json
import os
import sys

from batchwell.store.errors import OptionError, whole

_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


def resolve_shard(shard: object) -> tuple[int, int]:
    """The (rank, count) that the `shard` option stands for."""
    if isinstance(shard, tuple | list) and len(shard) == 2:
        count = whole("The count in shard", shard[1])
        return whole("The rank in shard", shard[0], 0, count - 1), count
    if shard not in (None, "auto"):
        raise OptionError(f'shard is (rank, count) or "auto", not {shard!r}.')
    rank, count = _detected_rank()
    if shard is None and count > 1:
        raise OptionError(
            f"This is rank {rank} of a job of {count}, so say how to share the rows: "
            'shard="auto" splits them among the ranks, shard=(rank, count) does so by hand, '
            "and shard=(0, 1) gives this rank all of them."
        )
    return rank, count


def _detected_rank() -> tuple[int, int]:
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if config.get("task", {}).get("type") in ("chief", "worker"):
        chiefs, workers = (len(config["cluster"].get(role, [])) for role in ("chief", "worker"))
        return config["task"]["index"] + chiefs * (
            config["task"]["type"] == "worker"
        ), chiefs + workers
    for rank, count in _LAUNCHERS:
        if count in os.environ and rank in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return 0, 1


def local_ranks() -> int:
    """How many ranks share this machine's cores and memory."""
    names = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
    return next((int(os.environ[name]) for name in names if name in os.environ), 1)


def refuse_dataloader_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info():
        raise OptionError(
            "A loader cannot run in a DataLoader worker: every worker would repeat the same rows, "
            "every epoch. It has threads of its own, so use num_workers=0. For a DataLoader with "
            "workers, use batchwell.layers.torch.Samples."
        )
