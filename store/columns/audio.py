"""Columns of audio."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell.store.columns.media import MediaType
from batchwell.store.media.cell import FIELDS, Stored
from batchwell.store.media.readers import AudioReader

_FACTS = np.dtype([*FIELDS, ("samples", "<i8"), ("sample_rate", "<u4"), ("channels", "<u4")])


@dataclass(frozen=True, repr=False)
class Audio(MediaType):
    """Audio, written as a path or a file's bytes, and kept byte for byte.

    `column[3, 16000:32000]` decodes those samples of row 3, as float32 of shape (T, channels).
    `column[3]` is an `AudioReader`, which decodes only what is asked of it.
    """

    reader = AudioReader
    attributes = ("samples", "sample_rate", "channels", "duration")

    @property
    def record(self) -> np.dtype[Any]:
        return _FACTS

    def _index(self, file: bytes) -> Stored:
        from batchwell.store.media.samples import index_audio

        return index_audio(file, _FACTS)
