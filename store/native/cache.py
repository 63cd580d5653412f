"""Keeps compiled kernels on disk, and knows when one is stale.

numba checks only the file that defines a kernel. But the functions and constants that it imports
are compiled into it, so their files have to count as well.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache

_IMPORT = re.compile(r"^from (batchwell[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Lies in `NUMBA_CACHE_DIR`, or else beside the source, or else in the user's cache folder."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _stamp(function.__module__)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk costs the next process time, and this one nothing.
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), bool(config.BOUNDSCHECK)


@cache
def _stamp(module: str) -> bytes:
    """A digest of a loaded module's source, and of all of batchwell that it imports at its top."""
    source = Path(str(sys.modules[module].__file__)).read_text("utf-8")
    digest = hashlib.sha256(source.encode())
    for home, names in _IMPORT.findall(source):
        for imported in [home, *(f"{home}.{name}" for name in re.findall(r"\w+", names))]:
            if imported in sys.modules:
                digest.update(_stamp(imported))
    return digest.digest()
