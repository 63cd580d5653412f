"""Changes what a store holds, and seals it again, so that no checksum shields the parsers."""

import json
import random
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import zstandard
from fuzz.mutations import changed, mutated, pick, slots

from batchwell.store.format import log
from batchwell.store.format.blocks import checksum, compress, decompress
from batchwell.store.format.chunks import BLOCK
from batchwell.store.format.packs import Span
from batchwell.store.storage import MemoryStorage


@contextmanager
def seeded_names():
    """A store that is made in the block is the same in every run."""
    chance = random.Random(0)
    with patch.multiple(
        "secrets", token_hex=lambda size: chance.randbytes(size).hex(), randbits=chance.getrandbits
    ):
        yield


class Forgery:
    """A copy of a store, to be changed."""

    def __init__(self, original):
        self.storage = MemoryStorage()
        self.storage.objects.update(original.objects)

    @contextmanager
    def entry(self, number):
        """A list of the entry's JSON alone, to change or replace."""
        name = log.entry_name(number)
        yield (fields := [log._unseal(self.storage.objects[name])])
        self.storage.objects[name] = log._seal(fields[0])

    def read(self, span):
        return bytes(Span(*span).read(self.storage))

    def replace(self, span, data, before=None):
        """Moves `span` to a new block of `data`, which follows `before` or what the old one did."""
        before = self.storage.objects[span[0]][: span[1]] if before is None else before
        pack, stored = f"data/{len(self.storage.objects):032x}", compress(data)
        self.storage.objects[pack] = before + stored
        span[:] = pack, len(before), len(stored), len(data), checksum(stored)

    def change_block(self, rng, value):
        """Changes one of the blocks that the JSON `value` leads to."""
        span = pick(rng, spans_in(value))
        data = self.read(span)
        if not data.startswith((b"[[", b'["', b'{"')) or rng.random() < 0.1:
            return self.replace(span, mutated(rng, data))
        lines = [json.loads(line) for line in data.split(b"\n")]
        if spans_in(lines) and rng.random() < 0.5:
            self.change_block(rng, lines)
        else:
            lines[line] = changed(rng, lines[(line := rng.integers(len(lines)))])
        return self.replace(span, "\n".join(map(json.dumps, lines)).encode())

    def change_values(self, rng, chunk):
        """Changes a chunk's last block of values: as it is stored, or inside its frame."""
        span, blocks = chunk[0], chunk[3]
        table = bytearray(self.read(span))
        last = np.frombuffer(table, BLOCK, blocks)[-1]
        pack, start = self.storage.objects[span[0]], span[1] - int(last["stored_bytes"])
        stored = pack[start : span[1]]
        if stored.startswith(zstandard.FRAME_HEADER) and rng.random() < 0.5:
            stored = compress(mutated(rng, decompress(stored)))
        else:
            stored = mutated(rng, stored)
        last["stored_bytes"], last["checksum"] = len(stored), checksum(stored)
        self.replace(span, bytes(table), pack[:start] + stored)


def spans_in(value):
    parts = (holder[key] for holder, key in slots(value))
    return [p for p in parts if isinstance(p, list) and len(p) == 5 and str(p[0])[:5] == "data/"]
