"""A checkpoint's root and manifest."""

from collections import Counter, OrderedDict, namedtuple
from contextlib import suppress

import numpy as np
from fuzz.forgery import Forgery, seeded_names
from fuzz.mutations import changed, pick

import batchwell as bw
from batchwell.store.storage import MemoryStorage

Moments = namedtuple("Moments", "mean count")


def state():
    weight = np.arange(12, dtype=np.float32).reshape(3, 4)
    model = OrderedDict({"fc.weight": weight, "fc.bias": np.ones(3, np.int8), "tied": weight})
    model._metadata = {"fc": {"version": 1}}
    return {
        "model": model,
        "moments": Moments(np.zeros((0, 2)), np.int16(3)),
        "plain": [None, 2**70, -np.inf, 1j, b"x", {1, frozenset([2])}, Counter({(1, "a"): 2})],
        "own": bw.PerRank((7,)),
    }


@seeded_names()
def sample():
    """A store of one version."""
    storage = MemoryStorage()
    bw.Checkpoints(storage).save(state(), metrics={"loss": np.nan, "step": 1})
    return storage


def prepare(folder):
    original = sample()
    saved = {tensor.tobytes() for tensor in state()["model"].values()} | {b""}

    def case(rng):
        forgery = Forgery(original)
        with forgery.entry(1) as [entry]:
            if rng.random() < 0.15:
                entry["root"] = changed(rng, entry["root"])
            else:
                forgery.change_block(rng, entry["root"])
        run = bw.Checkpoints(forgery.storage)
        uses = [
            run.log,
            run.verify,
            run.gc,
            lambda: run.load(key="model.fc"),
            lambda: run.load(into=state()),
            lambda: bw.Checkpoints(Forgery(forgery.storage).storage).save(state()),
        ]
        with suppress(bw.Error):
            pick(rng, uses)()
        assert set(tensor_bytes(run.load())) <= saved
        return "loaded"

    return case


def tensor_bytes(value):
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensor_bytes(part)
