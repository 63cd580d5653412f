"""The files that Caffe's tools wrote, and databases made on the spot."""

from pathlib import Path

import lmdb
import numpy as np

from batchwell.store.sources.datum import Datum

FIXTURES = Path(__file__).parents[1] / "caffe" / "fixtures"


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def keyed(records):
    """Keys and messages, from Datums or from bytes that stand as they are."""
    return [
        (b"%08d_x" % row, record.serialize() if isinstance(record, Datum) else record)
        for row, record in enumerate(records)
    ]


def lmdb_of(path, records):
    with lmdb.open(str(path), map_size=1 << 28) as env, env.begin(write=True) as transaction:
        transaction.cursor().putmulti(keyed(records))
    return path


def stored(path):
    """Each key and message of an LMDB, as the lmdb library reads them."""
    with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as transaction:
        return list(transaction.cursor())


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}
