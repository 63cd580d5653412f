"""Checking a video file, and learning which packet gives which frame.

Where timestamps can be trusted they tell, and only the first frames are decoded. Any other file is
decoded once in full.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints
from batchwell.store.errors import DataError
from batchwell.store.media.cell import Cell, Index, Stored
from batchwell.store.media.cut_off import refuse_cut_off
from batchwell.store.media.ffmpeg import opened, packets_of, parameters_of
from batchwell.store.media.frames import Painter, frames_at, in_sequence
from batchwell.store.media.packets import PacketWriter

_TIMED_FORMATS = {"mov", "matroska", "mpegts", "flv"}
_FRAME_A_PACKET = {"h264", "hevc", "vp9", "av1"}
_SEEKABLE = _FRAME_A_PACKET | {
    "vp8", "mpeg1video", "mpeg2video", "mpeg4", "msmpeg4v2", "msmpeg4v3", "h263", "h263p", "flv1",
    "wmv1", "wmv2", "wmv3", "vc1", "theora", "ffv1", "png", "cfhd", "qtrle",
}  # fmt: skip
"""Codecs that keep nothing across a keyframe. So do those whose every frame is one."""
_LASTING_SIDE_DATA = {"palette", "new_extradata", "param_change"}
_HEAD_PACKETS = 12
_REORDER_PACKETS = 32
_NO_TIME = -(2**62)
_PACKET = np.dtype([("tick", "i8"), ("ticks", "i8"), ("key", "?"), ("shown", "?")])


class Survey(NamedTuple):
    """What reading a stream's packets tells, without decoding them."""

    packets: NDArray[Any]
    tables: dict[str, NDArray[Any]]
    patches: bytes
    decoder: dict[str, Any] | None
    trusted: bool
    open_ended: bool
    tick_s: float
    frame_s: float

    @property
    def first_key(self) -> int:
        """Errors before this packet are no damage: a broadcast is recorded from anywhere."""
        return int(self.packets["key"].argmax()) if self.open_ended else 0


class Decoding(NamedTuple):
    """What decoding some packets gave: each frame's packet, the keyframes, and two frames."""

    order: Ints
    keys: Ints
    first: Any
    last: Any


def index_video(file: bytes, record: np.dtype[Any]) -> Stored:
    survey = _survey(file)
    if survey.trusted and (stored := _by_timestamps(file, survey, record)):
        return stored
    if (whole := _decode(file, survey)) is None:
        raise DataError("The file's video has no frame that decodes.")
    if survey.decoder and len(set(whole.order.tolist()) - {-1}) == len(whole.order):
        keys = whole.keys[survey.packets["key"][whole.order[whole.keys]]]
        stored = _stored(file, survey, record, whole.first, whole.order, (whole.order[keys], keys))
        if _gives(stored, {0: whole.first, len(whole.order) - 1: whole.last}):
            return stored
    return _stored(file, survey, record, whole.first, whole.order, None)


def _survey(file: bytes) -> Survey:
    with opened(file, "video") as stream:
        format, context = stream.container.format.name.partition(",")[0], stream.codec_context
        refuse_cut_off(file, format)
        codec, stills = context.codec.canonical_name, context.codec.intra_only
        writer, rows, seekable, intact = PacketWriter(file), [], stills or codec in _SEEKABLE, True
        for packet in packets_of(stream):
            writer.add(packet)
            tick = packet.dts if format == "avi" else packet.pts  # AVI stores no other time.
            time = (_NO_TIME if tick is None else tick, packet.duration or 0)
            rows.append((*time, packet.is_keyframe, not packet.is_discard))
            # An unfinished download has holes of zeros.
            intact = intact and not packet.is_corrupt and any(memoryview(packet)[:8])
            if any(data.data_type in _LASTING_SIDE_DATA for data in packet.iter_sidedata()):
                seekable = False
        if not rows:
            raise DataError("The file's video has no frames.")
        packets = np.array(rows, _PACKET)
        timed = stills or (format in _TIMED_FORMATS and codec in _FRAME_A_PACKET)
        # Decoding H.264 in 4:4:4 can depend on a note from the encoder in the first frame.
        usual = context.field_order <= 1 and "High 4:4:4" not in str(stream.profile)
        trusted = seekable and timed and intact and (stills or usual)
        return Survey(
            packets,
            *writer.finish(),
            decoder=parameters_of(stream) if seekable else None,
            trusted=trusted and _plausible(packets, reordered=context.has_b_frames),
            open_ended=format not in ("mov", "matroska"),
            tick_s=float(stream.time_base),
            frame_s=1 / float(stream.guessed_rate or 25),
        )


