"""A job: the batches of one step, or of a few small ones, on their way through the producers."""

import threading
from collections import deque
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.line import Line
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.stats import Skipped, Stopwatch
from batchwell.layers.schedule import Cursor
from batchwell.store.native.scratch import Scratch


class Made(NamedTuple):
    """A batch as it was sent."""

    batch: Any
    rows: int
    skipped: list[Skipped]


class Job:
    """Whichever thread ends the last part finishes the batches, and sends them."""

    def __init__(self, line: Line, cursor: Cursor, steps: int) -> None:
        schedule = line.setup.schedule
        self._line, self.epoch, self.bounds = line, cursor.epoch, [cursor.position]
        for _ in range(min(steps, schedule.steps_from(cursor.position))):
            self.bounds.append(schedule.step_end(self.bounds[-1]))
        self._positions = schedule.positions(cursor.position, self.bounds[-1])
        self._draft = Draft(line.setup.source, len(self._positions), line.pool, line.setup.skips)
        self._keys = np.empty(self._draft.size, np.uint64)
        self.parts = -(-self._draft.size // line.part_rows)
        self._unfinished = list(range(self.parts))
        self._errors: dict[int, BaseException] = {}
        self.cancelled, self.done = False, threading.Event()
        self.results: deque[Made | BaseException] = deque()
        """Once it is done: a batch for each step, up to the first error."""

    def run(self, number: int, scratch: Scratch, stopwatch: Stopwatch) -> None:
        """Makes one part. Whatever goes wrong is kept for the consumer."""
        try:
            if not self.cancelled:
                self._make(number, scratch, stopwatch)
        except BaseException as error:
            self._errors[number] = error
        if self._unfinished.pop() == 0:  # Atomic, so exactly one thread sees the last.
            try:
                if not self.cancelled:
                    self._finish(scratch, stopwatch)
            except BaseException as error:
                self.results.append(error)
            del self._draft  # Once a batch is on the GPU, its buffers can serve the next.
            self.done.set()

    def _make(self, number: int, scratch: Scratch, stopwatch: Stopwatch) -> None:
        draft = self._draft
        first, end = (n * draft.size // self.parts for n in (number, number + 1))
        slots = np.arange(first, end)
        rows, keys = self._line.setup.order.at(self.epoch, self._positions[slots])
        self._keys[slots] = keys
        self._line.maker.make(Part(slots, rows, keys, scratch, stopwatch, draft.on_error), draft)

    def _finish(self, scratch: Scratch, stopwatch: Stopwatch) -> None:
        draft, send = self._draft, self._line.delivery.send
        is_several = len(self.bounds) > 2
        if is_several and (self._errors or draft.skipped):
            self._redo_step_by_step(scratch, stopwatch)
            return
        if self._errors:
            raise self._errors.pop(min(self._errors))
        whole = draft.finish(self._line.setup.forms.lists, self._line.layout.padded, self._valid())
        skipped = list(draft.skipped.values())
        cuts = self._positions.searchsorted(self.bounds).tolist()
        stopwatch.lap("write")
        whole = self._line.layout.mixed(whole, self._keys, cuts, self._line.pool.take)
        stopwatch.lap("transform")
        for start, end in pairwise(cuts):
            batch = {n: column[start:end] for n, column in whole.items()} if is_several else whole
            self.results.append(Made(send(batch), end - start, skipped))
        stopwatch.lap("transfer")

    def _redo_step_by_step(self, scratch: Scratch, stopwatch: Stopwatch) -> None:
        """An error belongs to its own batch, and only rows of that batch may stand in for one."""
        for position in self.bounds[:-1]:
            step = Job(self._line, Cursor(self.epoch, position), 1)
            for number in range(step.parts):
                step.run(number, scratch, stopwatch)
            if isinstance(result := step.results.pop(), BaseException):
                raise result
            self.results.append(result)

    def _valid(self) -> Any:
        setup = self._line.setup
        if setup.schedule.last == "pad":
            return self._positions < setup.schedule.rows
        return np.ones(len(self._positions), bool) if setup.skips else None
