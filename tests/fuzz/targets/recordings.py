"""Video and audio files. One that is stored must come back whole, and read with its own shape."""

from fuzz.mutations import mutated, pick
from multimodal.recordings import audio, pictures, stored, video

import batchwell as bw
from batchwell.store.storage import MemoryStorage

VIDEOS = {"mp4": "libx264", "mkv": "libx264", "ts": "libx264", "avi": "mpeg4", "webm": "libvpx"}
AUDIOS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "m4a": "aac", "opus": "libopus"}
HEAD_BYTES = 600
"""A container's own fields lie mostly at its ends."""


def prepare(folder):
    images = pictures(15, 16, 16)
    files = [(bw.Video(), video(folder / f"v.{s}", c, images=images)) for s, c in VIDEOS.items()]
    files += [(bw.Audio(), audio(folder / f"a.{s}", c, seconds=0.2)) for s, c in AUDIOS.items()]

    def case(rng):
        kind, path = pick(rng, files)
        size = len(file := path.read_bytes())
        file = mutated(
            rng, file, *pick(rng, [(0, size), (0, HEAD_BYTES), (size - HEAD_BYTES, size)])
        )
        reader = stored(MemoryStorage(), kind, file)[0]
        assert reader.raw() == file
        start = int(rng.integers(len(reader)))
        assert reader[start : start + 5].shape == (min(len(reader) - start, 5), *reader.shape[1:])
        return f"read {path.suffix}"

    return case
