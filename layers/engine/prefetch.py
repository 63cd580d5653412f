"""The bounded queue: keeps the next batches in the making, and hands them over in order."""

import threading
from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchwell.layers.engine.delivery import Batch, Delivery
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.maker import Maker
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.pool import BufferPool
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.producers import Producers
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.stats import Skipped, Stopwatch
from batchwell.layers.order import Order
from batchwell.layers.schedule import Cursor, Schedule
from batchwell.store.native.scratch import Scratch
from batchwell.store.source import Source

PART_BYTES = 8 << 20
"""Large enough to make Python's share of a part small, and small enough for the CPU's cache."""
MIN_QUEUE = 4


@dataclass(frozen=True)
class Setup:
    """A loader's options, checked."""

    source: Source
    recipe: Recipe
    order: Order
    schedule: Schedule
    skips: bool
    threads: int
    queue_size: int | None
    preload_bytes: int


class Made(NamedTuple):
    batch: Batch
    rows: int
    skipped: list[Skipped]


class _Job:
    """One step's batch. Whichever thread ends its last part finishes it and sends it."""

    def __init__(self, line: "_Line", cursor: Cursor) -> None:
        schedule = line.setup.schedule
        self.line, self.cursor, self.cancelled = line, cursor, False
        self.positions = schedule.positions(cursor.position, schedule.step_end(cursor.position))
        size = len(self.positions)
        self.draft = Draft(line.setup.source, size, line.pool, line.setup.skips)
        self.parts = -(-size // line.part_rows)
        self.errors: dict[int, BaseException] = {}
        self.sent: Any = None
        self.done = threading.Event()
        self._unfinished = list(range(self.parts))

    def run(self, number: int, scratch: Scratch, stopwatch: Stopwatch) -> None:
        try:
            if not self.cancelled:
                self._make(number, scratch, stopwatch)
        except BaseException as error:
            self.errors[number] = error
        if self._unfinished.pop() == 0:  # Atomic, so exactly one thread sees the last.
            try:
                if not self.cancelled and not self.errors:
                    self.sent = self.line.delivery.send(self.draft.finish(self._valid()))
                    stopwatch.lap("transfer")
            except BaseException as error:
                self.errors[number] = error
            self.done.set()

    def _make(self, number: int, scratch: Scratch, stopwatch: Stopwatch) -> None:
        size = self.draft.size
        slots = np.arange(number * size // self.parts, (number + 1) * size // self.parts)
        rows, keys = self.line.setup.order.at(self.cursor.epoch, self.positions[slots])
        part = Part(slots, rows, keys, scratch, stopwatch, self.draft.on_error)
        self.line.maker.make(part, self.draft)

    def _valid(self) -> Any:
        setup = self.line.setup
        if setup.schedule.last == "pad":
            return self.positions < setup.schedule.rows
        return np.ones(self.draft.size, bool) if setup.skips else None


class _Line:
    """What the jobs of one queue share."""

    def __init__(self, setup: Setup, delivery: Delivery, preload: Preload | None) -> None:
        self.setup, self.delivery = setup, delivery
        self.maker = Maker(setup.source, setup.recipe, preload, delivery)
        batch_size, tasks = setup.schedule.batch_size, 2 * setup.threads
        rows = min(max(PART_BYTES // self.maker.row_bytes(), 1), batch_size)
        self.queue_size = setup.queue_size or max(-(-tasks * rows // batch_size), MIN_QUEUE)
        # A short queue is cut finer, so that it still has work for every thread.
        self.part_rows = max(min(rows, batch_size * self.queue_size // setup.threads), 1)
        self.pool = BufferPool(self.queue_size + 2, delivery.allocate)


class Prefetcher:
    """Runs on across epochs. Asking for any step but the next one starts it again from there."""

    def __init__(
        self, setup: Setup, delivery: Delivery, preload: Preload | None, producers: Producers
    ) -> None:
        self.delivery, self._producers = delivery, producers
        self._line = _Line(setup, delivery, preload)
        self._receive = delivery.receiver(self._line.maker.scalings)
        self._jobs: deque[_Job] = deque()
        self._lock = threading.Lock()

    def get(self, cursor: Cursor) -> Made:
        """Waits for the batch at `cursor`, and raises the error of its earliest failed part."""
        with self._lock:
            if not self._jobs or self._jobs[0].cursor != cursor:
                self.cancel()
                self._start(cursor)
                while len(self._jobs) < self._line.queue_size:
                    self._start_next()
            self._jobs[0].done.wait()
            self._start_next()
            job = self._jobs.popleft()
        if job.errors:
            raise job.errors.pop(min(job.errors))
        return Made(self._receive(job.sent), job.draft.size, list(job.draft.skipped.values()))

    def cancel(self) -> None:
        while self._jobs:
            self._jobs.pop().cancelled = True

    def _start_next(self) -> None:
        self._start(self._line.setup.schedule.following(self._jobs[-1].cursor))

    def _start(self, cursor: Cursor) -> None:
        job = _Job(self._line, cursor)
        for number in range(job.parts):
            self._producers.submit(partial(job.run, number))
        self._jobs.append(job)  # Last, so that Ctrl-C cannot leave a job here that never ends.
