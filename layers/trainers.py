"""Keeps a loader exact when Lightning or Accelerate runs the loop. It imports neither."""

import sys
import traceback

from batchwell.layers.loader import Loader
from batchwell.store.errors import OptionError


class EpochStarts:
    """Stands in for a DataLoader's sampler, through which Lightning announces each epoch.

    Lightning counts `len` batches and never runs a pass to its end, so the loader cannot tell
    unaided that an epoch is over.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._is_first = True
        self._resumed_between_epochs = False

    def set_epoch(self, epoch: int) -> None:
        """Moves on to the next epoch, unless a resumed run has rows of this one left."""
        loader, schedule = self._loader, self._loader.setup.schedule
        if schedule.last == "endless":
            raise OptionError(
                'Lightning reads ahead of a loader with last="endless", so resuming would skip '
                'rows. Use last="drop" or "wrap", with max_steps.'
            )
        state = loader.state_dict()
        has_begun, has_rows = state["position"] > 0, schedule.steps_from(state["position"]) > 0
        is_loaded = self._is_first and has_begun
        if not has_begun and not state["epoch"]:
            # Under max_epochs, Lightning loads no state from a checkpoint between epochs. Only
            # then is its number followed: under max_steps, a resume can put it one ahead.
            loader.set_epoch(epoch)
        elif self._resumed_between_epochs and has_rows and state == loader.state_dict(steps=1):
            # Under max_steps, it follows such a checkpoint with an epoch of one batch.
            loader.load_state_dict(state)
        elif has_begun and not (is_loaded and has_rows):
            loader.set_epoch(state["epoch"] + 1)
        self._is_first, self._resumed_between_epochs = False, is_loaded and epoch > state["epoch"]


def refuse_second_sharding(loader: Loader) -> None:
    """Accelerate leaves no mark on a dataset that it wraps, so only the callers can tell."""
    ranks, wrapper = loader.setup.schedule.ranks, "accelerate.data_loader"
    if ranks == 1 or wrapper not in sys.modules:
        return
    if any(frame.f_globals.get("__name__") == wrapper for frame, _ in traceback.walk_stack(None)):
        raise OptionError(
            f"This loader reads one of {ranks} shards, and Accelerate would shard it again, losing "
            "rows. Iterate over batches(loader, device=accelerator.device), with no DataLoader."
        )
