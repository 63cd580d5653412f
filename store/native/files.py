"""Reads many file ranges for one release of the GIL."""

import os
from collections.abc import Sequence

import numpy as np
from numba import types

from batchwell.store.cells import Bytes, Ints, starts_of
from batchwell.store.native.jit import kernel

_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.intp, types.int64)
)
_close = types.ExternalFunction("close", types.intc(types.intc))
_FLAGS = os.O_RDONLY | os.O_CLOEXEC


def read_ranges(paths: Sequence[str], files: Ints, offsets: Ints, sizes: Ints, out: Bytes) -> bool:
    """Reads range i of `paths[files[i]]`, end to end, into `out`. False if any read fell short."""
    names = [os.fsencode(path) + b"\0" for path in paths]
    name_at = starts_of(np.array([len(name) for name in names]))
    return _read(np.frombuffer(b"".join(names), np.uint8), name_at, files, offsets, sizes, out)


@kernel
def _read(names: Bytes, name_at: Ints, files: Ints, offsets: Ints, sizes: Ints, out: Bytes) -> bool:
    at = 0
    for i in range(len(files)):
        if not 0 <= sizes[i] <= len(out) - at:
            return False
        file = _open(names[name_at[files[i]] :].ctypes.data, _FLAGS)
        if file < 0:
            return False
        size = _pread(file, out[at:].ctypes.data, sizes[i], offsets[i])
        _close(file)
        if size != sizes[i]:
            return False
        at += size
    return True
