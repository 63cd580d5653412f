"""Columns of images."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs
from batchwell.store.columns.base import FileType, Values
from batchwell.store.columns.strings import naming_the_file
from batchwell.store.errors import OptionError, one_of, whole
from batchwell.store.images import cell

_FILE = (str, os.PathLike, bytes, bytearray, memoryview)


@dataclass(frozen=True, repr=False)
class Image(FileType):
    """Images, written as a path, a file's bytes, a PIL image or an array.

    Files are kept byte for byte. Pixels are kept losslessly, unless `format` ("jpeg" or "webp")
    and `quality` ask for less. With `recode`, files take that format too. `max_side` shrinks
    larger images, and implies `recode`.

    An image reads as an upright array with its own depth: (H, W) if gray, or else (H, W, C).
    """

    format: str | None = None
    quality: int | None = None
    max_side: int | None = field(default=None, kw_only=True)
    recode: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format is not None:
            self._set(format=str(self.format).lower().replace("jpg", "jpeg"))
            one_of("format", self.format, ["jpeg", "png", "webp"])
        if (self.format in ("jpeg", "webp")) != (self.quality is not None):
            raise OptionError('A quality goes with the format "jpeg" or "webp": give both or none.')
        if self.quality is not None:
            self._set(quality=whole("quality", self.quality, 1, 100))
        if self.max_side is not None:
            self._set(max_side=whole("max_side", self.max_side))
        self._set(recode=bool(self.recode or self.max_side))

    @property
    def record(self) -> np.dtype[Any]:
        return cell.FACTS

    def encode(self, values: Values) -> Blobs:
        return self._encode(values, verify=True)

    def encode_for_loading(self, values: Values) -> Blobs:
        return self._encode(values, verify=False)

    def decode(self, cells: Blobs) -> list[NDArray[Any]]:
        return list(map(cell.pixels, cells.views(), cells.facts))

    def detached(self, value: Any) -> Any:
        if isinstance(value, _FILE):
            return super().detached(value)
        from batchwell.store.images.pillow import as_array

        return as_array(value).copy()

    def originals(self, cells: Blobs) -> Values:
        return list(map(cell.original, cells.views(), cells.facts))

    def file(self, data: memoryview, facts: Any) -> bytes:
        """One cell as a file: the one that was written, or a lossless one of its pixels."""
        return cell.file(data, facts)

    def _encode(self, values: Values, *, verify: bool) -> Blobs:
        how = self.format, self.quality, self.max_side
        bare = cell.SMALL_PIXELS if verify else cell.PASSING_PIXELS

        def from_file(file: bytes) -> cell.Stored:
            if self.recode:
                return cell.recoded(file, *how)
            return cell.from_file(file, verify=verify, bare_pixels=bare)

        stored = [
            naming_the_file(value, "an image", from_file)
            if isinstance(value, _FILE)
            else cell.from_pixels(value, *how)
            for value in values
        ]
        facts = np.array([facts for _, facts in stored], cell.FACTS)
        return self._blobs([data for data, _ in stored], facts)
