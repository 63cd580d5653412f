"""What a row of video or audio reads as. Nothing is fetched or decoded until it is asked for."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Bytes, Ints
from batchwell.store.errors import CorruptDataError, DataError, OptionError, RowError, whole
from batchwell.store.indexing import Many, rows_of
from batchwell.store.media.cell import Cell, in_memory
from batchwell.store.threads import usable_cores

if TYPE_CHECKING:
    from batchwell.store.source import Source

_MAX_THREADS = 8
_BLOCK_SAMPLES = 1 << 20


class Reader(ABC):
    """One stored file. Threads and forked processes may share it, since it keeps no decoder."""

    _unit: ClassVar[str]

    def __init__(self, open: Callable[[], Cell], place: Callable[[], str]) -> None:
        self._open, self._place = open, place
        self._opened: Cell | None = None

    @classmethod
    def at(cls, source: "Source", column: str, row: int) -> Self:
        """Of a row that exists and is not null."""
        return cls(partial(_cell_at, source, column, row), partial(_place, source, column, row))

    @classmethod
    def of(cls, cell: memoryview, facts: Any) -> Self:
        """Of a copy of a cell."""
        return cls(partial(in_memory, cell.tobytes(), facts.copy()), partial(str, cls.__name__))

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def __getitem__(self, key: int | Many) -> NDArray[Any]: ...

    @property
    def duration(self) -> float:
        """In seconds."""
        return float(self._cell.facts["duration"])

    @property
    def place(self) -> str:
        """The column and row, with which its errors begin."""
        return self._place()

    def raw(self) -> bytes:
        """The file, byte for byte as it came."""
        cell = self._cell
        with self._named():
            return cell.gathered().file()

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._open, self._place)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.shape}, {self.duration:g} s>"

    @property
    def _cell(self) -> Cell:
        if self._opened is None:  # cached_property has a lock, which a fork could find held.
            with self._named():
                self._opened = self._open()
        return self._opened

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except (DataError, CorruptDataError) as error:
            raise error.within(self._place()) from error.__cause__

    def _chosen(self, key: object) -> tuple[Ints, bool]:
        try:
            return rows_of(key, len(self))
        except RowError:
            raise RowError(
                f"{self._place()} has {len(self)} {self._unit}. They are chosen by an integer, "
                f"slice, list or mask within that, not by {reprlib.repr(key)}."
            ) from None


class VideoReader(Reader):
    """A video's frames as upright RGB: uint8 of shape (frames, height, width, 3)."""

    _unit = "frames"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        facts = self._cell.facts
        return int(facts["frames"]), int(facts["height"]), int(facts["width"]), 3

    @property
    def fps(self) -> float:
        """The mean rate."""
        return len(self) / self.duration

    @property
    def times(self) -> NDArray[np.float64]:
        """When each frame is shown, in seconds after the first."""
        cell = self._cell
        with self._named():
            ticks: Ints = cell.index.tables["frame_tick"]
        return ticks.astype(np.float64) * float(cell.index.notes["tick_s"])

    def __getitem__(self, key: int | Many) -> Bytes:
        return self.read(key, threads=min(usable_cores(), _MAX_THREADS))

    def read(
        self, frames: int | Many, *, size: tuple[int, int] | None = None, threads: int = 1
    ) -> Bytes:
        """These frames, in any order and with repeats, scaled to `size`: (height, width)."""
        numbers, single = self._chosen(frames)
        if np.shape(size := self.shape[1:3] if size is None else size) != (2,):
            raise OptionError(f"size is (height, width), not {size!r}.")
        height, width = (whole("size", side, 1, 1 << 14) for side in size)
        out = np.empty((len(numbers), height, width, 3), np.uint8)
        for at, pixels in self._decoded(numbers, height, width, whole("threads", threads, 1, 64)):
            out[at] = pixels
        return out[0] if single else out

    def read_planes(self, frames: Many, out: Bytes) -> None:
        """Like `read`, into `out`, which is contiguous (frames, 3, height, width)."""
        import cv2  # numpy would move the pixels a byte at a time.

        for at, pixels in self._decoded(self._chosen(frames)[0], out.shape[2], out.shape[3]):
            cv2.split(pixels, list(out[at]))

    def __iter__(self) -> Iterator[Bytes]:
        """Decodes each frame once, and holds one at a time."""
        from batchwell.store.media.frames import Painter, frames_at

        cell, shape = self._cell, self.shape
        with self._named():
            cell = cell.gathered()
            painter = Painter(cell.index.notes["turn"])
            for frame in frames_at(cell, np.arange(shape[0])):
                yield painter.paint(frame, np.empty(shape[1:], np.uint8))

    def _decoded(
        self, numbers: Ints, height: int, width: int, threads: int = 1
    ) -> Iterator[tuple[int, Bytes]]:
        """Each place in `numbers` with its pixels, in the order in which frames are shown."""
        from batchwell.store.media.frames import Painter, frames_at

        if not len(numbers):
            return
        rising, repeats = np.unique(numbers, return_counts=True)
        places, cell = iter(numbers.argsort().tolist()), self._cell
        with self._named():
            cell = cell.gathered()
            painter = Painter(cell.index.notes["turn"])
            for frame, count in zip(frames_at(cell, rising, threads), repeats, strict=True):
                pixels = painter.pixels(frame, height, width)
                yield from ((at, pixels) for at in islice(places, count))


