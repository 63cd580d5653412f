"""Makes PNG files from their filtered lines."""

import struct
import zlib

import numpy as np

COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png_of(lines, channels, pieces=1):
    """Any bytes are sound lines, so long as each starts with a filter's number."""
    size = (lines.shape[1] - 1) // channels, len(lines)
    header = struct.pack(">IIBB3x", *size, 8, COLOUR_TYPES[channels])
    parts = np.array_split(np.frombuffer(zlib.compress(lines.tobytes()), np.uint8), pieces)
    chunks = [chunk(b"IHDR", header), *(chunk(b"IDAT", part.tobytes()) for part in parts)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + chunk(b"IEND", b"")


def any_lines(rng, height, width, channels):
    lines = rng.integers(rng.choice([2, 256]), size=(height, 1 + width * channels), dtype=np.uint8)
    lines[:, 0] = rng.integers(5, size=height)
    return lines
