"""Decoding given frames of a stored video."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, cast

import numpy as np

from batchwell.store.cells import Bytes, Ints
from batchwell.store.errors import DataError
from batchwell.store.media.cell import Cell
from batchwell.store.media.ffmpeg import av, decoding, new_decoder, opened, packets_of
from batchwell.store.media.packets import PacketReader


class Painter:
    """Turns decoded frames into upright RGB, by their own colour range and matrix."""

    def __init__(self, turn: list[bool]) -> None:
        """`turn` says whether to transpose, and then whether to flip each axis: down, across."""
        self._turn = turn
        self._reformatter = av.video.reformatter.VideoReformatter()

    def paint(self, frame: Any, out: Bytes) -> Bytes:
        """Fills `out`, which is (height, width, 3)."""
        out[...] = self.pixels(frame, *out.shape[:2])
        return out

    def pixels(self, frame: Any, height: int, width: int) -> Bytes:
        """(height, width, 3), scaled if the frame's size is another. It may have gaps."""
        transpose, down, across = self._turn
        size = (height, width) if transpose else (width, height)
        with decoding():
            rgb = self._reformatter.reformat(frame, *size, "rgb24", threads=1)
        pixels: Any = rgb.to_ndarray()
        if any(self._turn):
            import cv2  # numpy would move the pixels a byte at a time.

            pixels = cv2.transpose(pixels) if transpose else pixels
            if down or across:
                pixels = cv2.flip(pixels, -1 if down and across else int(across))
        return cast(Bytes, pixels)


def frames_at(cell: Cell, numbers: Ints, threads: int = 1) -> Iterator[Any]:
    """The decoded frames with these numbers, which rise."""
    done = 0
    with decoding():
        for frame in (_sought if cell.index.notes["decoder"] else _plain)(cell, numbers, threads):
            done += 1
            yield frame
    if done < len(numbers):
        raise DataError(f"Frame {numbers[done]} does not decode: the file came with damage.")


def decoded(decoder: Any, packets: Iterable[Any], first_key: int) -> Iterator[Any]:
    """The frames of numbered packets. A recording may begin with some that cannot be decoded."""
    for packet in chain(packets, [None]):
        try:
            yield from decoder.decode(packet)
        except av.InvalidDataError:
            if packet is None or packet.pts >= first_key:
                raise


def in_sequence(stream: Any, first_key: int, packets: int | None = None) -> Iterator[Any]:
    """A plain decode, of all packets or the first few. Each frame's `pts` is its packet."""

    def numbered() -> Iterator[Any]:
        for number, packet in zip(range(packets or 2**63 - 1), packets_of(stream), strict=False):
            packet.pts, packet.dts = number, None
            yield packet

    return decoded(stream.codec_context, numbered(), first_key)


def _plain(cell: Cell, numbers: Ints, threads: int) -> Iterator[Any]:
    wanted = set(numbers.tolist())
    with opened(cell.file(), "video") as stream:
        frames = in_sequence(stream, cell.index.notes["first_key"])
        for number, frame in zip(range(numbers[-1] + 1), frames, strict=False):
            if number in wanted:
                yield frame


def _sought(cell: Cell, numbers: Ints, threads: int) -> Iterator[Any]:
    tables = cell.index.tables
    packets = tables["frame_packet"][numbers]
    # A frame starts from the last keyframe that is shown no later: in an open GOP, the frames
    # that are stored after a keyframe and shown before it also need the one before.
    keys = tables["key_frame"].searchsorted(numbers, "right") - 1
    starts, stops = tables["key_packet"][keys], np.maximum.accumulate(packets) + 1
    cuts = [0, *(np.flatnonzero(starts[1:] > stops[:-1]) + 1), len(numbers)]
    runs = {range(starts[at], stops[end - 1]): (at, end) for at, end in pairwise(cuts)}
    reader = PacketReader(cell, runs)
    for run, (at, end) in runs.items():
        wanted = deque(packets[at:end].tolist())
        begun = yield from _run(cell, reader, run, wanted, threads)
        if wanted:
            # What the container calls a keyframe is not always one: then only the start is safe.
            run = range(tables["key_packet"][max(keys[at] - 1, 0)] if begun else 0, stops[-1])
            wanted.extend(packets[end:].tolist())
            yield from _run(cell, PacketReader(cell, [run]), run, wanted, 1)
            return


def _run(
    cell: Cell, reader: PacketReader, run: range, wanted: deque[int], threads: int
) -> Generator[Any, None, bool]:
    """Takes packets off `wanted` and gives their frames, as long as those are sure to be exact.

    It returns whether the run began with a true keyframe.
    """
    notes = cell.index.notes
    decoder = new_decoder(notes["decoder"], min(threads, len(run)))
    packets = reader.packets(run)
    if decoder.name == "h264":  # HEVC's "non-reference" frames may serve a higher layer.
        packets = _skipping(decoder, packets, {run.start, *wanted})
    begun = not run.start
    with suppress(av.InvalidDataError):
        for frame in decoded(decoder, packets, notes["first_key"]):
            begun = begun or (frame.pts == run.start and frame.key_frame)
            if not wanted or (begun and frame.is_corrupt):
                break
            if begun and frame.pts == wanted[0]:
                wanted.popleft()
                yield frame
    return begun


def _skipping(decoder: Any, packets: Iterable[Any], needed: set[int]) -> Iterator[Any]:
    """Has the decoder pass over frames that are not needed and that no other refers to."""
    for packet in packets:
        decoder.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
        yield packet
