"""The ranks that save together. Rank 0 writes, and every rank learns of any rank's failure."""

import json
import logging
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import numpy as np

from batchwell.layers import ranks
from batchwell.layers.checkpoints import frameworks
from batchwell.store import errors
from batchwell.store.cells import Bytes
from batchwell.store.checkpoints import tree
from batchwell.store.checkpoints.tensors import Live
from batchwell.store.errors import DataError, OptionError, StorageError

PATIENCE_S = 30.0
_ALONE = "To save from one rank alone, give Checkpoints distributed=False."

_log = logging.getLogger("batchwell")


class Job:
    """It talks only on the caller's thread, so its exchanges never race with the training's."""

    def __init__(self, distributed: bool) -> None:
        self.rank, self.count = ranks.resolve_shard("auto") if distributed else (0, 1)

    def agree(self, task: Callable[[], str], *, on_time: bool = False) -> list[str]:
        """Each rank's result of `task`. If it fails on any rank, it raises on all.

        With `on_time`, a long wait for the others is logged: they may never call.
        """
        if self.count == 1:
            return [task()]
        all_gather, failure = self._transport(), None
        try:
            report = ["", task()]
        except Exception as error:
            failure, report = error, [type(error).__name__, str(error)]
        reports = self._exchange(all_gather, json.dumps(report).encode(), on_time)
        if failure:
            raise failure
        for rank, (kind, text) in enumerate(reports):
            if kind:
                ours = getattr(errors, kind, None)
                raise (ours or StorageError)(f"Rank {rank}: {text if ours else f'{kind}: {text}'}")
        return [text for _, text in reports]

    def _transport(self) -> Callable[[Bytes], Bytes]:
        if (job := ranks.running_job()) is None:
            raise OptionError(
                f"This is rank {self.rank} of a job of {self.count}, whose ranks cannot reach each "
                f"other: neither torch.distributed nor jax.distributed is initialised. {_ALONE}"
            )
        return frameworks.named(job[0]).all_gather

    def _exchange(self, all_gather: Callable[[Bytes], Bytes], ours: bytes, on_time: bool) -> Any:
        complaint = f"Rank {self.rank} is waiting for every other rank to call save. {_ALONE}"
        timer = threading.Timer(PATIENCE_S, _log.warning, [complaint])
        if on_time:
            timer.start()
        try:
            sizes = all_gather(np.array([len(ours)], np.int64).view(np.uint8))
            # A power of two, since JAX compiles for each length.
            width = 1 << int(sizes.view(np.int64).max()).bit_length()
            rows = all_gather(np.frombuffer(ours.ljust(width), np.uint8).copy())
        except RuntimeError as error:
            raise StorageError(
                f"Rank {self.rank} lost the other ranks during a save, which may not have landed. "
                f"{error}"
            ) from error
        finally:
            timer.cancel()
        return [json.loads(row.tobytes()) for row in rows]


def pack_own(per_rank: dict[str, list[tree.Node]]) -> str:
    """A rank's `PerRank` values, as text for rank 0."""

    def inline(tensor: Live) -> list[Any]:
        data = b64encode(tensor.read().data).decode()
        return [tensor.dtype, tensor.shape, tensor.framework, tensor.traits, data, id(tensor)]

    return tree.dumps(list(per_rank.items()), inline)


def add_others(per_rank: dict[str, list[tree.Node]], packed: list[str]) -> None:
    """Extends rank 0's `PerRank` nodes with what each later rank packed."""
    for text in packed[1:]:
        for path, values in _unpack(text):
            per_rank[path] += values


def _unpack(text: str) -> Any:
    tied: dict[int, Live] = {}

    def tensor(fields: list[Any]) -> Live:
        dtype, shape, framework, traits, data, key = fields
        read = np.frombuffer(b64decode(data), np.uint8).view
        made = Live(dtype, tuple(shape), framework, read, False, key, traits=traits)
        return tied.setdefault(key, made)

    return tree.loads(text.encode(), tensor)


def check_alike(packed: list[str]) -> None:
    """Refuses ranks that do not mark the same parts as `PerRank`."""
    paths = [{path for path, _ in json.loads(text)} for text in packed]
    for rank, own in enumerate(paths):
        for path in sorted(own ^ paths[0]):
            raise DataError(f"{path} is a PerRank on only one of the ranks 0 and {rank}.")
