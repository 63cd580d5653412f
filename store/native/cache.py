"""Keeps compiled kernels on disk.

numba's own cache reads only a folder that it can write to. It also keeps an index beside its
files, so ranks that compile at once, or a full disk, can leave a name on the wrong code. Here a
kernel is one file, which is used only if it matches its checksum.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from batchwell.store.native.stamp import source_stamp

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):  # type: ignore[misc]
    """Reads from any of its folders, and writes to the first that it can. It never fails."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._home = Path(function.__code__.co_filename).parent
        self._closure = function.__closure__ or ()
        # Now, since an upgrade may replace the source before the kernel is first called.
        self._stamp = source_stamp(function.__module__)

    def load_overload(self, arguments: Any, context: Any) -> Any:
        name = self._file_name(arguments, context.codegen())
        for folder in _folders(self._home):
            try:
                data = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, code = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == self._checksum(name, code):
                context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, arguments: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        name = self._file_name(arguments, compiled.codegen)
        code = serialize.dumps(compiled._reduce())
        for folder in _folders(self._home):
            with suppress(OSError):
                _replace(folder / name, self._checksum(name, code) + code)
                break

    def _file_name(self, arguments: Any, codegen: Any) -> str:
        """The source has no part in it, so a stale file is overwritten and none pile up."""
        setting = sys.implementation.cache_tag, sys.abiflags, codegen.magic_tuple()
        closure = [serialize.dumps(cell.cell_contents) for cell in self._closure]
        key = f"{[*map(str, arguments)]} {closure} {setting} {bool(config.BOUNDSCHECK)}"
        return f"{self._name}.{_short_digest(key)}.kernel"

    def _checksum(self, name: str, code: bytes) -> bytes:
        return hashlib.sha256(f"{name} {numba.__version__}".encode() + self._stamp + code).digest()


def _folders(home: Path) -> list[Path]:
    """Where the kernels of the source files in `home` may lie."""
    own = _short_digest(str(home))  # Other installs share the first and the last.
    chosen = [Path(config.CACHE_DIR, "batchwell", own)] if config.CACHE_DIR else []
    # Path.expanduser raises for a user without a home, such as a container's.
    user = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    users = [user / "batchwell" / "kernels" / own] if user.is_absolute() else []
    return [*chosen, home / "__pycache__", *users]


def _short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        staged.write_bytes(data)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
