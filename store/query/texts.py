"""Tests of text, made on its UTF-8 bytes. No character's bytes lie within another's."""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Bytes, Flags, Ints
from batchwell.store.columns import Text

_SCANNED_BYTES = 256
"""Past this many bytes of buffer for each row, a call for each row is faster than one scan."""
_SAMPLE = 64
_HASH_BITS, _ODD = 18, np.uint64(0x9E3779B97F4A7C15)


def compare(operation: Callable[[str, str], bool], left: Blobs | str, right: Blobs | str) -> Flags:
    if operation in (operator.eq, operator.ne):
        for texts, other in ((left, right), (right, left)):
            if isinstance(texts, Blobs) and isinstance(other, str):
                return _equals(texts, _encoded(other)) ^ (operation is operator.ne)
    if isinstance(left, str) and isinstance(right, str):
        return np.array(operation(left, right))
    sides = (repeat(t) if isinstance(t, str) else Text().decode(t) for t in (left, right))
    return np.fromiter(map(operation, *sides), bool)


def starts_with(texts: Blobs | str, part: Blobs | str) -> Flags:
    if isinstance(texts, str) or not isinstance(part, str):
        return compare(str.startswith, texts, part)
    wanted = _encoded(part)
    return _holding(texts.data, texts.starts, wanted, texts.facts["size"] >= len(wanted))


def ends_with(texts: Blobs | str, part: Blobs | str) -> Flags:
    if isinstance(texts, str) or not isinstance(part, str):
        return compare(str.endswith, texts, part)
    wanted = _encoded(part)
    places = _ends(texts) - len(wanted)
    return _holding(texts.data, places, wanted, places >= texts.starts)


def contains(texts: Blobs | str, part: Blobs | str) -> Flags:
    if isinstance(texts, str) or not (isinstance(part, str) and part and (span := _span(texts))):
        return compare(operator.contains, texts, part)
    wanted, (first, end) = _encoded(part), span
    places = max(end - first - len(wanted) + 1, 0)
    likely = texts.data[first:][:places] == wanted[0]
    likely &= texts.data[first + len(wanted) - 1 :][:places] == wanted[-1]
    hits = np.flatnonzero(likely) + first
    hits = np.append(hits[_matching(texts.data, hits, wanted)], end)
    # A hit may run from one text into the next.
    return hits[hits.searchsorted(texts.starts)] + len(wanted) <= _ends(texts)


def is_among(texts: Blobs | str, choices: Sequence[str]) -> Flags:
    if isinstance(texts, str):
        return np.array(texts in choices)
    found = np.zeros(len(texts), bool)
    for size, group in groupby(sorted(set(map(_encoded, choices)), key=len), len):
        if len(wanted := list(group)) <= 3:
            for choice in wanted:
                found |= _equals(texts, choice)
        elif len(rows := np.flatnonzero(texts.facts["size"] == size)):
            # A table of hashes rules most rows out, ten times as fast as the search would.
            choices_data = np.frombuffer(b"".join([*wanted, bytes(8)]), np.uint8)
            likely = np.zeros(1 << _HASH_BITS, bool)
            likely[_hashes(choices_data, np.arange(len(wanted)) * size, size)] = True
            rows = rows[likely[_hashes(texts.data, texts.starts[rows], size)]]
            known = np.sort(np.array(wanted, f"S{size}"))
            values = _windows(texts.data, known.dtype)[texts.starts[rows]]
            found[rows] = known.take(known.searchsorted(values), mode="clip") == values
    return found


def lengths(texts: Blobs | str) -> Ints:
    """In characters."""
    if isinstance(texts, str):
        return np.array(len(texts))
    if not (span := _span(texts)):
        return np.fromiter(map(len, Text().decode(texts)), np.int64)
    first, end = span
    sizes = texts.facts["size"].astype(np.int64)
    # The bytes from 0x80 to 0xBF continue a character.
    if len(later := np.flatnonzero(texts.data[first:end].view(np.int8) < -64) + first):
        sizes -= later.searchsorted(_ends(texts)) - later.searchsorted(texts.starts)
    return sizes


def _equals(texts: Blobs, wanted: bytes) -> Flags:
    return _holding(texts.data, texts.starts, wanted, texts.facts["size"] == len(wanted))


def _holding(data: Bytes, places: Ints, wanted: bytes, has_room: Flags) -> Flags:
    if wanted and np.count_nonzero(has_room) > _SAMPLE + len(places) // 8:
        # One byte of each is an eighth of the work of a word, so the most telling one goes first.
        start = np.frombuffer(wanted[:_SAMPLE], np.uint8)
        sample = places[:: len(places) // _SAMPLE, None] + np.arange(len(start))
        at = (data.take(sample, mode="clip") == start).sum(0).argmin()
        has_room = has_room & (data[at:].take(places, mode="clip") == start[at])
    rows, found = np.flatnonzero(has_room), np.zeros(len(places), bool)
    found[rows[_matching(data, places[rows], wanted)]] = True
    return found


def _matching(data: Bytes, places: Ints, wanted: bytes) -> Ints:
    """Which of `places` hold `wanted`."""
    which = np.arange(len(places))
    for at in range(0, len(wanted), 8):
        if not len(which):
            break
        piece = wanted[at : at + 8]
        same = _words(data[at:], places, len(piece)) == int.from_bytes(piece, "little")
        if not same.all():
            kept = np.flatnonzero(same)
            which, places = which[kept], places[kept]
    return which


def _hashes(data: Bytes, places: Ints, size: int) -> Ints:
    hashes = np.zeros(len(places), np.uint64)
    for at in range(0, size, 8):
        hashes = (hashes >> 29 ^ hashes ^ _words(data[at:], places, size - at)) * _ODD
    return (hashes >> 64 - _HASH_BITS).view(np.int64)


def _words(data: Bytes, places: Ints, size: int) -> NDArray[np.uint64]:
    """Up to 8 of the `size` bytes at each place, as a number. It reads into the data's slack."""
    words: NDArray[np.uint64] = _windows(data, np.dtype("<u8"))[places]
    return words if size >= 8 else words & np.uint64(256**size - 1)


def _windows(data: Bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The value of `dtype` that starts at each byte."""
    return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))


def _span(texts: Blobs) -> tuple[int, int] | None:
    """The stretch of their buffer that holds the texts, if it is worth scanning whole."""
    if not len(texts):
        return None
    first, end = int(texts.starts.min()), int(_ends(texts).max())
    return (first, end) if end - first <= _SCANNED_BYTES * len(texts) else None


def _ends(texts: Blobs) -> Ints:
    ends: Ints = texts.starts + texts.facts["size"]
    return ends


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
