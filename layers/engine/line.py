"""What one queue's jobs share, and how its work is cut up."""

from dataclasses import dataclass

from batchwell.layers.engine.contents import Contents, Forms
from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.engine.layout import Layout
from batchwell.layers.engine.maker import Maker
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.reader import Reader
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.streaming import Stream
from batchwell.layers.order import Order
from batchwell.layers.schedule import Schedule
from batchwell.store.cells import Ints
from batchwell.store.pool import BufferPool
from batchwell.store.source import Source

PART_BYTES = 16 << 20
"""Large enough to make Python's share of a part small, and small enough for the CPU's cache."""
SMALL_ROW_BYTES = 16 << 10
PHOTO_PIXELS = 1 << 18
JOB_ROWS = 8192
MIN_QUEUE = 4
MIN_PARTS = 10
"""Enough work to keep a few threads busy while a framework starts its next epoch."""


@dataclass(frozen=True)
class Setup:
    """A loader's options, checked."""

    source: Source
    contents: Contents
    recipe: Recipe
    forms: Forms
    order: Order
    schedule: Schedule
    skips: bool
    threads: int
    queue_size: int | None
    preload_bytes: int


class Line:
    """A large batch is made in parts, by several threads. Small ones are made several at once."""

    def __init__(self, setup: Setup, delivery: Delivery, preload: Preload | None) -> None:
        self.setup, self.delivery = setup, delivery
        self.layout = Layout(setup.contents, setup.recipe, setup.forms, delivery)
        self.stream = _stream(setup, preload) if setup.source.is_remote else None
        reader = Reader(self.stream or setup.source, setup.contents, setup.forms)
        self.maker = Maker(reader, setup.contents, setup.recipe, preload, self.layout)
        row_bytes, batch_size = _row_bytes(setup), setup.schedule.batch_size
        rows = max(PART_BYTES // row_bytes, 1)
        # What a function costs or returns is unknown, and `queue_size` promises a count of batches.
        # Padding is to one batch's largest row.
        groups = row_bytes <= SMALL_ROW_BYTES and not (
            setup.recipe.has_functions or setup.queue_size or setup.forms.padded
        )
        self.job_steps = max(min(rows // 4, JOB_ROWS) // batch_size, 1) if groups else 1
        job_rows = self.job_steps * batch_size
        rows = min(rows, job_rows)
        parts = max(2 * setup.threads, MIN_PARTS)
        self.jobs = setup.queue_size or max(-(-parts * rows // job_rows), MIN_QUEUE)
        # A short queue is cut finer, so that it still has work for every thread.
        self.part_rows = max(min(rows, job_rows * self.jobs // setup.threads), 1)
        self.pool = BufferPool(self.jobs + 2, delivery.allocate)


def _stream(setup: Setup, preload: Preload | None) -> Stream:
    def needs(rows: Ints) -> Ints:
        return rows[~preload.holds(rows)] if preload else rows

    names = list(setup.contents.kinds)
    return Stream(setup.source, names, setup.order, setup.schedule, setup.threads, needs)


def _row_bytes(setup: Setup) -> int:
    """About how much memory one sample takes on its way."""
    source, contents, recipe = setup.source, setup.contents, setup.recipe
    stored = sum(8 if name == "_id" else source.row_bytes(name) for name in contents.kinds)
    masks = [name for name in contents.pictures if name not in contents.images]
    # A mask's runs say little of its size, so without a transform it counts as a photograph's.
    mask_pixels = (recipe.pixels or PHOTO_PIXELS) * len(masks)
    return max(stored + 3 * recipe.pixels * len(recipe.channels) + mask_pixels, 1)
