"""Checking an audio file, and decoding given samples of a stored one."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.store.errors import DataError
from batchwell.store.media.cell import Cell, Index, Stored
from batchwell.store.media.cut_off import refuse_cut_off
from batchwell.store.media.ffmpeg import av, new_decoder, opened, packets_of, parameters_of
from batchwell.store.media.packets import PacketReader, PacketWriter

Floats: TypeAlias = NDArray[np.float32]

_LEAD_S = {
    "flac": 0, "alac": 0, "wavpack": 0, "vorbis": 0.2, "mp2": 0.2, "mp3": 0.2, "aac": 0.6,
    "opus": 0.6,
}  # fmt: skip
"""How much a decoder must hear before it gives what it would have from the file's start."""
_NEVER_FORGET, _EXACT_S = ("aac", "opus"), 30
"""These only come near it: AAC's noise generator runs on. So a clip is decoded from its start."""
_MP3_RESERVOIR_BYTES, _MP3_HEADER_BYTES = 511, 38
_FILTER_SAMPLES = 32
"""More than the resampler looks to each side, in samples of the lower rate."""


def index_audio(file: bytes, record: np.dtype[Any]) -> Stored:
    """Decodes it all, since nothing else counts the samples exactly."""
    writer, counts, skips, forms = PacketWriter(file), [0], {}, set()
    with opened(file, "audio") as stream:
        refuse_cut_off(file, stream.container.format.name)
        decoder, codec = parameters_of(stream), stream.codec_context.codec.canonical_name
        lead_s = 0 if codec.startswith("pcm_") else _LEAD_S.get(codec)
        for number, packet in enumerate(chain(packets_of(stream), [None])):
            frames = stream.codec_context.decode(packet)
            forms |= {(frame.sample_rate, frame.layout.nb_channels) for frame in frames}
            counts.append(sum(frame.samples for frame in frames))
            if packet is not None and lead_s is not None:
                writer.add(packet)
                for data in packet.iter_sidedata():
                    if data.data_type == "skip_samples":
                        skips[str(number)] = bytes(data).hex()
                    elif data.data_type in ("new_extradata", "param_change"):
                        lead_s = None
        if not (samples := sum(counts)):
            raise DataError("The file's audio has no samples.")
        if len(forms) > 1:
            raise DataError(f"The file changes its sample rate or channels: {sorted(forms)}.")
        [(rate, channels)] = forms
        if samples < (stated := _stated_samples(file, stream, rate)):
            raise DataError(f"The file is cut off: it has {samples} samples of {stated}.")
    index, patches = Index({"decoder": None}, {}), b""
    if lead_s is not None and not counts[-1]:
        tables, patches = writer.finish()
        notes = {"decoder": decoder, "lead_samples": round(lead_s * rate), "skips": skips}
        index = Index(notes, tables | {"packet_sample": np.cumsum(counts[:-1])})
    facts = {"samples": samples, "sample_rate": rate, "channels": channels}
    return Stored.of(file, patches, index, record, duration=samples / rate, **facts)


def _stated_samples(file: bytes, stream: Any, rate: int) -> int:
    """How many samples a header promises at least. Other files' durations are guesses."""
    stated = round((stream.duration or 0) * stream.time_base * rate)
    match stream.container.format.name:
        case "flac":
            return int(stated)
        case "mp3":
            tags = 0  # ID3 states its size in bytes of seven bits.
            if file.startswith(b"ID3"):
                tags = sum(byte << 7 * place for place, byte in enumerate(file[9:5:-1]))
            if any(name in file[tags : tags + 64] for name in (b"Xing", b"Info")):
                return int(stated) - 2 * 1152  # Encoders differ on what they count.
    return 0


def samples_at(cell: Cell, start: int, stop: int) -> Floats:
    """Samples `start` to `stop`, of which there is at least one."""
    out = np.empty((stop - start, cell.facts["channels"]), np.float32)
    try:
        if cell.index.notes["decoder"] and _fill(out, start, _sought(cell, start, stop)):
            return out
    except av.FFmpegError:  # A decoder may need more of the container than its parameters.
        pass
    if not _fill(out, start, _plain(cell)):
        raise DataError("The file gives fewer samples than when it was written.")
    return out


