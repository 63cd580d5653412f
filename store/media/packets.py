"""Finding a stream's packets in its file, and getting them back without a demuxer.

Packets are grouped into pieces: ranges of the file, each with a checksum. Most containers keep a
packet in one run of bytes, so its place is enough. MPEG-TS and Ogg scatter it among their own
headers. Such a piece gets a patch: its packets, compressed with the piece as the dictionary, which
leaves little but a list of what to copy. So no container needs code of its own.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from batchwell.store.format.blocks import checksum
from batchwell.store.media.cell import Cell, checked
from batchwell.store.media.ffmpeg import av

_PIECE_BYTES = 1 << 16
_GAP_BYTES = 1 << 19
"""Reading through a gap of this size costs less than another request."""
_REQUEST_BYTES = 1 << 25


class PacketWriter:
    """Takes the packets of a stream in order, and notes where each lies in `file`."""

    def __init__(self, file: bytes) -> None:
        self._file = file
        self._tables: dict[str, list[int]] = defaultdict(list, piece_packet=[0], piece_patch=[0])
        self._patches = bytearray()
        self._packets: list[bytes] = []
        self._places: list[int] = []  # As long as the piece's packets are all found.
        self._start = self._cursor = self._position = 0

    def add(self, packet: Any) -> None:
        # Packets of one page or block share its position, or have none, and follow each other.
        if packet.pos not in (None, self._position):
            self._cursor = self._position = packet.pos
        if self._packets and not 0 <= self._cursor - self._start < _PIECE_BYTES:
            self._end_piece(self._cursor)
        if not self._packets:
            self._start = self._cursor
        data = bytes(packet)
        if len(self._places) == len(self._packets):
            place = self._file.find(data[:32], self._cursor, self._cursor + _PIECE_BYTES)
            if place >= 0 and self._file.startswith(data, place):
                self._places.append(place)
                self._cursor = place
        self._cursor += len(data)
        self._packets.append(data)

    def finish(self) -> tuple[dict[str, NDArray[Any]], bytes]:
        """The index's tables, and the patches."""
        self._end_piece(len(self._file))
        tables = {name: np.array(table, np.int64) for name, table in self._tables.items()}
        return tables, bytes(self._patches)

    def _end_piece(self, next_start: int) -> None:
        sizes, file = list(map(len, self._packets)), memoryview(self._file)
        if len(self._places) == len(sizes):
            ends = [place + size for place, size in zip(self._places, sizes, strict=True)]
            start, stop, patch = min(self._places), max(ends), b""
            gaps = [at - end for at, end in zip(self._places, [start, *ends], strict=False)]
        else:
            start = min(self._start, len(file))
            stop = min(max(next_start, start), start + _REQUEST_BYTES, len(file))
            compressor = zstandard.ZstdCompressor(dict_data=_dictionary(file[start:stop]))
            patch, gaps = compressor.compress(b"".join(self._packets)), [0] * len(sizes)
        self._patches += patch
        self._tables["packet_bytes"] += sizes
        self._tables["packet_gap"] += gaps
        for name, value in {
            "piece_start": start,
            "piece_stop": stop,
            "piece_checksum": _signed(checksum(file[start:stop])),
            "piece_packet": len(self._tables["packet_bytes"]),
            "piece_patch": len(self._patches),
            "piece_patch_checksum": _signed(checksum(patch)) if patch else 0,
        }.items():
            self._tables[name].append(value)
        self._packets, self._places = [], []


class PacketReader:
    """Gives runs of packets. Knowing them all in advance, it fetches near ones together."""

    def __init__(self, cell: Cell, runs: Iterable[range]) -> None:
        self._cell, self._tables = cell, cell.index.tables
        self._planned = {piece for run in runs for piece in self._pieces(run)}
        self._fetched: dict[int, tuple[memoryview, memoryview]] = {}

    def packets(self, run: range) -> Iterator[Any]:
        """Each has its number as its `pts`, which a decoder passes on to its frame."""
        for piece in self._pieces(run):
            data, at = self._data(piece), 0
            first, stop = self._tables["piece_packet"][piece : piece + 2].tolist()
            gaps = self._tables["packet_gap"][first:stop].tolist()
            sizes = self._tables["packet_bytes"][first:stop].tolist()
            for number, gap, size in zip(range(first, run.stop), gaps, sizes, strict=False):
                at += gap + size
                if number >= run.start:
                    packet = av.Packet(size)  # A copy has the zeros after it that decoders need.
                    packet.update(data[at - size : at])
                    packet.pts = number
                    yield packet

    def _pieces(self, run: range) -> range:
        first, last = self._tables["piece_packet"].searchsorted([run[0], run[-1]], "right")
        return range(first - 1, last)

    def _data(self, piece: int) -> memoryview:
        if piece not in self._fetched:
            self._fetch(piece)
        data, patch = self._fetched[piece]
        checked(data, int(self._tables["piece_checksum"][piece]), "file")
        if expected := int(self._tables["piece_patch_checksum"][piece]):
            decompressor = zstandard.ZstdDecompressor(_dictionary(data))
            return memoryview(decompressor.decompress(checked(patch, expected, "index")))
        return data

    def _fetch(self, first: int) -> None:
        starts, stops, patches = (self._tables[f"piece_{x}"] for x in ("start", "stop", "patch"))
        pieces, start, stop = [first], int(starts[first]), int(stops[first])
        for piece in sorted(later for later in self._planned if later > first):
            near = start <= int(starts[piece]) <= stop + _GAP_BYTES
            if not near or stop - start > _REQUEST_BYTES:
                break
            pieces.append(piece)
            stop = max(stop, int(stops[piece]))
        data = self._cell.read(start, stop)
        low, high = int(patches[first]), int(patches[pieces[-1] + 1])
        base = int(self._cell.facts["file_bytes"])
        patch = self._cell.read(base + low, base + high) if high > low else memoryview(b"")
        self._fetched = {
            piece: (
                data[int(starts[piece]) - start : int(stops[piece]) - start],
                patch[int(patches[piece]) - low : int(patches[piece + 1]) - low],
            )
            for piece in pieces
        }


def _dictionary(data: memoryview) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)
