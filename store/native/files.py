"""Reads many file ranges for one release of the GIL, and waits for the disk once. Linux only."""

import os
from collections.abc import Sequence

import numpy as np
from numba.types import ExternalFunction, int64, intc, intp, uintp

from batchwell.store.cells import Bytes, Flags, Ints, starts_of
from batchwell.store.native.jit import kernel

_open = ExternalFunction("open", intc(uintp, intc))
_preadv2 = ExternalFunction("preadv2", intp(intc, uintp, intc, int64, intc))
_fadvise = ExternalFunction("posix_fadvise", intc(intc, int64, int64, intc))
_close = ExternalFunction("close", intc(intc))
_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_RWF_NOWAIT, _WILL_NEED = 8, 3


def read_ranges(paths: Sequence[str], files: Ints, offsets: Ints, sizes: Ints, out: Bytes) -> bool:
    """Reads range i of `paths[files[i]]`, end to end, into `out`. False if any read fell short."""
    names = [os.fsencode(path) + b"\0" for path in paths]
    name_at, at = starts_of(np.array([len(name) for name in names]))[files], starts_of(sizes)
    if sizes.min() < 0 or at[-1] > len(out):
        return False
    targets = np.stack([out.ctypes.data + at[:-1], sizes], 1)  # Each row is a `struct iovec`.
    pending = np.ones(len(sizes), bool)
    _read(np.frombuffer(b"".join(names), np.uint8), name_at, offsets, targets, pending)
    return not pending.any()


@kernel
def _read(names: Bytes, name_at: Ints, offsets: Ints, targets: Ints, pending: Flags) -> None:
    """Takes what is cached and asks for the rest, so that the disk has all the requests at once."""
    for flags in _RWF_NOWAIT, 0:
        for i in range(len(pending)):
            file = _open(names[name_at[i] :].ctypes.data, _FLAGS) if pending[i] else -1
            if file >= 0:
                size = targets[i, 1]
                pending[i] = _preadv2(file, targets[i].ctypes.data, 1, offsets[i], flags) != size
                if pending[i]:
                    _fadvise(file, offsets[i], size, _WILL_NEED)
                _close(file)
