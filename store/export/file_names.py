"""Names for exported files that stay inside their folder, and apart on any file system."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count

MAX_PART_BYTES, MAX_PATH_BYTES = 255, 1024

_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".gif": rb"GIF8[79]a",
    ".bmp": rb"BM.{4}\0{4}",
    ".tif": rb"II[*+]\0|MM\0[*+]",
    ".webp": rb"RIFF.{4}WEBP",
    ".jp2": rb"\0\0\0\x0cjP  ",
    ".pnm": rb"P[1-6]\s",
    ".avif": rb".{4}ftypavi[fs]",
    ".wav": rb"RIFF.{4}WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".m4a": rb".{4}ftypM4A ",
    ".mov": rb".{4}ftypqt  ",
    ".mp4": rb".{4}ftyp",
    ".avi": rb"RIFF.{4}AVI ",
    ".webm": rb"\x1a\x45\xdf\xa3.{0,40}webm",
    ".mkv": rb"\x1a\x45\xdf\xa3",
    ".npy": rb"\x93NUMPY",
    ".pdf": rb"%PDF-",
}
_KINDS = re.compile(b"|".join(b"(%s)" % one for one in _SIGNATURES.values()), re.DOTALL)
# Surrogates from \udc80 to \udcff stand for the bytes of a name that is not UTF-8.
_UNSAFE = re.compile(r"[\\/\0\ud800-\udc7f\udd00-\udfff]")


def suffix_of(file: bytes) -> str:
    """The suffix for a file's content, or .bin."""
    match = _KINDS.match(file)
    return list(_SIGNATURES)[match.lastindex - 1] if match and match.lastindex else ".bin"


def safe_part(name: str) -> str:
    """`name` as one step of a path."""
    name = _UNSAFE.sub("_", name) if name.strip(".") else "_" * (len(name) or 1)
    if len(_encoded(name)) <= MAX_PART_BYTES:
        return name
    stem, suffix = _split(name)
    return _cut(stem) + suffix


class FileNames:
    """Gives out relative paths. None is another's, or another's folder, even ignoring case."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._files, self._folders = set(map(_key, reserved)), set[str]()

    def claim(self, wish: str, mark: object) -> str:
        """`wish` where that is safe and free. Otherwise a name like it, perhaps with `mark`."""
        *folders, name = [safe_part(p) for p in wish.split("/") if p not in ("", ".")] or ["_"]
        if len(_encoded("/".join(folders))) > MAX_PATH_BYTES:
            folders = folders[:1]
        above = ""
        for folder in folders:
            above = next(p for p in _choices(above, folder, "") if _key(p) not in self._files)
            self._folders.add(_key(above))
            above += "/"
        keyed = ((path, _key(path)) for path in _choices(above, name, mark))
        path, key = next(p for p in keyed if p[1] not in self._files and p[1] not in self._folders)
        self._files.add(key)
        return path


def _choices(above: str, name: str, mark: object) -> Iterator[str]:
    yield above + name
    stem, suffix = _split(name)
    yield f"{above}{_cut(stem)}~{mark}{suffix}"
    yield from (f"{above}{_cut(stem)}~{mark}~{n}{suffix}" for n in count(2))


def _split(name: str) -> tuple[str, str]:
    stem, suffix = posixpath.splitext(name)
    return (stem, suffix) if len(_encoded(suffix)) <= 16 else (name, "")


def _cut(stem: str) -> str:
    return _encoded(stem)[:200].decode(errors="ignore")


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _key(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()
