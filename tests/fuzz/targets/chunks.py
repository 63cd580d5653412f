"""Chunks' tables and blocks of values, pages, levels of id maps, and stored types."""

from fuzz.datasets import read_all, sample
from fuzz.forgery import Forgery
from fuzz.mutations import pick


def prepare(folder):
    original, version = sample()

    def case(rng):
        forgery = Forgery(original)
        with forgery.entry(version) as [entry]:
            if rng.random() < 0.3:
                chunks = [chunk for column in entry["root"]["columns"] for chunk in column["tail"]]
                forgery.change_values(rng, pick(rng, chunks))
            else:
                forgery.change_block(rng, entry["root"])
        return read_all(forgery.storage, rng)

    return case
