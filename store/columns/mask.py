"""Columns of segmentation masks."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Blobs, Records
from batchwell.store.columns.array import Array
from batchwell.store.columns.base import FileType, Values, as_numpy, wrong_kind
from batchwell.store.columns.strings import naming_the_file
from batchwell.store.errors import DataError, one_of
from batchwell.store.images import masks
from batchwell.store.images.cell import Stored
from batchwell.store.images.limits import MAX_PIXELS, TOO_LARGE


@dataclass(frozen=True, repr=False)
class Mask(FileType):
    """A class number for each pixel, written as a path, a file's bytes, a PIL image or an array.

    Files are kept byte for byte, and a palette keeps its indices. A mask reads as an upright
    (H, W) array of `dtype`, which is "uint8" or "uint16".
    """

    dtype: DTypeLike = "uint8"

    attributes: ClassVar = ("height", "width")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(dtype=Array(self.dtype).dtype)
        one_of("A Mask's dtype", self.dtype, ["uint8", "uint16"])

    @property
    def record(self) -> np.dtype[Any]:
        return masks.FACTS

    def attribute(self, name: str, facts: Records) -> NDArray[np.int64]:
        """One of `attributes`, for each row."""
        return facts[name].astype(np.int64)

    def encode(self, values: Values) -> Blobs:
        stored = list(map(self._store, values))
        facts = np.array([facts for _, facts in stored], masks.FACTS)
        return self._blobs([data for data, _ in stored], facts)

    def decode(self, cells: Blobs) -> list[NDArray[Any]]:
        pairs = zip(cells.views(), cells.facts, strict=True)
        return [masks.pixels(data, facts, self.dtype) for data, facts in pairs]

    def detached(self, value: Any) -> Any:
        return super().detached(value) if _is_file(value) else self.checked(value).copy()

    def originals(self, cells: Blobs) -> Values:
        return [
            (masks.file if facts["file_bytes"] else masks.pixels)(data, facts, self.dtype)
            for data, facts in zip(cells.views(), cells.facts, strict=True)
        ]

    def file(self, data: memoryview, facts: Any) -> bytes:
        """One cell as a file: the one that was written, or a PNG of its pixels."""
        return masks.file(data, facts, self.dtype)

    def checked(self, mask: object) -> NDArray[Any]:
        """An array or a PIL image as (H, W) of `dtype`, which may share its memory."""
        if hasattr(mask, "getpalette"):
            from batchwell.store.images.pillow import indices

            mask = indices(mask)  # type: ignore[arg-type]
        if not (hasattr(mask, "__array__") or isinstance(mask, list)):
            raise wrong_kind("a path, bytes, a PIL image or an array", mask)
        array = as_numpy(mask)
        if array.ndim != 2 or array.dtype.kind not in "biu" or not array.size:
            raise DataError(
                "A mask is integers or bools of shape (H, W), with a class number for each pixel. "
                f"This is {array.dtype} of shape {array.shape}."
            )
        if array.size > MAX_PIXELS:
            raise DataError(TOO_LARGE)
        if not np.can_cast(array.dtype, self.dtype):
            low, high, most = array.min(), array.max(), np.iinfo(str(self.dtype)).max
            if low < 0 or high > most:
                hint = ' Make the column bw.Mask("uint16").' if low >= 0 and high < 1 << 16 else ""
                raise DataError(f"The mask runs from {low} to {high}, past 0 to {most}.{hint}")
        return array.astype(self.dtype, copy=False)

    def _store(self, value: Any) -> Stored:
        if not _is_file(value):
            return masks.stored(b"", self.checked(value))
        from batchwell.store.images.pillow import indices

        return naming_the_file(
            value, "a mask", lambda file: masks.stored(file, self.checked(indices(file)))
        )


def _is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)
