"""The loader: batches of any source, made ahead of time by threads."""

import logging
import os
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from batchwell.layers import ranks
from batchwell.layers.engine.contents import Contents, Forms, Padded
from batchwell.layers.engine.delivery import Batch, Delivery, copied
from batchwell.layers.engine.jobs import Made
from batchwell.layers.engine.line import Line, Setup
from batchwell.layers.engine.prefetch import Prefetcher
from batchwell.layers.engine.preload import Preload, budget_bytes
from batchwell.layers.engine.producers import Producers
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.stats import Meter, Stats
from batchwell.layers.engine.steps import Function
from batchwell.layers.engine.streaming import whole_and_streamed
from batchwell.layers.lanes import Lanes
from batchwell.layers.order import Order
from batchwell.layers.progress import Progress
from batchwell.layers.schedule import Cursor, Schedule
from batchwell.layers.transforms.base import Transform
from batchwell.store.checked import checked
from batchwell.store.errors import OptionError, one_of, whole
from batchwell.store.source import Source
from batchwell.store.threads import usable_cores
from batchwell.store.view import View

if TYPE_CHECKING:
    import PIL.Image

MOST_WORKERS = 16
"""By default. Each imports its pipeline's library, which takes hundreds of megabytes."""

_log = logging.getLogger("batchwell")


