"""Caffe's Datums and mean files, and so the protobuf parser."""

import struct

import numpy as np
from fuzz.mutations import mutated, pick

from batchwell.store.sources.datum import Datum, read_mean_file, write_mean_file

UNPACKED = b"\x08\x02\x10\x01\x18\x02" + b"".join(b"\x35" + struct.pack("<f", n) for n in range(4))
SHAPE_AND_DOUBLES = b"\x3a\x05\x0a\x03\x01\x01\x02\x42\x10" + struct.pack("<2d", 0.5, 7)


def prepare(folder):
    values = [b"a file", np.ones((3, 2, 1), np.uint8), np.ones((1, 2, 2), np.float32)]
    datums, path = [UNPACKED, *(Datum(value, -3).serialize() for value in values)], folder / "mean"
    write_mean_file(path, np.ones((3, 1, 2)))
    means = [path.read_bytes(), SHAPE_AND_DOUBLES]

    def case(rng):
        if rng.random() < 0.2:
            path.write_bytes(message := mutated(rng, pick(rng, means)))
            mean = read_mean_file(path)
            assert mean.ndim == 3
            assert mean.nbytes < len(message)
            return "a mean"
        datum = Datum.parse(message := mutated(rng, pick(rng, datums)))
        assert memoryview(datum.value).nbytes < len(message)
        assert Datum.parse(again := datum.serialize()).serialize() == again
        return "a Datum"

    return case
