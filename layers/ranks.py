"""What this process can tell of the job around it, without importing any framework."""

import json
import os
import sys

from batchwell.store.errors import OptionError, whole

_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]
_TRAINERS = ("chief", "worker")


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


def refuse_other_job(shard: object, resolved: tuple[int, int]) -> None:
    """Refuses a loader that was made before its job began, or by another rank."""
    if (now := resolve_shard(shard)) != resolved and now[1] > 1:
        raise OptionError(
            f'shard="auto" stood for {resolved} when this loader was made, and here it is {now}. '
            "Make the loader on each rank, after the job has begun."
        )


def running_job() -> tuple[str, int, int] | None:
    """The framework that has joined this process to others, with its rank and their count."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return "torch", torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return "jax", jax.process_index(), jax.process_count()
    return None


def _detected_rank() -> tuple[int, int]:
    if job := running_job():
        return job[1:]
    if found := _tensorflow_rank():
        return found
    for rank, count in _LAUNCHERS:
        if count in os.environ:
            ranks = _number(count)
            if ranks > 1 and rank not in os.environ:  # As under Lightning, until its group is up.
                raise OptionError(
                    f"{count} is {ranks} and {rank} is not set, so this rank is unknown. Make the "
                    "loader after the job has begun, or give shard=(rank, count)."
                )
            return _number(rank, 0, ranks - 1) if ranks > 1 else 0, ranks
    return 0, 1


def _tensorflow_rank() -> tuple[int, int] | None:
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        task = config.get("task", {})
        if task.get("type") not in _TRAINERS:
            return None
        trainers = [(r, i) for r in _TRAINERS for i in range(len(config["cluster"].get(r, [])))]
        return trainers.index((task["type"], int(task["index"]))), len(trainers)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise OptionError(
            "TF_CONFIG names no task of its cluster. Correct it, or give shard=(rank, count)."
        ) from error


def local_ranks() -> int:
    """How many ranks share this machine's cores and memory."""
    names = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
    return next((_number(name) for name in names if name in os.environ), 1)


def _number(variable: str, low: int = 1, high: int = 2**63 - 1) -> int:
    text = os.environ[variable].strip()
    return whole(f"The variable {variable}", int(text) if text.isdecimal() else text, low, high)


def refuse_dataloader_worker() -> None:
    data = sys.modules.get("torch.utils.data")
    if data and data.get_worker_info():
        raise OptionError(
            "A loader cannot run in a DataLoader worker: every worker would repeat the same rows, "
            "every epoch. It has threads of its own, so use num_workers=0. For a DataLoader with "
            "workers, use batchwell.layers.torch.Samples."
        )