def _plausible(packets: NDArray[Any], *, reordered: bool) -> bool:
    """Whether the timestamps look like the order in which a decoder gives the frames."""
    ticks, keys = packets["tick"], packets["key"]
    if reordered and (np.diff(ticks) > 0).all():  # A muxer that knew nothing of B-frames.
        return False
    return bool(keys[0] and (ticks == np.maximum.accumulate(ticks))[keys].all() and _sorts(ticks))


def _sorts(ticks: Ints) -> bool:
    """Whether these times all differ, and are out of order no further than B-frames put them."""
    order = ticks.argsort(kind="stable")
    near = abs(order - np.arange(len(order))).max() <= _REORDER_PACKETS
    return bool(near and ticks.min() > _NO_TIME and np.diff(ticks[order]).all())


def _by_timestamps(file: bytes, survey: Survey, record: np.dtype[Any]) -> Stored | None:
    """The stored form if the first frames bear the timestamps out, or else None."""
    ticks = survey.packets["tick"]
    order = ticks.argsort()
    order = order[survey.packets["shown"][order]]
    if not len(order):
        return None
    count = order[0] + _HEAD_PACKETS
    head = _decode(file, survey, count)
    if head is None or not np.array_equal(head.order, order[order < count]):
        return None
    if head.first.interlaced_frame and not survey.packets["key"].all():  # Fields may be packets.
        return None
    keys = np.flatnonzero(survey.packets["key"])
    starts = (keys, ticks[order].searchsorted(ticks[keys]))
    stored = _stored(file, survey, record, head.first, order, starts)
    expected = {0: head.first}
    if survey.open_ended:  # Only the last packet's frame can show that the file is cut off.
        expected.setdefault(int(order.argmax()), None)
    return stored if _gives(stored, expected) else None


def _decode(file: bytes, survey: Survey, packets: int | None = None) -> Decoding | None:
    order: list[int] = []
    keys, first = [], None
    with opened(file, "video") as stream:
        for frame in in_sequence(stream, survey.first_key, packets):
            if frame.is_corrupt:
                raise DataError(f"The file is damaged or cut off at frame {len(order)}.")
            if frame.key_frame:
                keys.append(len(order))
            order.append(-1 if frame.pts is None else frame.pts)
            first = first or frame
    return Decoding(np.array(order), np.array(keys, np.int64), first, frame) if order else None


def _gives(stored: Stored, expected: dict[int, Any]) -> bool:
    """Whether seeking gives these frames, by number. None stands for any frame."""
    cell = Cell(stored.read, stored.facts, stored.contents)
    painter, shape = Painter([False] * 3), (stored.facts["height"], stored.facts["width"], 3)
    try:
        found = list(frames_at(cell, np.array(list(expected))))
    except DataError:
        return False
    ours, theirs = np.empty((2, *shape), np.uint8)
    return all(
        plain is None or np.array_equal(painter.paint(frame, ours), painter.paint(plain, theirs))
        for frame, plain in zip(found, expected.values(), strict=True)
    )


def _stored(
    file: bytes,
    survey: Survey,
    record: np.dtype[Any],
    first: Any,
    order: Ints,
    keys: tuple[Ints, Ints] | None,
) -> Stored:
    """`keys` has each keyframe's packet and first frame. Without them, reads do not seek."""
    ticks, tick_s, duration = _timing(survey, order)
    turn = _turn(first)
    decoder = None if keys is None else survey.decoder
    notes = {"decoder": decoder, "first_key": survey.first_key, "tick_s": tick_s, "turn": turn}
    tables, patches = {"frame_tick": ticks}, b""
    if keys is not None:
        patches = survey.patches
        tables |= survey.tables
        tables |= {"frame_packet": order, "key_packet": np.r_[0, keys[0]]}
        tables["key_frame"] = np.r_[0, keys[1]]
    height, width = (first.width, first.height) if turn[0] else (first.height, first.width)
    facts = {"duration": duration, "frames": len(order), "height": height, "width": width}
    return Stored.of(file, patches, Index(notes, tables), record, **facts)


def _timing(survey: Survey, order: Ints) -> tuple[Ints, float, float]:
    """Each frame's time in ticks from the first, a tick's length, and the duration."""
    shown = survey.packets[order]
    if not _sorts(shown["tick"]):
        return np.arange(len(order)), survey.frame_s, len(order) * survey.frame_s
    ticks = np.sort(shown["tick"]) - shown["tick"].min()
    last = max(shown["ticks"][-1], 0) or ticks[-1] / max(len(ticks) - 1, 1)
    return ticks, survey.tick_s, (ticks[-1] + last) * survey.tick_s or survey.frame_s


def _turn(frame: Any) -> list[bool]:
    """How `Painter` sets the frame upright, to the nearest quarter turn."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return [False] * 3
    a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
    return [True, b < 0, c < 0] if abs(b) > abs(a) else [False, d < 0, a < 0]
