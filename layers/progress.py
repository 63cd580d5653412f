"""Which epoch a pass reads, and how far the batches handed over have come."""

from dataclasses import dataclass

from batchwell.layers.schedule import Cursor


@dataclass
class Pass:
    """One `iter()` of a loader, from its first `next()`."""

    start: Cursor
    position: int
    steps: int = 0
    finished: bool = False
    closed: bool = False

    @property
    def is_peek(self) -> bool:
        return self.steps <= 1 and not self.finished


class Progress:
    """Only the newest pass counts. An older one that is still being read moves nothing."""

    def __init__(self, *, endless: bool) -> None:
        self._endless = endless
        self.move_to(Cursor(0, 0))

    def move_to(self, cursor: Cursor) -> None:
        self.origin = cursor
        self._pass: Pass | None = None
        self._peeked_before = False

    def begin(self) -> Pass:
        start = self.upcoming
        self._peeked_before = self._pass is not None and self._pass.is_peek
        self._pass = Pass(start, start.position)
        return self._pass

    @property
    def upcoming(self) -> Cursor:
        """Where the next pass starts."""
        if self._pass is None:
            return self.origin
        if self._is_lone_peek:
            return self._pass.start
        epoch = self._pass.start.epoch
        return Cursor(epoch, self._pass.position) if self._endless else Cursor(epoch + 1, 0)

    @property
    def reached(self) -> Cursor:
        """Where a resumed run goes on: just after the last batch that was handed over."""
        last = self._pass
        if last is None or last.finished or (last.closed and self._is_lone_peek):
            return self.upcoming
        return Cursor(last.start.epoch, last.position)

    @property
    def _is_lone_peek(self) -> bool:
        # One rank may look at a batch that the others do not, and they must stay in step.
        return self._pass is not None and self._pass.is_peek and not self._peeked_before