class Loader:
    """Iterates over batches, each a dict of numpy arrays. One pass is one epoch.

    The same seed gives the same batches, bit for bit. A batch is the caller's: nothing overwrites
    it while it is held. The loader keeps the version of the data that it was made with.
    docs/loader.md describes each option.
    """

    def __init__(
        self,
        data: View | Source,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        weights: Any = None,
        columns: Iterable[str] | None = None,
        transforms: Iterable[Transform | Function] = (),
        ragged: Iterable[str] = (),
        padded: Padded = (),
        mask_fill: int = 0,
        shard: tuple[int, int] | Literal["auto"] | None = None,
        last: Literal["keep", "drop", "pad", "wrap", "endless"] = "keep",
        on_error: Literal["raise", "skip"] = "raise",
        preload: bool | int | str = False,
        threads: int | None = None,
        queue_size: int | None = None,
    ) -> None:
        source = data.source if isinstance(data, View) else data
        if not isinstance(source, Source):
            raise OptionError(f"A loader reads a dataset, a view or bw.source(...), not {data!r}.")
        if not len(source := checked(source)):
            raise OptionError("There are no rows to load.")
        one_of("last", last, ["keep", "drop", "pad", "wrap", "endless"])
        one_of("on_error", on_error, ["raise", "skip"])
        if shuffle not in (True, False):
            raise OptionError(f"shuffle is True or False, not {shuffle!r}.")
        contents = Contents(source.schema, columns, mask_fill)
        recipe = Recipe(contents, transforms)
        if threads is None:
            threads = max(usable_cores() // ranks.local_ranks(), 1)
            threads = min(threads, MOST_WORKERS) if recipe.has_wrappers else threads
        order = Order(source, whole("seed", seed, 0), bool(shuffle), weights)
        batch_size = whole("batch_size", batch_size, 1, 1 << 31)
        rank, count = ranks.resolve_shard(shard)
        if source.is_remote and order.kind == "shuffled":
            streamed = whole_and_streamed(source, list(contents.kinds))[1]
            if row_bytes := sum(map(source.row_bytes, streamed)):
                order = order.in_lanes(Lanes.chosen(len(source), row_bytes, batch_size, count))
        self.setup = Setup(
            source,
            contents,
            recipe,
            Forms(contents, recipe.channels, ragged, padded, recipe.has_functions),
            order,
            Schedule(len(source), batch_size, rank, count, last),
            on_error == "skip",
            whole("threads", threads, 1, 1024),
            None if queue_size is None else whole("queue_size", queue_size, 1, 1 << 16),
            budget_bytes(preload),
        )
        self.setup.schedule.check(0)
        self._shard = shard
        self._progress, self._meter = Progress(endless=last == "endless"), Meter()
        self._preload: Preload | None = None
        self._producers: Producers | None = None
        self._prefetcher: Prefetcher | None = None

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        if self.setup.schedule.last == "endless":
            raise TypeError('A loader with last="endless" has no length.')
        return self.setup.schedule.steps_from(0)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        return self.deliver(Delivery())

    def deliver(self, delivery: Delivery) -> Generator[Batch, None, None]:
        """One pass, in the form that an adapter asks for. It begins at its first batch."""
        schedule, meter = self.setup.schedule, self._meter
        ranks.refuse_dataloader_worker()
        ranks.refuse_other_job(self._shard, (schedule.rank, schedule.ranks))
        this = self._progress.begin()
        last_batch_at = perf_counter()
        try:
            while schedule.steps_from(this.position):
                asked_at = perf_counter()
                made = self._queue(delivery).get(Cursor(this.start.epoch, this.position))
                now = perf_counter()
                meter.waited_s += now - asked_at
                meter.elapsed_s, last_batch_at = meter.elapsed_s + now - last_batch_at, now
                this.position, this.steps = schedule.step_end(this.position), this.steps + 1
                self._count(made)
                yield made.batch
                del made  # Its memory can be reused as soon as the caller lets go of it.
            this.finished = True
        finally:
            this.closed = True

    def peek(self, delivery: Delivery = Delivery()) -> Batch:  # noqa: B008 (it is immutable)
        """A batch that shows the columns, shapes and dtypes. It moves nothing, however often."""
        cursor = self._progress.upcoming
        if not self.setup.schedule.steps_from(cursor.position):
            cursor = Cursor(cursor.epoch + 1, 0)
        made = self._queue(delivery).get(cursor, peek=True)
        # The queue hands this batch over again, and the caller may change the one it gets here.
        batch: Batch = copied(made.batch)
        return batch

    def preview(self) -> "PIL.Image.Image":
        """A picture of the next batch as the transforms leave it. It moves nothing."""
        from batchwell.layers.preview import preview

        return preview(self)

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next one."""
        return self._progress.reached.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. For the epoch of a loaded state, its position is kept."""
        upcoming = self._progress.upcoming
        keeps = upcoming.epoch == whole("epoch", epoch, 0, 2**62)
        self._progress.move_to(upcoming if keeps else Cursor(int(epoch), 0))

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The place just after the last batch handed over, as a few plain values.

        Where a framework takes batches ahead, give the `steps` that it has really used since the
        loader was made, or since the last `set_epoch` or `load_state_dict`.
        """
        cursor = self._progress.reached
        if steps is not None:
            cursor = self.setup.schedule.after(self._progress.origin, whole("steps", steps, 0))
        datasets = [{"location": at, "version": n} for at, n in self.setup.source.versions()]
        lanes = list(self.setup.order.lanes or ())
        return self._identity() | cursor._asdict() | {"lanes": lanes, "datasets": datasets}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, with any batch size and number of ranks."""
        ours = self._identity()
        if not isinstance(state, Mapping) or not state.keys() >= {*ours, *Cursor._fields}:
            raise OptionError(f"This is not a loader's state: {state!r:.200}")
        for key, value in ours.items():
            if state[key] != value:
                raise OptionError(
                    f"This state was saved with {key} {state[key]}, and the loader has "
                    f"{key} {value}. Resuming would repeat or skip rows."
                )
        cursor = Cursor(
            *(whole(f"The state's {key}", state[key], 0, 2**62) for key in Cursor._fields)
        )
        self.setup.schedule.check(cursor.position)
        self._take_lanes(state.get("lanes"))
        self._progress.move_to(cursor)

    def stats(self) -> Stats:
        """The rate, how long the consumer waited, the time in each stage, and any skipped rows."""
        meter, preload = self._meter, self._preload
        held = (preload.rows_held, preload.bytes_held) if preload else (0, 0)
        counts = (meter.rows, meter.batches, meter.elapsed_s, meter.waited_s)
        return Stats(*counts, meter.stage_s(), self.setup.threads, *held, [*meter.skipped.values()])

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same place in the data, and starts threads of its own."""
        return vars(self) | dict.fromkeys(["_preload", "_producers", "_prefetcher"])

    def _take_lanes(self, stated: Any) -> None:
        """A run keeps its order when it moves between a bucket and a disk, or changes its ranks."""
        order, lanes = self.setup.order, None
        if stated is not None and len(stated):
            lanes = Lanes(*(whole("The state's lanes", number) for number in stated[:2]))
            if order.kind != "shuffled" or lanes.width * lanes.run_rows > order.rows:
                raise OptionError(f"The state's lanes {stated} do not fit this loader.")
        if lanes != order.lanes:
            if self._prefetcher:
                self._prefetcher.cancel()
            self.setup, self._prefetcher = replace(self.setup, order=order.in_lanes(lanes)), None

    def _identity(self) -> dict[str, Any]:
        order, endless = self.setup.order, self.setup.schedule.last == "endless"
        kind = f"{order.kind}, endless" if endless else order.kind
        return {"data": self.setup.source.identity, "seed": order.seed, "order": kind}

    def _queue(self, delivery: Delivery) -> Prefetcher:
        if self._preload is None and self.setup.preload_bytes:
            self._preload = Preload(len(self.setup.source), self.setup.preload_bytes)
        if self._producers is None or self._producers.pid != os.getpid():
            self._producers, self._prefetcher = Producers(self.setup.threads, self._meter), None
            weakref.finalize(self, self._producers.stop)
        if self._prefetcher is None or self._prefetcher.delivery != delivery:
            if self._prefetcher:
                self._prefetcher.cancel()
            line = Line(self.setup, delivery, self._preload)
            self._prefetcher = Prefetcher(line, self._producers)
        return self._prefetcher

    def _count(self, made: Made) -> None:
        self._meter.rows += made.rows
        self._meter.batches += 1
        for skipped in made.skipped:
            if self._meter.skipped.setdefault(skipped.row, skipped) is skipped:
                _log.warning("Skipped a row. %s", skipped.message)


def require_loader(given: object) -> None:
    """For an adapter, which is easily given the dataset instead."""
    if not isinstance(given, Loader):
        raise OptionError(f"batches takes a bw.Loader(data, batch_size), not {given!r:.200}.")
