"""Makes a file or a folder appear whole and durable, or not at all."""

import os
import secrets
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell.store.errors import Error, ExistsError, StorageError
from batchwell.store.storage.local import full_path, sync_folder
from batchwell.store.threads import map_in_order


@contextmanager
def staged(dest: Path, *, one_file: bool) -> Iterator[Path]:
    """A hidden file to make or folder to fill, which becomes `dest` if the block ends well."""
    name, dest = dest.name, Path(os.path.realpath(full_path(dest)))
    hidden = dest.parent / f".{secrets.token_hex(8)}.export"
    try:
        _check_vacant(dest, one_file)
        hidden.mkdir(parents=True)
        yield hidden / name if one_file else hidden
        deque(map_in_order(sync_folder, _everything_in(hidden)), maxlen=0)
        _check_vacant(dest, one_file)
        # If that check lost a race, these fail: neither replaces any data.
        if one_file:
            dest.hardlink_to(hidden / name)
        else:
            hidden.rename(dest)
        sync_folder(dest.parent)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise StorageError(f"Cannot write {dest}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


def _check_vacant(dest: Path, one_file: bool) -> None:
    if dest.exists() and (one_file or not dest.is_dir() or any(dest.iterdir())):
        raise ExistsError(f"{dest} exists, and an export overwrites nothing. Use a new name.")


def _everything_in(root: Path) -> Iterator[Path]:
    for folder, _, files in os.walk(root):
        yield from (Path(folder, name) for name in [*files, ""])
