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
    """The newest pass counts, unless it is a lone peek.

    One rank may look at a batch that the others do not, even in the middle of an epoch. They must
    stay in step, and a state must still follow the pass that is being trained on.
    """

    def __init__(self, *, endless: bool) -> None:
        self._endless = endless
        self.move_to(Cursor(0, 0))

    def move_to(self, cursor: Cursor) -> None:
        self.origin = cursor
        self._newest: Pass | None = None
        self._older: Pass | None = None
        """The pass that a lone peek gives way to."""
        self._older_steps = 0
        """How far that had come when the newest began."""
        self._follows_peek = False

    def begin(self) -> Pass:
        start, last = self.upcoming, self._newest
        self._follows_peek = last is not None and last.is_peek and not self._older_went_on
        if last and (not last.is_peek or (self._follows_peek and self._may_be_an_epoch(last))):
            self._older = last
        self._older_steps = self._older.steps if self._older else 0
        self._newest = Pass(start, start.position)
        return self._newest

    @property
    def upcoming(self) -> Cursor:
        """Where the next pass starts."""
        last = self._older if self._is_lone_peek else self._newest
        if last is None:
            return self.origin
        epoch = last.start.epoch
        return Cursor(epoch, last.position) if self._endless else Cursor(epoch + 1, 0)

    @property
    def reached(self) -> Cursor:
        """Where a resumed run goes on: just after the last batch that was handed over."""
        last = self._newest
        # Until it is dropped or overtaken, a pass of one batch may be an epoch that has just begun.
        if last and self._is_lone_peek and (last.closed or self._older_went_on):
            last = self._older
        if last is None or last.finished:
            return self.upcoming
        return Cursor(last.start.epoch, last.position)

    def _may_be_an_epoch(self, peek: Pass) -> bool:
        """Whether it could be a training loop at its first step."""
        return not peek.closed and (self._older is None or self._older.closed)

    @property
    def _is_lone_peek(self) -> bool:
        is_peek = self._newest is not None and self._newest.is_peek
        return is_peek and (self._older_went_on or not self._follows_peek)

    @property
    def _older_went_on(self) -> bool:
        return self._older is not None and self._older.steps > self._older_steps
