"""A part: the samples of a batch that one thread takes through the transforms together."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys
from batchwell.layers.engine.stats import Stopwatch
from batchwell.layers.transforms.frames import clips_of
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import DataError
from batchwell.store.images import planes
from batchwell.store.native.scratch import Scratch

Column: TypeAlias = Blobs | NDArray[Any] | list[Any]
OnError: TypeAlias = Callable[[int, int, str | None, Exception], None]
"""Takes a bad sample's slot, row, column and error. It raises, or else the sample is dropped."""

PART_PIXELS = 1 << 24
"""About the most that one thread decodes at once."""


@dataclass
class Part:
    """An image column is stored cells at first, then planes, or arrays after a plain function."""

    slots: Ints
    """Where in the batch each sample goes."""
    rows: Ints
    keys: Keys
    scratch: Scratch
    stopwatch: Stopwatch
    on_error: OnError
    columns: dict[str, Column] = field(default_factory=dict)
    rejected: set[int] = field(default_factory=set)
    nulls: frozenset[str] = frozenset()
    """The columns that are None in all its samples. Rows with other nulls go in other parts."""
    clips: Collection[str] = ()
    """The columns that have a clip in place of an image."""

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, which: Ints) -> "Part":
        columns: dict[str, Column] = {
            name: [values[i] for i in which] if isinstance(values, list) else values.take(which, 0)
            for name, values in self.columns.items()
        }
        picked = {name: getattr(self, name)[which] for name in ("slots", "rows", "keys")}
        return replace(self, **picked, columns=columns, rejected=set())

    def reject(self, column: str | None, i: int, error: Exception) -> None:
        if i not in self.rejected:
            self.on_error(int(self.slots[i]), int(self.rows[i]), column, error)
            self.rejected.add(i)

    def accepted(self) -> "Part":
        """This part without the samples that were rejected."""
        if not self.rejected:
            return self
        return self.take(np.delete(np.arange(len(self)), list(self.rejected)))

    def pieces(self, pictures: list[str]) -> Iterator["Part"]:
        """Splits a part whose images are large once decoded, however small their files."""
        pictures = [name for name in pictures if name not in self.nulls]
        pixels: Any = sum(self.sizes(name).prod(1) for name in pictures)
        if not pictures or pixels.sum() <= PART_PIXELS:
            yield self
            return
        groups = pixels.cumsum() // PART_PIXELS
        yield from (self.take((groups == group).nonzero()[0]) for group in np.unique(groups))

    def sizes(self, name: str) -> Ints:
        """Each image's height and width."""
        return planes.sizes_of(self._blobs(name))

    def planes(self, name: str, windows: Ints | None = None) -> Blobs:
        """The images as planes, of which only `windows` need be right. Some may be rejected."""
        images = self._blobs(name)
        if planes.are_decoded(images):
            return images
        if windows is None:
            windows = whole_windows(planes.sizes_of(images))
        self.stopwatch.lap("transform")
        images = planes.decode(images, windows, self.scratch, name, partial(self.reject, name))
        self.stopwatch.lap("decode")
        return images

    def _blobs(self, name: str) -> Blobs:
        images = self.columns[name]
        if not isinstance(images, Blobs):
            checked = [self._checked_frames(name, i, image) for i, image in enumerate(images)]
            images = planes.from_arrays([frame for frames in checked for frame in frames])
            if name in self.clips:
                images = clips_of(images, np.array(list(map(len, checked))))
            self.columns[name] = images
        return images

    def _checked_frames(self, name: str, i: int, value: Any) -> NDArray[np.uint8]:
        """What a function returned, as (T, H, W, C). An image is one frame."""
        array = np.asarray(value)
        frames = array if name in self.clips else array[None]
        if (
            frames.dtype == np.uint8
            and frames.ndim > 2
            and frames.shape[3:] in [(), (1,), (3,)]
            and frames.size
        ):
            return frames.reshape(*frames.shape[:3], -1)
        wanted = "(T, H, W, 3)" if name in self.clips else "(H, W, 3)"
        found = f"{array.dtype} of shape {array.shape}"
        self.reject(name, i, DataError(f"Built-in transforms take uint8 {wanted}, not {found}."))
        return np.zeros((1, 1, 1, 1), np.uint8)


def whole_windows(sizes: Ints) -> Ints:
    """Windows, as ((top, height), (left, width)), that leave nothing out."""
    windows = np.zeros((len(sizes), 2, 2), np.int64)
    windows[:, :, 1] = sizes
    return windows
