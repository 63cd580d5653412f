"""A producer's worker process, from the loader's side. `serving` is the program that it runs."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from batchwell.layers.engine.wire import Wire

_ENVIRONMENT = {
    # There is a worker for each core already, and a sum's bits can depend on the thread count.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    # Or glibc gives back each part's images, and the next part faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}

_own = threading.local()


class WorkerEnded(Exception):
    """Its message says how."""


class Worker:
    """The process starts when it is first needed, and again after it has died.

    It is a new interpreter. A fork could inherit another thread's locks, and multiprocessing's
    spawn would run the user's script a second time.
    """

    def __init__(self) -> None:
        self._process: _Process | None = None
        self._owner, self._stopped = os.getpid(), False

    @staticmethod
    def of_this_thread() -> "Worker":
        worker: Worker = _own.worker
        return worker

    def __enter__(self) -> None:
        _own.worker = self

    def __exit__(self, *_: object) -> None:
        self._close()

    def run(self, number: int, pipeline: bytes, work: object) -> Any:
        """The reply to `work`, from the pipeline at that place in the list."""
        process = self._process = self._process or _Process()
        if self._stopped:  # `stop` may have come too early to see this process.
            process.popen.kill()
        try:
            process.wire.send((number, None if number in process.loaded else pipeline, work))
            reply = process.wire.receive()
        except (EOFError, ConnectionError):
            how = process.ending()
            self._close()
            raise WorkerEnded(how) from None
        except BaseException:
            self._close()  # Half a message may be left on the wire.
            raise
        process.loaded.add(number)
        return reply

    def stop(self) -> None:
        """Kills the process, whatever it is doing. Safe from a finalizer, and in a forked copy."""
        self._stopped = True
        if (process := self._process) and self._owner == os.getpid():
            process.popen.kill()

    def _close(self) -> None:
        if process := self._process:
            process.close()
            self._process = None


class _Process:
    def __init__(self) -> None:
        self._socket, far_end = socket.socketpair()
        command = [sys.executable, "-P", "-u", "-m", "batchwell.layers.engine.serving"]
        with far_end:
            self.popen = subprocess.Popen(
                [*command, str(far_end.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # Ctrl-C is for the loader's process, which may live on.
            )
        self.wire, self.loaded = Wire(self._socket), set[int]()
        self._reaper = threading.Thread(target=self._reap, name="batchwell-reaper", daemon=True)
        self._reaper.start()

    def ending(self) -> str:
        """How it ended, once its socket has closed."""
        self._reaper.join(5)  # An interpreter closes its sockets a little before it exits.
        if (status := self.popen.returncode) is None:
            return "closed its connection"
        if status >= 0:
            return f"exited with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"was ended by signal {-status} ({signal.strsignal(-status)}{hint})"

    def close(self) -> None:
        self.popen.kill()
        self._reaper.join()
        self._socket.close()

    def _reap(self) -> None:
        self.popen.wait()
        # A fork of either process may hold the far end open, and then no read would ever end.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
