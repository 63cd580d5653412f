"""LMDB and LevelDB, read without changing a byte of them or taking their locks."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakValueDictionary, finalize

from batchwell.store.errors import CorruptDataError, MissingExtraError, NotFoundError, StorageError
from batchwell.store.threads import ProcessLock


class Lmdb:
    """With no lock there is no reader table, so threads and forked children share one map."""

    survives_fork = True

    def __init__(self, file: Path) -> None:
        import lmdb

        self._file, self._error = file, lmdb.Error
        inode = file.stat().st_dev, file.stat().st_ino
        # The last reader of this file may be gone, while its thread has yet to close it.
        _close(inode, _environments.get(inode))
        with _reading(file, self._error):
            self._env = lmdb.open(str(file), subdir=False, readonly=True, lock=False)
            _environments[inode] = self._env
            finalize(self, _close, inode, self._env).atexit = False
            needed = (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]
        if (size := file.stat().st_size) < needed:  # To touch the missing pages is a SIGBUS.
            self._env.close()
            raise CorruptDataError(f"{file} is cut short: it has {size:,} of {needed:,} bytes.")

    def keys(self) -> Iterator[bytes]:
        with _reading(self._file, self._error), self._env.begin() as transaction:
            yield from transaction.cursor().iternext(keys=True, values=False)

    def values(self, keys: Sequence[bytes]) -> Iterator[bytes | None]:
        with _reading(self._file, self._error), self._env.begin() as transaction:
            yield from map(transaction.get, keys)


class LevelDb:
    """Opening a LevelDB rewrites it, so this opens a stand-in that links to its tables."""

    survives_fork = False  # Its mutex and its compaction thread stay with the parent.

    def __init__(self, current: Path) -> None:
        try:
            import plyvel
        except ImportError as error:
            raise MissingExtraError.of("leveldb") from error

        self._folder, self._error = current.parent, plyvel.Error
        with _reading(self._folder, self._error):
            stand_in = Path(tempfile.mkdtemp(prefix="batchwell-leveldb-"))
            # Unlike weakref's, this finaliser also runs as a worker process ends, and never in
            # a forked child of its owner.
            Finalize(self, shutil.rmtree, (stand_in, True), exitpriority=0)
            for file in self._folder.iterdir():
                if file.suffix in (".ldb", ".sst"):
                    # LevelDB reads either suffix and writes .ldb, so never through these links.
                    (stand_in / f"{file.stem}.sst").symlink_to(file)
                elif file.suffix == ".log" or file.name.startswith(("CURRENT", "MANIFEST-")):
                    shutil.copyfile(file, stand_in / file.name)
            # Without the checks, a damaged part of the log would be dropped in silence.
            self._db = plyvel.DB(str(stand_in), paranoid_checks=True)
            Finalize(self, self._db.close, exitpriority=1)

    def keys(self) -> Iterator[bytes]:
        with _reading(self._folder, self._error):
            yield from self._db.iterator(
                include_value=False, verify_checksums=True, fill_cache=False
            )

    def values(self, keys: Sequence[bytes]) -> Iterator[bytes | None]:
        with _reading(self._folder, self._error):
            yield from (self._db.get(key, verify_checksums=True) for key in keys)


KeyValues: TypeAlias = Lmdb | LevelDb

_open: WeakValueDictionary[tuple[Any, ...], KeyValues] = WeakValueDictionary()
_environments: dict[tuple[int, int], Any] = {}
_lock = ProcessLock()
# A child never lets go of what its parent opened: closing a LevelDB waits for the parent's thread.
_inherited: list[KeyValues] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_open.values()))


def find_database(path: Path) -> tuple[type[KeyValues], Path] | None:
    """The reader of the database at `path` and the file that marks it, if there is one."""
    if os.path.isfile(path / "data.mdb"):  # noqa: PTH113 (Path's raises in a closed folder)
        return Lmdb, path / "data.mdb"
    if path.suffix in (".mdb", ".lmdb") and path.is_file():
        return Lmdb, path
    if os.path.isfile(path / "CURRENT") and any(path.glob("MANIFEST-*")):  # noqa: PTH113
        return LevelDb, path / "CURRENT"
    return None


def open_database(path: Path) -> KeyValues:
    """This process's one reader of `path`, since LMDB refuses to open a file twice."""
    if (found := find_database(path)) is None:
        raise NotFoundError(f"There is no LMDB or LevelDB at {path}.")
    reader, file = found
    stat = file.stat()
    # A LevelDB gets a new CURRENT each time that it is written, perhaps with the old inode.
    key = (stat.st_dev, stat.st_ino, reader.survives_fork or (os.getpid(), stat.st_mtime_ns))
    with _lock:
        if (database := _open.get(key)) is None:
            database = _open[key] = reader(file)
        return database


def _close(inode: tuple[int, int], environment: Any) -> None:
    with _lock:
        if environment is not None and _environments.get(inode) is environment:
            _environments.pop(inode).close()


@contextmanager
def _reading(path: Path, library_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except (library_error, OSError) as error:
        cause = error.args[0] if error.args else None
        text = cause.decode(errors="replace") if isinstance(cause, bytes) else str(error)
        raise StorageError(f"Cannot read {path}: {text.rstrip('.')}.") from error
