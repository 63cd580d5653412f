"""A search index, whose links hnswlib follows unchecked."""

import numpy as np
from fuzz.forgery import Forgery, seeded_names
from fuzz.mutations import changed

import batchwell as bw
from batchwell.store.storage import MemoryStorage

VECTORS = np.random.default_rng(0).random((3000, 2), np.float32)
"""So many that a search walks the graph, and does not scan."""


@seeded_names()
def sample():
    ds = bw.create(storage := MemoryStorage(), {"vector": bw.Embedding(2)})
    with ds.write() as w:
        w.extend({"vector": VECTORS})
    ds.create_index("vector", metric="l2", progress=False)
    return storage, ds.version


def prepare(folder):
    original, version = sample()

    def case(rng):
        forgery = Forgery(original)
        with forgery.entry(version) as [entry]:
            [column] = entry["root"]["columns"]
            if rng.random() < 0.3:
                column["index"] = changed(rng, column["index"])
            else:
                forgery.change_block(rng, column["index"])
        ds = bw.open(forgery.storage)
        if rng.random() < 0.3:
            with ds.write() as w:
                w.extend({"vector": VECTORS[:50] + 0.001})
            ds.create_index("vector", progress=False)
        for found in ds.search("vector", rng.random((20, 2)), k=3, effort=10):
            assert len(found["vector"][:]) == 3
        return "searched"

    return case
