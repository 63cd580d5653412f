"""Where a loader's time goes."""

import threading
from dataclasses import dataclass
from time import perf_counter

STAGES = ("read", "decode", "transform", "write", "transfer")


@dataclass(frozen=True)
class Skipped:
    """A row that `on_error="skip"` left out."""

    row: int
    message: str


@dataclass(frozen=True)
class Stats:
    """Totals since the loader was made. Time between passes is left out."""

    rows: int
    batches: int
    elapsed_s: float
    waited_s: float
    """How long the consumer waited for batches. Near `elapsed_s`, the loader is the limit."""
    stage_s: dict[str, float]
    """The producers' time in each stage, summed over their threads."""
    threads: int
    preloaded_rows: int
    preloaded_bytes: int
    skipped: list[Skipped]

    @property
    def rows_per_s(self) -> float:
        return self.rows / self.elapsed_s if self.elapsed_s else 0.0

    @property
    def waited_share(self) -> float:
        return self.waited_s / self.elapsed_s if self.elapsed_s else 0.0

    def __str__(self) -> str:
        stages = ", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in self.stage_s.items())
        return (
            f"{self.rows_per_s:,.0f} rows/s, waited {self.waited_s:.2f} s "
            f"({self.waited_share:.1%}), {len(self.skipped)} skipped; "
            f"{self.threads} threads: {stages}"
        )


class Stopwatch:
    """One thread's time by stage."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.start()

    def start(self) -> None:
        self._since = perf_counter()

    def lap(self, stage: str) -> None:
        """Counts the time since the last lap towards `stage`."""
        before, self._since = self._since, perf_counter()
        self.seconds[stage] += self._since - before


class Meter:
    """The running totals behind `Stats`."""

    def __init__(self) -> None:
        self.rows = self.batches = 0
        self.elapsed_s = self.waited_s = 0.0
        self.skipped: dict[int, Skipped] = {}
        self._stopwatches: dict[str, Stopwatch] = {}

    def stopwatch(self) -> Stopwatch:
        """The calling producer's. A producer that replaces it has the same name."""
        return self._stopwatches.setdefault(threading.current_thread().name, Stopwatch())

    def stage_s(self) -> dict[str, float]:
        watches = list(self._stopwatches.values())
        return {stage: sum(watch.seconds[stage] for watch in watches) for stage in STAGES}