def _fill(out: Floats, start: int, frames: Iterable[tuple[int, Any]]) -> bool:
    """Copies from frames, each after the number of its first sample. False if they end early."""
    for first, frame in frames:
        at = first - start
        if at + frame.samples <= 0:
            continue
        raw = frame.to_ndarray()
        raw = raw.T if frame.format.is_planar else raw.reshape(frame.samples, -1)
        if raw.shape[1] != out.shape[1]:
            return False
        part = out[max(at, 0) : at + len(raw)]
        part[...] = raw[max(-at, 0) :][: len(part)]
        if raw.dtype.kind == "u":
            part -= 128
        if raw.dtype.kind != "f":
            part *= 2.0 ** (1 - 8 * raw.itemsize)
        if at + len(raw) >= len(out):
            return True
    return False


def _plain(cell: Cell) -> Iterator[tuple[int, Any]]:
    at = 0
    with opened(cell.file(), "audio") as stream:
        for packet in chain(packets_of(stream), [None]):
            for frame in stream.codec_context.decode(packet):
                yield at, frame
                at += frame.samples


def _sought(cell: Cell, start: int, stop: int) -> Iterator[tuple[int, Any]]:
    """Ends early if a packet does not give as many samples as in a full decode."""
    notes, starts = cell.index.notes, cell.index.tables["packet_sample"]
    first, last = (starts.searchsorted([start, stop - 1], "right") - 1).tolist()
    run = range(_lead_packet(cell.index, first), last + 1)
    decoder = new_decoder(notes["decoder"])
    for packet in PacketReader(cell, [run]).packets(run):
        number, packet.pts = packet.pts, None
        if skip := notes["skips"].get(str(number)):
            kind = av.packet.packet_sidedata_type_from_literal("skip_samples")
            data = av.packet.PacketSideData(kind, len(skip) // 2)  # type: ignore[call-arg]
            data.update(bytes.fromhex(skip))
            packet.set_sidedata(data)
        frames = decoder.decode(packet)
        at, end = starts[number : number + 2].tolist()
        if number >= first and end > at:
            if sum(frame.samples for frame in frames) != end - at:
                return
            for frame in frames:
                yield at, frame
                at += frame.samples


def _lead_packet(index: Index, first: int) -> int:
    """Where decoding must begin for packet `first` to come out right."""
    if not (lead := index.notes["lead_samples"]):
        return first
    starts = index.tables["packet_sample"]
    decoder = index.notes["decoder"]
    if decoder["name"] in _NEVER_FORGET and starts[first] < _EXACT_S * decoder["sample_rate"]:
        return 0
    packet = min(int(starts.searchsorted(starts[first] - lead)), first) - 2
    if decoder["name"].startswith("mp3"):
        owed = _MP3_RESERVOIR_BYTES  # A frame's data may lie in the frames before it.
        while owed > 0 and (packet := packet - 1) > 0:
            owed -= max(int(index.tables["packet_bytes"][packet]) - _MP3_HEADER_BYTES, 1)
    return max(packet, 0)


def resampled_at(cell: Cell, start: int, stop: int, rate: int, *, mono: bool) -> Floats:
    """Samples `start` to `stop` of the whole audio at `rate`, with silence around it."""
    own, length = int(cell.facts["sample_rate"]), int(cell.facts["samples"])
    # The two rates' samples coincide once a period. Starting there keeps the filter's phase.
    period_in, period_out = own // math.gcd(own, rate), rate // math.gcd(own, rate)
    margin = -(-_FILTER_SAMPLES // min(period_in, period_out)) if rate != own else 0
    first, end = start // period_out - margin, -(-stop // period_out) + margin
    low, high = first * period_in, end * period_in
    samples = samples_at(cell, max(low, 0), min(high, length))
    if mono and samples.shape[1] > 1:
        samples = (sum(samples.T[1:], samples.T[0]) / np.float32(samples.shape[1]))[:, None]
    if rate == own:
        return samples
    samples = np.pad(samples, [(max(-low, 0), max(high - length, 0)), (0, 0)])
    window = slice(start - first * period_out, stop - first * period_out)
    return np.stack([_resampled(channel, own, rate)[window] for channel in samples.T], axis=1)


def _resampled(channel: Floats, own: int, rate: int) -> Floats:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(channel)[None], "flt", "mono")
    frame.sample_rate = own
    resampler = av.AudioResampler(rate=rate, threads=1)
    frames = resampler.resample(frame) + resampler.resample(None)
    return np.concatenate([frame.to_ndarray()[0] for frame in frames], dtype=np.float32)
