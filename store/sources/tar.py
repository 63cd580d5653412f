"""Finds the files in a tar archive from its headers. `tarfile` takes several times as long."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from batchwell.store.errors import DataError, NotFoundError
from batchwell.store.storage import Storage

BLOCK = 512
REMOTE_WINDOW_BYTES = 4 << 20
LOCAL_WINDOW_BYTES = 4 << 10
MAX_EXTRA_BYTES = 1 << 20
"""The most that an extended header, or the padding after the end, may take."""

_FILES = (b"0", b"\0", b"7")
_BODILESS = (b"1", b"2", b"3", b"4", b"5", b"6")
_PAX_RECORD = re.compile(rb"(\d{1,7}) ([^=]+)=")
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


class Member(NamedTuple):
    name: str
    offset: int
    size: int


class Archive:
    """One pass over an archive. Remote ones are read in large pieces, and local ones in small."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name
        self.path = f"{storage.location}/{name}"
        self._window_bytes = REMOTE_WINDOW_BYTES if storage.is_remote else LOCAL_WINDOW_BYTES
        self._window, self._start = b"", 0

    def read(self, offset: int, size: int) -> bytes:
        """Short where the archive ends."""
        if not self._start <= offset <= self._start + len(self._window) - size:
            window = self._storage.read(self._name, offset, max(size, self._window_bytes))
            if window is None:
                raise NotFoundError(f"There is no shard at {self.path}.")
            self._window, self._start = window, offset
        return self._window[offset - self._start : offset - self._start + size]

    def members(self) -> Iterator[Member]:
        """The regular files, in order. An archive without its closing block is an error."""
        at, stated = 0, dict[bytes, bytes]()
        while header := self._header(at):
            kind, body = header[156:157], at + BLOCK
            size = 0 if kind in _BODILESS else self._size(header, stated.get(b"size"), at)
            if kind in (b"x", b"L", b"K"):  # These describe the next member.
                if size > MAX_EXTRA_BYTES:
                    raise DataError(
                        f"{self.path} has an extended header of {size:,} bytes at byte {at}, "
                        "past the limit of 1 MiB. Pack it without extended attributes."
                    )
                if kind == b"x":
                    stated.update(self._pax_fields(body, size))
                elif kind == b"L":
                    stated[b"path"] = self.read(body, size)
            else:
                if kind == b"S" or (stated and any(b"GNU.sparse." in key for key in stated)):
                    raise DataError(f"{self.path} holds a sparse file. Pack it without --sparse.")
                if kind in _FILES:
                    name = _up_to_null(stated.get(b"path", b"")) or _name_in(header)
                    yield Member(name.decode(errors="surrogateescape"), body, size)
                stated.clear()
            at = body + size + -size % BLOCK
        # A download that was given its full size up front, and then stopped, ends in zeros.
        rest = self.read(at, MAX_EXTRA_BYTES + 1)
        if len(rest) > MAX_EXTRA_BYTES or rest.strip(b"\0"):
            raise DataError(f"{self.path} goes on after its end at byte {at}. Fetch it again.")

    def _header(self, at: int) -> bytes | None:
        header = self.read(at, BLOCK)
        if len(header) == BLOCK:
            # Adler-32 starts with the sum of the bytes, plus one, and modulo this prime.
            total = zlib.adler32(header[:148] + b"        " + header[156:]) & 0xFFFF
            stated = header[148:156].strip(b" \0")
            if not stated.strip(b"01234567") and (int(stated or b"0", 8) + 1) % 65521 == total:
                return header
            if not header.strip(b"\0"):
                return None
        if at == 0 and header.startswith(_COMPRESSED):
            raise DataError(
                f"{self.path} is compressed, so its rows cannot be read in any order. "
                "Make it a plain .tar first, as with gunzip."
            )
        if len(header) < BLOCK:
            raise DataError(f"{self.path} is cut off before byte {at + BLOCK}. Fetch it again.")
        raise self._damaged(at)

    def _pax_fields(self, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
        """Each record leads with its length, since a value may hold anything, a newline too."""
        text, at = self.read(offset, size).rstrip(b"\0"), 0
        while at < len(text):
            record = _PAX_RECORD.match(text, at)
            end = at + int(record[1]) if record else at
            if not record or end <= record.end() or text[end - 1 : end] != b"\n":
                raise self._damaged(offset + at)
            yield record[2], text[record.end() : end - 1]
            at = end

    def _size(self, header: bytes, stated: bytes | None, at: int) -> int:
        try:
            if header[124] == 0x80:
                size = int.from_bytes(header[125:136])
            else:
                size = int(stated) if stated else int(header[124:136].rstrip(b" \0") or b"0", 8)
        except ValueError:
            size = -1
        if not 0 <= size < 1 << 48:
            raise self._damaged(at)
        return size

    def _damaged(self, at: int) -> DataError:
        return DataError(f"{self.path} is not a tar file, or is damaged at byte {at}.")


def _name_in(header: bytes) -> bytes:
    name = _up_to_null(header[:100])
    if header[345] and header[257:263] == b"ustar\0":
        return _up_to_null(header[345:500]) + b"/" + name
    return name


def _up_to_null(text: bytes) -> bytes:
    return text.partition(b"\0")[0]
