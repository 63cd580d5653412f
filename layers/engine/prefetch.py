"""The bounded queue: keeps the next batches in the making, and hands them over in order."""

import threading
from collections import deque
from functools import partial

from batchwell.layers.engine.jobs import Job, Made
from batchwell.layers.engine.line import Line
from batchwell.layers.engine.producers import Producers
from batchwell.layers.schedule import Cursor


class Prefetcher:
    """Runs on across epochs. Asking for any step but the next one starts it again from there."""

    def __init__(self, line: Line, producers: Producers) -> None:
        self.delivery, self._line, self._producers = line.delivery, line, producers
        self._receive = line.delivery.receiver(line.layout.scalings)
        self._jobs: deque[Job] = deque()
        self._expected: Cursor | None = None
        self._lock = threading.Lock()

    def get(self, cursor: Cursor) -> Made:
        """Waits for the batch at `cursor`, or raises its error."""
        with self._lock:
            # Unset until the end, so that after an error or a Ctrl-C the queue starts afresh.
            expected, self._expected = self._expected, None
            if cursor != expected:
                self._drop_jobs()
                self._start(cursor)
                self._top_up(self._line.jobs)
            job = self._jobs[0]
            if not job.done.is_set():
                job.done.wait()
            if isinstance(made := job.results.popleft(), BaseException):
                raise made
            if not job.results:
                self._top_up(self._line.jobs + 1)
                self._jobs.popleft()
            self._expected = self._line.setup.schedule.following(cursor)
        return Made(self._receive(made.batch), made.rows, made.skipped)

    def cancel(self) -> None:
        """Frees the producers for another queue."""
        with self._lock:  # A framework's thread may still be waiting for one of these jobs.
            self._expected = None
            self._drop_jobs()

    def _drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().cancelled = True

    def _top_up(self, count: int) -> None:
        while len(self._jobs) < count:
            last = self._jobs[-1]
            self._start(self._line.setup.schedule.following(Cursor(last.epoch, last.bounds[-2])))

    def _start(self, cursor: Cursor) -> None:
        job = Job(self._line, cursor, self._line.job_steps)
        self._jobs.append(job)
        for number in range(job.parts):
            self._producers.submit(partial(job.run, number))
