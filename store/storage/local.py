"""Objects as files in a folder."""

import errno
import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from batchwell.store.cells import Buffer, Bytes
from batchwell.store.errors import StorageError
from batchwell.store.storage.base import Listed, Ranges, Storage

STAGING = ".staging/"
"""Temporary files have a folder of their own, so that `gc` need not list the whole log."""
FEW_RANGES, MANY_RANGES = 4, 20_000
"""More than a few are read in one native call, if numba is loaded or they would pay for that."""
WRITE_BEHIND_BYTES = 2 << 20

_NO_LINKS = errno.EPERM, errno.ENOTSUP, errno.ENOSYS


class LocalStorage(Storage):
    """Holds no file open between calls, so there is nothing to leak or to share with a fork."""

    def __init__(self, root: Path) -> None:
        self.root = full_path(root)
        self.location = str(self.root)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        try:
            # A file object would add 10 us, which is a third of reading a photograph.
            file = os.open(f"{self.location}/{name}", os.O_RDONLY)
            try:
                return _read(file, offset, os.fstat(file).st_size if size is None else size)
            finally:
                os.close(file)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._failure("read", name, error) from error

    def read_ranges(self, ranges: Ranges, out: Bytes) -> None:
        enough = FEW_RANGES if "numba" in sys.modules else MANY_RANGES
        if len(ranges.sizes) > enough and sys.platform == "linux":
            from batchwell.store.native.files import read_ranges

            if read_ranges([f"{self.location}/{name}" for name in ranges.names], *ranges[1:], out):
                return
        super().read_ranges(ranges, out)  # After a failed native read, it names the cause.

    def read_into(self, name: str, offset: int, out: Bytes) -> None:
        try:
            file = os.open(f"{self.location}/{name}", os.O_RDONLY)
            try:
                out[fill_from(file, offset, out) :] = 0
            finally:
                os.close(file)
        except (FileNotFoundError, NotADirectoryError):
            raise self.missing(name) from None
        except OSError as error:
            raise self._failure("read", name, error) from error

    def create(self, name: str, pieces: Sequence[Buffer]) -> bool:
        with self._staged(name, pieces, durable=True) as (staged, path):
            try:
                # Unlike a rename, a link fails if the name is taken.
                os.link(staged, path)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                raise StorageError(
                    f"Cannot write {path}: its file system has no hard links, which commits need. "
                    "Use another disk, or for a mounted bucket, its URL."
                ) from error
            sync_folder(path.parent)
        return True

    def write_hint(self, name: str, data: bytes) -> None:
        # A new file would be a quarter of a small commit's time. A torn hint counts as a lost one.
        with suppress(OSError):
            file = os.open(f"{self.location}/{name}", os.O_WRONLY | os.O_NOFOLLOW)
            try:
                status = os.fstat(file)
                # A second link is a copy of the dataset, whose hint must stay its own.
                if (status.st_nlink, status.st_size) == (1, len(data)):
                    os.write(file, data)
                    return
            finally:
                os.close(file)
        with self._staged(name, [data], durable=False) as (staged, path):
            staged.replace(path)

    def delete(self, name: str) -> None:
        try:
            (self.root / name).unlink(missing_ok=True)
        except OSError as error:
            raise self._failure("delete", name, error) from error

    def listing(self, prefix: str = "") -> Iterator[Listed]:
        def failed(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise self._failure("list", prefix, error) from error

        for folder, _, files in os.walk(self.root / prefix, onerror=failed):
            inside = folder[len(self.location) :].strip("/")
            for file in files:
                try:
                    status = os.lstat(f"{folder}/{file}")
                except OSError as error:  # Such as a temporary file, which is gone by now.
                    failed(error)
                else:
                    yield Listed(f"{inside}/{file}".lstrip("/"), status.st_size, status.st_mtime)

    def parent(self) -> tuple[Storage, str]:
        return LocalStorage(self.root.parent), self.root.name

    @contextmanager
    def _staged(
        self, name: str, pieces: Sequence[Buffer], *, durable: bool
    ) -> Iterator[tuple[Path, Path]]:
        """Gives a complete temporary file, and the path that it is meant for."""
        path = self.root / name
        staged = self.root / STAGING / f".{secrets.token_hex(8)}.tmp"
        try:
            _make_folder(path.parent)
            _make_folder(staged.parent)
            file = staged.open("xb")
            try:
                with file:
                    _write(file, pieces)
                    if durable:
                        os.fsync(file.fileno())
                yield staged, path
            finally:
                staged.unlink(missing_ok=True)
        except StorageError:
            raise
        except OSError as error:
            raise self._failure("write", name, error) from error

    def _failure(self, verb: str, name: str, error: OSError) -> StorageError:
        return StorageError(f"Cannot {verb} {self.root / name}: {error.strerror or error}.")


def full_path(path: str | os.PathLike[str]) -> Path:
    """As a shell has it: a `~` that names no known home, as in a container, stays as it is."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _read(file: int, offset: int, size: int) -> bytes:
    data = os.pread(file, size, offset)
    while len(data) < size and (more := os.pread(file, size - len(data), offset + len(data))):
        data += more
    return data


def fill_from(file: int, offset: int, out: Bytes) -> int:
    """Fills `out`, or as much of it as the file has, and says how much."""
    done = 0
    while done < len(out) and (more := os.preadv(file, [out.data[done:]], offset + done)):
        done += more
    return done


def _write(file: BinaryIO, pieces: Sequence[Buffer]) -> None:
    sent = written = 0
    for piece in pieces:
        written += file.write(piece)  # type: ignore[arg-type]
        if written - sent >= WRITE_BEHIND_BYTES and sys.platform == "linux":
            # Dirty pages start for the disk, and stay cached. The sync then has less to do.
            os.posix_fadvise(file.fileno(), sent, written - sent, os.POSIX_FADV_DONTNEED)
            sent = written
    file.flush()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
