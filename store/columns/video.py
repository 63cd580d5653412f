"""Columns of video."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Records
from batchwell.store.columns.media import MediaType
from batchwell.store.media.cell import FIELDS, Stored
from batchwell.store.media.readers import VideoReader

_FACTS = np.dtype([*FIELDS, ("frames", "<u4"), ("height", "<u4"), ("width", "<u4")])


@dataclass(frozen=True, repr=False)
class Video(MediaType):
    """Videos, written as a path or a file's bytes, and kept byte for byte.

    `column[3, 10:20]` decodes those frames of row 3, as upright uint8 RGB of shape (T, H, W, 3).
    `column[3]` is a `VideoReader`, which decodes only what is asked of it.
    """

    reader = VideoReader
    attributes = ("frames", "height", "width", "duration", "fps")

    @property
    def record(self) -> np.dtype[Any]:
        return _FACTS

    def attribute(self, name: str, facts: Records) -> NDArray[Any]:
        values: NDArray[Any] = facts["frames"] / facts["duration"] if name == "fps" else facts[name]
        return values

    def _index(self, file: bytes) -> Stored:
        from batchwell.store.media.video_index import index_video

        return index_video(file, _FACTS)
