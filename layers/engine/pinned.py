"""Page-locked memory from the CUDA driver, which every framework can copy from by DMA."""

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.errors import StorageError

_PORTABLE = 1  # Pinned for every device, and not only the current one.


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise StorageError(f"The CUDA driver's {function} failed: {(text.value or b'?').decode()}.")


@cache
def _primary_context(gpu: int) -> ctypes.c_void_p:
    """The context that PyTorch, JAX and TensorFlow use too, so no second one takes GPU memory."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextmanager
def _current(context: ctypes.c_void_p) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def pinned(gpu: int, size: int) -> Bytes:
    """Exactly `size` pinned bytes, freed when nothing refers to them."""
    context, address = _primary_context(gpu), ctypes.c_void_p()
    with _current(context):
        _call("cuMemHostAlloc", ctypes.byref(address), ctypes.c_size_t(size), _PORTABLE)
    memory = (ctypes.c_uint8 * size).from_address(address.value or 0)
    # At exit the driver frees it, and a producer may still be writing to it.
    weakref.finalize(memory, _free, context, address, os.getpid()).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)


def _free(context: ctypes.c_void_p, address: ctypes.c_void_p, owner: int) -> None:
    if os.getpid() == owner:  # A forked child may not call the driver.
        with _current(context):
            _call("cuMemFreeHost", address)
