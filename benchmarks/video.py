"""Seeking in video and audio, and their ingest: python benchmarks/video.py [VIDEO]

Without a file it makes ten minutes of 640x360 H.264, with a keyframe every two seconds.
"""

import shutil
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from harness import compare, fastest, race

import batchwell as bw

FRAMES, SEEKS = 10, 20


def make_video(path):
    """Encodes eight seconds of a pan over a texture, and repeats their packets."""
    noise = np.random.default_rng(0).integers(0, 256, (90, 200, 3), np.uint8)
    texture = cv2.resize(noise, (1200, 600), interpolation=cv2.INTER_CUBIC)
    short = path.with_name("short.mp4")
    with av.open(short, "w") as container:
        stream = container.add_stream("libx264", 30, options={"g": "60", "preset": "veryfast"})
        stream.width, stream.height, stream.thread_count = 640, 360, 1
        for at in range(240):
            turn = cv2.getRotationMatrix2D((300, 200), at / 20, 1) - [[0, 0, 60 + at], [0, 0, 80]]
            image = cv2.warpAffine(texture, turn, (640, 360))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return repeated(short, path)


def make_audio(path):
    short = path.with_name("short.m4a")
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 8 * 48000)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
    frame.sample_rate, frame.pts = 48000, 0
    with av.open(short, "w") as container:
        stream = container.add_stream("aac", 48000, layout="mono")
        container.mux(stream.encode(frame) + stream.encode())
    return repeated(short, path)


def repeated(short, path, repeats=75, seconds=8):
    with av.open(path, "w") as new:
        for repeat in range(repeats):
            with av.open(short) as old:
                stream = new.streams[0] if repeat else new.add_stream_from_template(old.streams[0])
                for packet in old.demux():
                    if packet.size and packet.pts >= 0:
                        shift = int(repeat * seconds / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        new.mux(packet)
    return path


def ingest(file, kind, path):
    def epoch():
        shutil.rmtree(path, ignore_errors=True)
        with bw.create(path, {"media": kind}).write() as writer:
            writer.append({"media": file})
        return file.stat().st_size // 1000

    return epoch


def ours(path, starts, count, *, cold):
    """A cold read opens the dataset, and finds no index in memory."""
    from batchwell.store.media.cell import _kept_index

    column = bw.open(path)["media"]

    def read(start):
        if cold:
            _kept_index.cache_clear()
        return (bw.open(path)["media"] if cold else column)[0, start : start + count]

    return lambda: sum(len(read(start)) == count for start in starts)


def bare_frames(file, time, threads):
    with av.open(file) as container:
        stream, reformatter = container.streams.video[0], av.video.reformatter.VideoReformatter()
        stream.thread_type = threads
        tick = round(time / stream.time_base) + (stream.start_time or 0)
        container.seek(tick, stream=stream)
        frames = islice((frame for frame in container.decode(stream) if frame.pts >= tick), FRAMES)
        return np.stack(
            [reformatter.reformat(f, format="rgb24", threads=1).to_ndarray() for f in frames]
        )


def bare_video(file, times, threads):
    return lambda: sum(len(bare_frames(file, time, threads)) == FRAMES for time in times)


def bare_audio(file, starts):
    def read(start):
        with av.open(file) as container:
            container.seek(start - 2048, stream=container.streams.audio[0])
            frames = islice(container.decode(audio=0), 50)
            return np.concatenate([frame.to_ndarray() for frame in frames], axis=1)

    return lambda: sum(read(start).shape[1] >= 48000 for start in starts)


def middle(length):
    return np.random.default_rng(0).integers(length // 3, 2 * length // 3, SEEKS).tolist()


def main(scratch, video=None):
    video = Path(video) if video else make_video(scratch / "long.mp4")
    sound, seen, heard = make_audio(scratch / "long.m4a"), scratch / "seen", scratch / "heard"
    ingest(video, bw.Video(), seen)()
    ingest(sound, bw.Audio(), heard)()
    reader = bw.open(seen)["media"][0]
    starts, samples = middle(len(reader)), middle(len(bw.open(heard)["media"][0]))
    times = reader.times[starts].tolist()
    clip = reader[starts[0] : starts[0] + FRAMES]
    same = np.array_equal(clip, bare_frames(video, times[0], "AUTO"))
    print(f"{reader}, {video.stat().st_size / 1e6:.0f} MB; the same pixels as PyAV's: {same}")
    rates = race(
        {
            "10 frames, cold": partial(ours, seen, starts, FRAMES, cold=True),
            "10 frames, warm": partial(ours, seen, starts, FRAMES, cold=False),
            "PyAV's seek, its default threads": partial(bare_video, video, times, "SLICE"),
            "PyAV's seek, frame threads": partial(bare_video, video, times, "AUTO"),
            "a second of AAC, cold": partial(ours, heard, samples, 48000, cold=True),
            "a second of AAC by PyAV's seek": partial(bare_audio, sound, samples),
            "ingest of the video, KB": partial(ingest, video, bw.Video(), scratch / "again"),
            "ingest of it as Bytes, KB": partial(ingest, video, bw.Bytes(), scratch / "bytes"),
        }
    )
    for name in ("10 frames, cold", "10 frames, warm"):
        compare(f"{name} / PyAV's seek", rates[name], fastest(rates, "PyAV"), "at least 0.83")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
