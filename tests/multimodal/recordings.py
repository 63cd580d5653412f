"""Real video and audio files, their plain decodes, and a source that watches its reads."""

from fractions import Fraction

import av
import numpy as np

import batchwell as bw
from batchwell.store.cells import Blobs
from batchwell.store.source import Source
from batchwell.store.view import View


def pictures(count, height=48, width=64):
    """A texture that moves, so that encoders use B-frames and no two frames are alike."""
    coarse = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4 + count, 3), "u1")
    texture = coarse.repeat(4, 0).repeat(4, 1)
    return [np.ascontiguousarray(texture[:, at : at + width]) for at in range(count)]


def video(
    path, codec="libx264", options=None, *, images=None, ticks=None, muxer=None, prepare=None,
    pix_fmt="yuv420p", paint=None,
):  # fmt: skip
    """`ticks` are the frames' times in 25ths of a second."""
    images = pictures(40) if images is None else images
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options={"g": "12", **(options or {})})
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt, context.thread_count = pix_fmt, 1
        if prepare:
            prepare(stream)
        for tick, image in zip(ticks or range(len(images)), images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame = frame.reformat(format=pix_fmt, threads=1, **(paint or {}))
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remuxed(source, path, change):
    """A copy of the first stream, with the packets that `change` makes of its list of them."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams[0])
        for packet in change([packet for packet in old.demux(old.streams[0]) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def all_frames(path):
    with av.open(str(path)) as container:
        frames = container.decode(video=0)
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in frames])


def sound(seconds, rate, channels):
    time = np.arange(int(seconds * rate)) / rate
    tones = [np.sin(2 * np.pi * (200 + 90 * c + 60 * time) * time) for c in range(channels)]
    noise = np.random.default_rng(0).normal(0, 0.02, (channels, len(time)))
    return (0.4 * np.array(tones) + noise).astype(np.float32)


def audio(path, codec, options=None, *, seconds=3, rate=48000, layout="stereo", muxer=None):
    with av.open(str(path), "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate, options=options, layout=layout)
        samples = sound(seconds, rate, stream.codec_context.layout.nb_channels)
        frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1).copy(), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode())
    return path


def all_samples(path):
    with av.open(str(path)) as container:
        resampler = av.AudioResampler("flt")
        frames = [out for frame in container.decode(audio=0) for out in resampler.resample(frame)]
        return np.concatenate([frame.to_ndarray().reshape(frame.samples, -1) for frame in frames])


def stored(location, kind, *values):
    """The column of a new dataset."""
    dataset = bw.create(location, {"media": kind})
    with dataset.write() as writer:
        writer.extend({"media": list(values)})
    return dataset["media"]


class Watched(Source):
    """One cell, whose `data` a test may damage. `reads` has the size of each request."""

    __module__ = "batchwell.tests"  # It stands for a store. A user's source is read whole.
    identity = "watched"

    def __init__(self, kind, value):
        cells: Blobs = kind.encode([value])
        self.schema, self.reads = {"media": kind}, []
        self.data, self.record = bytearray(cells.views()[0]), cells.facts[0]
        self.column = View(self)["media"]

    def __len__(self):
        return 1

    def read(self, column, rows):
        raise AssertionError("The whole cell was read.")

    def part_reader(self, column, row):
        def read(offset, size):
            self.reads.append(size)
            return bytes(self.data[offset : offset + size])

        return read, self.record
