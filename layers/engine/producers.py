"""The threads that make batches."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from batchwell.layers.engine.stats import Meter, Stopwatch
from batchwell.layers.engine.worker import Worker
from batchwell.store.errors import OptionError
from batchwell.store.native.scratch import Scratch
from batchwell.store.pool import return_freed_pages

Task: TypeAlias = Callable[[Scratch, Stopwatch], None]

EXIT_WAIT_S = 0.5


class Producers:
    """Runs tasks in order. The threads are daemons, so a stuck function cannot hold up the exit."""

    def __init__(self, count: int, meter: Meter) -> None:
        self.pid, self.stopped = os.getpid(), False
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._workers = [Worker() for _ in range(count)]
        self._threads: list[threading.Thread] = []
        self._working = list(range(count))
        self.submit: Callable[[Task], None] = self._tasks.put
        _running.add(self)
        for number, worker in enumerate(self._workers):
            work = partial(self._work, meter, worker)
            thread = threading.Thread(target=work, name=f"batchwell-{number}", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                self.stop()
                raise OptionError(
                    f"Only {number} threads can start here. Lower threads."
                ) from error
            self._threads.append(thread)

    def stop(self) -> None:
        """Lets each thread end after the task that it is on. Safe from a finalizer."""
        self.stopped = True
        for worker in self._workers:
            worker.stop()
            self._tasks.put(None)

    def join(self, deadline: float) -> None:
        for thread in self._threads if self.pid == os.getpid() else ():
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self, meter: Meter, worker: Worker) -> None:
        scratch, stopwatch = Scratch(), meter.stopwatch()
        with worker:
            while (task := self._tasks.get()) and not self.stopped:
                stopwatch.start()
                task(scratch, stopwatch)
                del task  # An idle thread must not keep a batch's memory.
        del scratch
        if self._working.pop() == 0:  # Atomic, so exactly one thread sees the last.
            return_freed_pages()


_running: weakref.WeakSet[Producers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread still inside a kernel or a CUDA call could crash the interpreter as it ends."""
    groups, deadline = list(_running), time.monotonic() + EXIT_WAIT_S
    for producers in groups:
        producers.stop()
    for producers in groups:
        producers.join(deadline)
