"""The bounded queue: keeps the next batches in the making, and hands them over in order."""

import threading
import time
from collections import deque
from functools import partial

from batchwell.layers.engine.jobs import Job, Made
from batchwell.layers.engine.line import Line
from batchwell.layers.engine.producers import Producers
from batchwell.layers.schedule import Cursor

GIVE_WAY_S = 0.001


class Prefetcher:
    """Runs on across epochs. Asking for any step but the next one starts it again from there."""

    def __init__(self, line: Line, producers: Producers) -> None:
        self.delivery, self._line, self._producers = line.delivery, line, producers
        self._receive = line.delivery.receiver(line.layout.scalings)
        self._jobs: deque[Job] = deque()
        self._expected: Cursor | None = None
        self._unstarted, self._epoch = Cursor(0, 0), 0
        self._lock = threading.Lock()

    def get(self, cursor: Cursor, *, peek: bool = False) -> Made:
        """Waits for the batch at `cursor`, or raises its error. A peek leaves it in the queue."""
        with self._lock:
            # Unset until the end, so that after an error or a Ctrl-C the queue starts afresh.
            expected, self._expected = self._expected, None
            self._epoch = cursor.epoch
            if cursor != expected:
                self._drop_jobs()
                self._unstarted = cursor
                self._top_up()
            job = self._jobs[0]
            if not job.done.is_set():
                self._top_up()
                job.done.wait()
            if isinstance(made := job.results[0], BaseException):
                job.results.clear()  # Its traceback holds this frame, and so the job.
                raise made
            if not peek:
                self._pop(job)
            self._expected = cursor if peek else self._line.setup.schedule.following(cursor)
        return Made(self._receive(made.batch), made.rows, made.skipped)

    def cancel(self) -> None:
        """Frees the producers for another queue."""
        with self._lock:  # A framework's thread may still be waiting for one of these jobs.
            self._expected = None
            self._drop_jobs()

    def _pop(self, job: Job) -> None:
        job.results.popleft()
        if not job.results:
            self._jobs.popleft()
            if self._jobs and self._jobs[-1].done.is_set():
                self._producers.submit(self._top_up_later)
            else:
                self._top_up()

    def _drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.pop().cancelled = True
        if self._line.stream:
            self._line.stream.restart()

    def _top_up(self) -> None:
        line = self._line
        while len(self._jobs) < line.jobs:
            job = Job(line, self._unstarted, line.job_steps)
            self._jobs.append(job)
            self._unstarted = line.setup.schedule.following(Cursor(job.epoch, job.bounds[-2]))
            if line.stream:
                first = Cursor(self._jobs[0].epoch, self._jobs[0].bounds[0])
                line.stream.follow(first, self._unstarted, self._epoch)
            for number in range(job.parts):
                self._producers.submit(partial(job.run, number))

    def _top_up_later(self, *_: object) -> None:
        """The queue is well ahead, so the consumer gets the GIL first, to start its step."""
        time.sleep(GIVE_WAY_S)
        # Whoever holds the lock may be waiting for this thread, and tops up in its turn.
        if self._lock.acquire(blocking=False):
            try:
                if self._expected is not None:
                    self._top_up()
            finally:
                self._lock.release()
