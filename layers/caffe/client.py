"""Caffe data layers that read batchwell's batches. `batchwell caffe install` copies this file.

Caffe holds the GIL while it computes, so a thread here could overlap nothing. Each layer starts the
engine in a helper process instead, and only copies finished batches out of shared memory.

This file needs only numpy, and runs on Python 2.7 and 3.
"""

import json
import mmap
import os
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.reduction import recv_handle

import numpy as np

MYPY = False
if MYPY:
    from typing import Any

try:
    from caffe import Layer
except ImportError:  # `Batches` is of use without it.
    Layer = object

ENGINE_PYTHON = sys.executable
PROTOCOL = 1
SLOTS = 3


class Error(RuntimeError):
    """The layer cannot go on. The message has also been printed."""


class Batches(object):
    """The link to one helper, which ends when this object or this process does."""

    def __init__(self, param_str, tops, train=False, preloads=False, shard=(0, 1), bottoms=0):
        # type: (str, int, bool, bool, tuple[int, int], int) -> None
        self._helper = None  # type: Any
        self._owner, self._phase = os.getpid(), "TRAIN" if train else "TEST"
        self._slots = []  # type: list[_Slot]
        self._next = None  # type: Any
        self._link, far_end = Pipe()
        # -E and -P keep Caffe's PYTHONPATH and working folder out of the engine's imports.
        command = [ENGINE_PYTHON, "-E", "-P", "-X", "utf8", "-m", "batchwell.layers.caffe.helper"]
        try:
            self._helper = subprocess.Popen(command, stdin=far_end.fileno(), close_fds=True)
        except OSError as error:
            hint = "Run `batchwell caffe install` again."
            path = repr(ENGINE_PYTHON).lstrip("b")
            raise self._failure("Cannot start {}: {}. {}".format(path, error.strerror, hint))
        finally:
            far_end.close()
        layer = {"tops": tops, "bottoms": bottoms, "train": train, "preloads": preloads}
        request = {"protocol": PROTOCOL, "param_str": param_str, "layer": dict(layer, shard=shard)}
        self._talk(self._link.send_bytes, json.dumps(request).encode())
        self._slots = [_Slot(self._talk(recv_handle, self._link)) for _ in range(SLOTS)]

    def peek(self):
        # type: () -> list[Any]
        """The next batch: a float32 array for each top, valid until `advance`."""
        if self._next is None:
            message = json.loads(self._talk(self._link.recv_bytes).decode())
            if "error" in message:
                raise self._failure(message["error"])
            slot = self._slots[message["slot"]]
            self._next = [slot.array(*place) for place in message["tops"]]
        return list(self._next)

    def advance(self):
        # type: () -> None
        """Hands the batch's memory back to the helper."""
        self.peek()
        self._next = None
        self._talk(self._link.send_bytes, b"next")

    def close(self, getpid=os.getpid):  # Python 2 empties the module before its last __del__.
        # type: (Any) -> None
        if self._helper and self._helper.returncode is None and getpid() == self._owner:
            self._helper.terminate()
            self._helper.wait()
        self._link.close()
        for slot in self._slots:
            slot.file.close()
        self._slots, self._next = [], None

    __del__ = close

    def _talk(self, call, *args):
        # type: (Any, *Any) -> Any
        if self._link.closed:
            raise self._failure("The layer has stopped, after an earlier error.")
        try:
            return call(*args)
        except (EOFError, EnvironmentError, RuntimeError):  # The last is Python 2's recv_handle.
            self._link.close()
            status = self._helper.wait()
        cause = "was killed by signal {}" if status < 0 else "ended with status {}"
        hint = " The system may be out of memory." if status == -9 else ""
        raise self._failure("The helper process {}.{}".format(cause.format(abs(status)), hint))

    def _failure(self, cause):
        # type: (str) -> Error
        self.close()
        if not isinstance(cause, str):  # Python 2's unicode.
            cause = cause.encode("utf-8")
        message = "batchwell_caffe ({}): {}".format(self._phase, cause)
        # `caffe train` aborts on an exception without showing it.
        sys.stderr.write(message + "\n")
        sys.stderr.flush()
        return Error(message)


class _Slot(object):
    """The shared memory of one batch. The helper enlarges it when a batch needs more."""

    def __init__(self, descriptor):
        # type: (int) -> None
        self.file = os.fdopen(descriptor, "rb")
        self._floats = np.empty(0, np.float32)

    def array(self, start, stop, shape):
        # type: (int, int, list[int]) -> Any
        if len(self._floats) < stop:
            memory = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
            self._floats = np.frombuffer(memory, np.float32)
        return self._floats[start:stop].reshape(shape)


class AsyncDataLayer(Layer):  # type: ignore[misc]
    """Loads batches ahead, on all cores. docs/caffe.md in batchwell lists its options."""

    preloads = False

    def setup(self, bottom, top):
        # type: (Any, Any) -> None
        import caffe

        train, shard = self.phase == caffe.TRAIN, (0, 1)
        if hasattr(caffe, "solver_rank"):  # Forks from before 2017 lack it.
            shard = (caffe.solver_rank(), caffe.solver_count())
        self.batches = Batches(self.param_str, len(top), train, self.preloads, shard, len(bottom))

    def reshape(self, bottom, top):
        # type: (Any, Any) -> None
        for i, array in enumerate(self.batches.peek()):  # Caffe's `top` cannot be iterated.
            top[i].reshape(*array.shape)

    def forward(self, bottom, top):
        # type: (Any, Any) -> None
        for i, array in enumerate(self.batches.peek()):
            top[i].data[...] = array
        self.batches.advance()

    def backward(self, top, propagate_down, bottom):
        # type: (Any, Any, Any) -> None
        """Data has no gradient."""


class PreloadDataLayer(AsyncDataLayer):
    """Also keeps the decoded samples in memory."""

    preloads = True
