"""Reads a JPEG's segments, up to a scan. Every length is checked before it is trusted."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.limits import MAX_PIXELS
from batchwell.store.native.jit import helper, routine

MAX_WIDTH = 16384
MIN_WIDTH = 5  # libjpeg upsamples a narrower image differently.
MAX_HEIGHT = 65500  # libjpeg's own limit.
AC = 4
"""Huffman tables 0 to 3 are for DC coefficients, and 4 to 7 for AC."""

HEADER = np.dtype(
    [
        *((name, "i8") for name in ("height", "width", "channels", "scan_at", "has_metadata")),
        ("interval", "i8"),  # MCUs between restart markers. Without any, all of them.
        ("across", "i8"),  # Luma blocks across and down an MCU. Chroma has one block each.
        ("down", "i8"),
        ("columns", "i8"),  # MCUs across and down the image.
        ("rows", "i8"),
        ("mcus", "i8"),
        ("blocks", "i8"),  # In an MCU.
        ("quant_at", "i8", 4),  # Where each table's class byte is, or 0.
        ("huffman_at", "i8", 8),
        ("quant_of", "i8", 3),  # Each channel's tables.
        ("dc_of", "i8", 3),
        ("ac_of", "i8", 3),
        *((name, "i8") for name in ("frame_at", "progressive")),
        ("scanned", "i8", 3),  # The scan's channels, and then -1.
        ("first", "i8"),  # Its band of coefficients.
        ("last", "i8"),
        ("shift", "i8"),  # How many low bits it leaves for later scans,
        ("refines", "i8"),  # and whether earlier ones brought the high bits.
        ("bits_due", "i1", (3, 64)),  # Each coefficient's last shift, or UNSEEN.
    ]
)
UNSEEN = -1
SOF0, SOF1, SOF2, DHT, RST0, EOI, SOS, DQT, DRI = b"\xc0\xc1\xc2\xc4\xd0\xd9\xda\xdb\xdd"
APP0, APP14, COM = 0xE0, 0xEE, 0xFE
JFIF, ADOBE = int.from_bytes(b"JFIF\0"), int.from_bytes(b"Adobe")
NOT_A_TABLE = 0xEC
"""The bits that are clear in a class byte, whose halves are a class, 0 or 1, and a slot, 0 to 3."""


class Window(NamedTuple):
    """A rectangle of pixels, or of MCUs."""

    top: int
    left: int
    height: int
    width: int


@helper
def number(file: Bytes, at: int, size: int) -> int:
    """A big-endian number of `size` bytes."""
    value = 0
    for byte in file[at : at + size]:
        value = value << 8 | byte
    return value


@helper
def channel_of(header: Any, block: int) -> int:
    """Which channel a block of an MCU belongs to."""
    return int(max(block + header.channels - header.blocks, 0))


@routine
def parse(file: Bytes, header: Any) -> bool:
    """Fills `header`. False for all but 8-bit gray or YCbCr, in one scan or else progressive."""
    header.has_metadata = header.interval = header.frame_at = 0
    header.bits_due[:] = UNSEEN
    header.quant_at[:] = header.huffman_at[:] = 0
    at, jfif, transform = 2, False, -1
    while at + 4 <= len(file) and file[at] == 0xFF:
        marker, body, at = file[at + 1], at + 4, at + 2 + number(file, at + 2, 2)
        size, fine = at - body, True
        if size < 0 or at > len(file):
            return False
        if marker == SOS:
            if header.frame_at == 0 or (header.progressive and header.interval):
                return False
            if not (_scan(file, body, at, header) and (header.progressive or is_complete(header))):
                return False
            header.interval = header.interval or header.mcus
            # Without either marker, libjpeg guesses the colour space from the channels' ids.
            is_ycbcr = jfif or transform == 1 or (transform < 0 and file[header.frame_at + 6] < 2)
            return bool(header.channels == 1 or is_ycbcr)
        if marker in (SOF0, SOF1, SOF2):
            fine = header.frame_at == 0 and _frame(file[body:at], header)
            header.frame_at, header.progressive = body, marker == SOF2
        elif marker == DQT:
            fine = _quant_tables(file, body, at, header)
        elif marker == DHT:
            fine = _huffman_tables(file, body, at, header)
        elif marker == DRI and size == 2:
            header.interval = number(file, body, 2)
        elif marker == APP0 and size >= 14 and number(file, body, 5) == JFIF:
            jfif = True
        elif APP0 <= marker < APP0 + 16:
            header.has_metadata = True
            if marker == APP14 and size >= 12 and number(file, body, 5) == ADOBE:
                transform = file[body + 11]
        else:
            fine = marker == COM
        if not fine:
            return False
    return False


@routine
def parse_next(file: Bytes, at: int, header: Any) -> bool:
    """Takes in the next scan of a progressive file, and the Huffman tables before it."""
    while at + 4 <= len(file) and file[at] == 0xFF:
        marker, body, at = file[at + 1], at + 4, at + 2 + number(file, at + 2, 2)
        if not body <= at <= len(file):
            return False
        if marker == SOS:
            return _scan(file, body, at, header)
        if marker != DHT or not _huffman_tables(file, body, at, header):
            return False
    return False


@routine
def is_complete(header: Any) -> bool:
    """Whether the scans so far have brought every bit. If not, libjpeg makes up the rest."""
    due = 0
    for channel in range(header.channels):
        for bits in header.bits_due[channel]:
            due |= bits
    return due == 0


@helper
def _frame(frame: Bytes, header: Any) -> bool:
    """Precision, height, width, channels, and for each an id, sampling and quantisation table."""
    if len(frame) not in (9, 15) or frame[0] != 8 or len(frame) != 6 + 3 * frame[5]:
        return False
    header.height, header.width = number(frame, 1, 2), number(frame, 3, 2)
    header.channels = frame[5]
    across, down = frame[7] >> 4, frame[7] & 15
    if not (1 <= across <= 2 and 1 <= down <= 2):
        return False
    if header.channels == 1:
        across = down = 1
    elif frame[10] != 0x11 or frame[13] != 0x11 or not frame[6] < frame[9] < frame[12]:
        return False
    header.across, header.down, header.blocks = across, down, across * down + header.channels - 1
    header.columns, header.rows = -(-header.width // (8 * across)), -(-header.height // (8 * down))
    header.mcus = header.rows * header.columns
    fits = MIN_WIDTH <= header.width <= MAX_WIDTH and 0 < header.height <= MAX_HEIGHT
    return bool(fits and header.height * header.width <= MAX_PIXELS)


@routine
def _scan(file: Bytes, at: int, end: int, header: Any) -> bool:
    """Channels, for each an id and its Huffman tables, then the band and its bits."""
    scan, frame = file[at:end], file[header.frame_at :]
    if len(scan) not in (6, 8, 10) or len(scan) != 4 + 2 * scan[0]:
        return False
    header.scan_at, header.first, header.last = end, scan[-3], scan[-2]
    header.refines, header.shift = scan[-1] >> 4, scan[-1] & 15
    if not header.first <= header.last < 64:
        return False
    if header.progressive and not _is_progression(header, scan[0]):
        return False
    header.scanned[:], found = -1, 0
    for channel in range(header.channels):
        if found < scan[0] and scan[1 + 2 * found] == frame[6 + 3 * channel]:
            if not _scan_channel(header, channel, frame[8 + 3 * channel], scan[2 + 2 * found]):
                return False
            header.scanned[found], found = channel, found + 1
    return bool(found == scan[0])


@helper
def _is_progression(header: Any, channels: int) -> bool:
    """DC stands alone, a band of AC is of one channel, and a refinement is of one bit."""
    band = header.last == 0 if header.first == 0 else channels == 1
    return bool(band and header.shift <= 13 and header.refines in (0, header.shift + 1))


@helper
def _scan_channel(header: Any, channel: int, quant: int, tables: int) -> bool:
    """False unless the channel has its tables, and the scan brings the bits that are next."""
    dc, ac, due = tables >> 4, tables & 15, header.bits_due[channel]
    if max(quant, dc, ac) > 3 or header.quant_at[quant] == 0:
        return False
    header.quant_of[channel], header.dc_of[channel], header.ac_of[channel] = quant, dc, AC + ac
    fine = header.first > 0 or header.refines > 0 or header.huffman_at[dc] > 0
    fine &= header.last == 0 or header.huffman_at[AC + ac] > 0
    for k in range(header.first, header.last + 1):
        fine &= due[k] == (header.refines or UNSEEN)
        due[k] = header.shift
    return bool(fine)


@helper
def _quant_tables(file: Bytes, at: int, end: int, header: Any) -> bool:
    """Each table is a class byte, then 64 steps of one byte, or in class 1 of two."""
    while at < end and file[at] & NOT_A_TABLE == 0:
        header.quant_at[file[at] & 3] = at
        at += 1 + (64 << (file[at] >> 4))
    return at == end


@routine
def _huffman_tables(file: Bytes, at: int, end: int, header: Any) -> bool:
    """Each table is a class byte, how many codes have each of 16 lengths, then their symbols."""
    while at + 17 <= end and file[at] & NOT_A_TABLE == 0:
        is_ac, symbols, free_codes = file[at] >> 4, 0, 1
        header.huffman_at[AC * is_ac + (file[at] & 3)] = at
        for count in file[at + 1 : at + 17]:
            symbols, free_codes = symbols + count, 2 * free_codes - count
            if free_codes < 1:  # The code of all ones is reserved.
                return False
        at += 17 + symbols
        if at > end or symbols > 256:
            return False
        for symbol in file[at - symbols : at]:
            if symbol > 11 and not is_ac:
                return False
    return at == end