class AudioReader(Reader):
    """An audio's samples: float32 of shape (samples, channels), with full scale at 1."""

    _unit = "samples"

    @property
    def shape(self) -> tuple[int, int]:
        return int(self._cell.facts["samples"]), int(self._cell.facts["channels"])

    @property
    def sample_rate(self) -> int:
        return int(self._cell.facts["sample_rate"])

    @property
    def times(self) -> NDArray[np.float64]:
        """Each sample's time, in seconds after the first."""
        return np.arange(len(self)) / self.sample_rate

    def length_at(self, sample_rate: int) -> int:
        """How many samples it has when resampled."""
        return -(-len(self) * sample_rate // self.sample_rate)

    def __getitem__(self, key: int | Many) -> NDArray[np.float32]:
        if isinstance(key, slice) and key.step is None:
            ends = (key.start, key.stop)
            if all(end is None or isinstance(end, Integral) for end in ends):
                start, stop, _ = key.indices(len(self))
                return self.read(start, max(start, stop))
        numbers, single = self._chosen(key)
        out = np.empty((len(numbers), self.shape[1]), np.float32)
        order = numbers.argsort(kind="stable")
        # In groups, so that samples far apart do not bring all that lies between into memory.
        for group in np.split(order, np.flatnonzero(np.diff(numbers[order] // _BLOCK_SAMPLES)) + 1):
            if len(near := numbers[group]):
                out[group] = self.read(near[0], near[-1] + 1)[near - near[0]]
        return out[0] if single else out

    def read(
        self, start: int, stop: int, *, sample_rate: int | None = None, mono: bool = False
    ) -> NDArray[np.float32]:
        """Samples `start` to `stop`, counted at `sample_rate`. `mono` is the channels' mean."""
        from batchwell.store.media.samples import resampled_at

        rate = self.sample_rate if sample_rate is None else whole("sample_rate", sample_rate)
        stop = whole("stop", stop, 0, self.length_at(rate))
        start, cell = whole("start", start, 0, stop), self._cell
        if start == stop:
            return np.empty((0, 1 if mono else self.shape[1]), np.float32)
        with self._named():
            return resampled_at(cell.gathered(), start, stop, rate, mono=mono)

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        for at in range(0, len(self), _BLOCK_SAMPLES):
            yield from self[at : at + _BLOCK_SAMPLES]


def _cell_at(source: "Source", column: str, row: int) -> Cell:
    return Cell(*source.part_reader(column, row))


def _place(source: "Source", column: str, row: int) -> str:
    return f"Column {column!r}, {source.describe(row)}"
