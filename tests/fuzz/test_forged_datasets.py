"""One case for each kind of fault that a checksum cannot find."""

import math

import numpy as np
import pytest
import zstandard
from fuzz.datasets import sample
from fuzz.forgery import Forgery

import batchwell as bw
from batchwell.store.format import log
from batchwell.store.format.blocks import checksum, decompress
from batchwell.store.format.chunks import BLOCK


@pytest.fixture(scope="module")
def original():
    return sample()


@pytest.fixture
def forged(original):
    """Opens the sample after `change(forgery, entry, its columns by name)`."""

    def forge(change):
        forgery = Forgery(original[0])
        with forgery.entry(original[1]) as [entry]:
            change(forgery, entry, {column["name"]: column for column in entry["root"]["columns"]})
        return bw.open(forgery.storage)

    return forge


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("parents", [5]),  # Itself, so `log` would never end.
        ("time", "2024-01-01T00:00:00"),
        ("message", None),
        ("state branches", {}),
        ("state dropped", [[3, 1]]),
        ("state views few span", []),
        ("root rows", 2**40),
        ("root rows", 299),
        ("root ids top", [[9, 3, 1]]),
        ("root columns 1", {}),
        ("root columns 1 name", "small"),
        ("root columns 1 type shape", "x"),
        ("root columns 1 places top 0 2", 1),  # Past the last cell.
        ("root columns 1 places top 0 2", -1),
        ("root columns 1 tail 0 1", 2**40),  # Cells.
        ("root columns 1 tail 0 3", 2**40),  # Blocks.
        ("root columns 1 tail 0 6", [0, 2**64]),
        ("root columns 1 tail 0 6", [math.nan, 1]),
        ("root columns 0 pages 0 2", 2**40),  # Chunks.
    ],
)
def test_a_false_field_is_damage(forged, path, value):
    def change(_, holder, __):
        *steps, last = (int(step) if step.isdigit() else step for step in path.split())
        for step in steps:
            holder = holder[step]
        holder[last] = value

    with pytest.raises(bw.CorruptDataError, match="is malformed"):
        forged(change).filter("wide > 0 and small < 9")


def test_a_false_size_is_not_allocated(original, tmp_path):
    forgery = Forgery(original[0])
    with forgery.entry(original[1]) as [entry]:
        entry["root"]["columns"][1]["tail"][0][0][2] = 2**50
    for name, data in forgery.storage.objects.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    with pytest.raises(bw.CorruptDataError, match="is damaged"):
        bw.open(tmp_path)["wide"][0]


def test_a_frame_may_state_any_size_that_it_could_hold_and_no_more():
    assert decompress(zstandard.compress(bytes(1 << 26), 1)) == bytes(1 << 26)
    assert decompress(zstandard.FRAME_HEADER + b"\xe0" + (2**50).to_bytes(8, "little")) is None


def test_a_table_cannot_claim_more_than_its_blocks_hold(forged):
    def change(forgery, _, columns):
        chunk = columns["file"]["tail"][0]
        table = bytearray(forgery.read(chunk[0]))
        np.frombuffer(table, "<u4", offset=BLOCK.itemsize)[:] += 1 << 31
        chunk[4] += chunk[1] << 31
        forgery.replace(chunk[0], bytes(table))

    with pytest.raises(bw.CorruptDataError, match="blocks that can hold their cells"):
        forged(change)["file"][:]


def test_false_bounds_do_not_wrap_a_scan(forged):
    def change(_, __, columns):
        columns["label"]["tail"][0][6] = [254, 255]

    ds = forged(change)
    first = ds["label"][:].tolist()
    assert max(first) == 256
    assert [ds["label"][:].tolist() for _ in range(3)] == [first] * 3


@pytest.mark.parametrize("body", [b'"x"', b"[" * 100_000, b"-1"], ids=len)
def test_a_false_hint_is_a_lost_one(original, body):
    storage = Forgery(original[0]).storage
    storage.objects[log.HINT] = b"%016x\n%b" % (checksum(body), body)
    assert bw.open(storage).version == original[1]
