"""Whether a file ends before its container says. FFmpeg plays what there is without a word."""

import struct

from batchwell.store.errors import DataError

_UNKNOWN_BYTES = 0x7FFF0000
"""A program that writes to a pipe cannot know the size, and states one from here up."""


def refuse_cut_off(file: bytes, format: str) -> None:
    """`format` is FFmpeg's name for the container."""
    match format.partition(",")[0]:
        case "mov":
            needed = _boxes_end(file)
        case "matroska":
            needed = _segment_end(file)
        case "avi":
            needed = _chunks_end(file, 0, "<", b"RIFF")
        case "wav":
            needed = _chunks_end(file, 12, "<", b"data")
        case "aiff":
            needed = _chunks_end(file, 12, ">", b"SSND")
        case "ogg":
            page = file.rfind(b"OggS")
            count = int.from_bytes(file[page + 26 : page + 27])
            needed = page + 27 + count + sum(file[page + 27 : page + 27 + count])
        case "mpegts" if file[:377:188] == b"GGG":
            needed = len(file) + -len(file) % 188
        case "mpegts" if file[4:389:192] == b"GGG":  # A camcorder stamps each packet with a time.
            needed = len(file) + -len(file) % 192
        case _:
            return
    if needed > len(file):
        raise DataError(f"The file is cut off: it has {len(file)} bytes of at least {needed}.")


def _boxes_end(file: bytes) -> int:
    """Where MP4's last box of substance ends. Phones append data that is no box."""
    at = end = 0
    while at + 16 <= len(file):
        size, name, large = struct.unpack_from(">I4sQ", file, at)
        if (size := large if size == 1 else size) < 8:
            break
        at += size
        if name in (b"mdat", b"moov", b"moof"):
            end = at + 8 * (name == b"moof")  # Its samples follow it.
    return end


def _chunks_end(file: bytes, at: int, byte_order: str, wanted: bytes) -> int:
    end = 0
    while at + 8 <= len(file):
        name, size = struct.unpack_from(f"{byte_order}4sI", file, at)
        if not 0 < size < _UNKNOWN_BYTES:
            break
        if name == wanted:
            end = at + 8 + size
        at += 8 + size + size % 2
    return end


def _segment_end(file: bytes) -> int:
    """Matroska is a header and a segment, each a 4-byte id, a size of varying width, and data."""
    at = 0
    for _ in range(2):
        width = 9 - int.from_bytes(file[at + 4 : at + 5]).bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(file[at + 4 : at + 4 + width]) & unknown
        if size == unknown:  # A live recording.
            return 0
        at += 4 + width + size
    return at
