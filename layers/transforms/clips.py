"""Transforms that choose which part of a video or an audio is decoded."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.frames import clips_of
from batchwell.store.cells import Blobs, Ints
from batchwell.store.columns import Audio, ColumnType
from batchwell.store.errors import DataError, OptionError
from batchwell.store.images.planes import packed
from batchwell.store.media.readers import AudioReader, Reader, VideoReader
from batchwell.store.native.scratch import Scratch

MAX_CLIP_BYTES = 4 << 30
_TIE_S = 1e-6
"""Keeps rounding from moving a time that falls on a frame's start to the frame before."""


@dataclass(frozen=True)
class Clip(Transform):
    """Decodes the middle of a recording: `length` frames `stride` apart, or `length` samples.

    `seconds` in place of `length` takes the same stretch of time from video, at `fps`, and from
    audio. With neither it is the whole recording. One that is too short repeats its last frame, or
    goes on in silence.
    """

    length: int | None = None
    stride: int = 1
    _: KW_ONLY
    seconds: float | None = None
    fps: float | None = None
    sample_rate: int | None = None
    mono: bool = False

    is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in [("length", 1 << 30), ("sample_rate", 1 << 20)]:
            if getattr(self, name) is not None:
                self._set(**{name: self._wholes(name, [1], 1, most)[0]})
        for name in ("seconds", "fps"):
            if getattr(self, name) is not None:
                self._set(**{name: self._numbers(name, [1], 1e-3, 1e5)[0]})
        self._set(stride=self._wholes("stride", [1], 1, 1 << 30)[0])
        self._flag("mono")
        if (self.length and (self.seconds or self.fps)) or (self.stride > 1 and self.fps):
            raise OptionError(f"{self} mixes length and stride with seconds and fps. Use one pair.")
        if self.is_random and self.is_whole:
            raise OptionError("RandomClip needs a length, or seconds.")

    @property
    def is_whole(self) -> bool:
        return not (self.length or self.seconds)

    @property
    def frames(self) -> int | None:
        """How many a clip of video has, unless it is the whole of it."""
        return max(round(self.seconds * self.fps), 1) if self.seconds and self.fps else self.length

    def check(self, kinds: Mapping[str, ColumnType[Any]]) -> None:
        """Refuses columns that these options do not give one meaning."""
        audio = [name for name, kind in kinds.items() if isinstance(kind, Audio)]
        video = [name for name in kinds if name not in audio]
        if audio and video and self.length:
            raise OptionError(
                f"{self} would count both frames of {video[0]!r} and samples of {audio[0]!r}. "
                "Give it seconds= to take the same time from both, or on= for one."
            )
        if audio and not self.sample_rate:
            raise OptionError(f"{self} needs a sample_rate for {audio[0]!r}, as files differ.")
        if video and self.seconds and not self.fps:
            raise OptionError(f"{self} needs fps for {video[0]!r}, as files differ.")
        if not video and (self.stride > 1 or self.fps):
            raise OptionError(f"{self} is on audio, and stride and fps are for video.")
        if not audio and (self.sample_rate or self.mono):
            raise OptionError(f"{self} is on video, and sample_rate and mono are for audio.")

    def start(self, readers: list[Reader], draw: float) -> float:
        """Where a sample's clips begin, in the unit of `seconds` or of `length`."""
        if self.seconds:
            spare_s = max(min(reader.duration for reader in readers) - self.seconds, 0)
            return spare_s * (draw if self.is_random else 0.5)
        if not self.length:
            return 0
        spare = max(min(map(self._length_of, readers)) - (self.length - 1) * self.stride - 1, 0)
        return int(draw * (spare + 1)) if self.is_random else spare // 2

    def video(self, reader: VideoReader, start: float, scratch: Scratch, name: object) -> Blobs:
        """One clip as planes, in `scratch` under `name`."""
        _, height, width, _ = reader.shape
        whole = round(reader.duration * self.fps) if self.fps else -(-len(reader) // self.stride)
        count = self.frames or max(whole, 1)
        self._limit(count * 3 * height * width)
        starts, facts, size = packed(np.tile((height, width), (count, 1)), 3)
        data = scratch.take(name, size)
        out = data[:size].reshape(count, 3, height, width)
        reader.read_planes(self._frames(reader, start, count), out)
        return clips_of(Blobs(data, starts, facts), np.array([count]))

    def audio(self, reader: AudioReader, start: float) -> NDArray[np.float32]:
        """One waveform, as (samples, channels)."""
        rate, whole = self.sample_rate or reader.sample_rate, self._length_of(reader)
        first = min(round(start * rate if self.seconds else start), whole)
        count = max(round(self.seconds * rate), 1) if self.seconds else self.length or whole
        self._limit(count * 4 * reader.shape[1])
        found = reader.read(first, min(first + count, whole), sample_rate=rate, mono=self.mono)
        return found if len(found) == count else np.pad(found, [(0, count - len(found)), (0, 0)])

    def _frames(self, reader: VideoReader, start: float, count: int) -> Ints:
        if self.fps:
            return reader.times.searchsorted(start + np.arange(count) / self.fps + _TIE_S) - 1
        return np.minimum(int(start) + np.arange(count) * self.stride, len(reader) - 1)

    def _length_of(self, reader: Reader) -> int:
        if isinstance(reader, AudioReader) and self.sample_rate:
            return reader.length_at(self.sample_rate)
        return len(reader)

    def _limit(self, size: int) -> None:
        if size > MAX_CLIP_BYTES:
            raise DataError(f"{self} would decode {size:,} bytes, past the limit of 4 GiB.")


@dataclass(frozen=True)
class RandomClip(Clip):
    """A `Clip` from a random start, among all those that leave room for it."""

    is_random = True
