"""Log entries, the roots in them, and the hint."""

from fuzz.datasets import read_all, sample
from fuzz.forgery import Forgery
from fuzz.mutations import changed, mutated, pick

from batchwell.store.format import log
from batchwell.store.format.blocks import checksum


def prepare(folder):
    original, version = sample()

    def case(rng):
        forgery, number = Forgery(original), pick(rng, [version, rng.integers(version + 1)])
        if rng.random() < 0.1:
            name = pick(rng, [log.HINT, log.entry_name(number)])
            body = mutated(rng, original.objects[name].partition(b"\n")[2])
            forgery.storage.objects[name] = b"%016x\n%b" % (checksum(body), body)
        else:
            with forgery.entry(number) as fields:
                if root := fields[0]["root"] if rng.random() < 0.7 else None:
                    fields[0]["root"] = changed(rng, root)
                else:  # Among the root's many parts, the others would seldom be picked.
                    root = fields[0].pop("root")
                    fields[0] = changed(rng, fields[0])
                    if isinstance(fields[0], dict):
                        fields[0]["root"] = root
        return read_all(forgery.storage, rng)

    return case
