"""Streams keys and values into a new LMDB."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from batchwell.store.errors import StorageError

Item: TypeAlias = tuple[bytes, bytes]

MAX_KEY_BYTES = 511
COMMIT_BYTES = 16 << 20


def write_lmdb(folder: Path, items: Iterable[Item]) -> None:
    """Stores `items`, which come in key order, durably."""
    import lmdb

    try:
        with lmdb.open(str(folder), lock=False, sync=False, mode=0o666) as environment:
            for batch in _batches(items):
                while True:
                    try:
                        with environment.begin(write=True) as transaction:
                            transaction.cursor().putmulti(batch, append=True)
                        break
                    except lmdb.MapFullError:
                        environment.set_mapsize(2 * environment.info()["map_size"])
            environment.sync(True)
    except lmdb.Error as error:
        raise StorageError(f"Cannot write an LMDB in {folder.parent}: {error}.") from error


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + len(item[1])) >= COMMIT_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
