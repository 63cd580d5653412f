"""Finds the images under a folder."""

import os
from pathlib import Path
from typing import NamedTuple

from batchwell.store.errors import DataError

# Pillow's own list varies with its plug-ins, and has .h5, .mpg and .ps. HEIC and JPEG XL are here
# so that a photo which Pillow cannot open is reported, not passed over.
_SUFFIXES = frozenset(
    "apng avif bmp dds dib fits gif heic heif j2c j2k jfif jp2 jpc jpe jpeg jpf jpg jpx jxl mpo "  # noqa: SIM905
    "pbm pcx pfm pgm png pnm ppm psd qoi ras sgi tga tif tiff webp xbm xpm".split()
)
_LITTER = frozenset({"$RECYCLE.BIN", "@eaDir", "Thumbs.db", "__MACOSX", "desktop.ini"})


class Listing(NamedTuple):
    """Sorted POSIX paths, relative to the folder that was listed."""

    images: list[str]
    empty_folders: list[str]


def is_image_name(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _SUFFIXES


def list_images(root: Path) -> Listing:
    """All but hidden files and the litter of file managers. Links are followed, but not loops."""
    images, empty_folders = [], []
    pending: list[tuple[str, tuple[Path, ...]]] = [("", (root.resolve(),))]
    while pending:
        prefix, trail = pending.pop()
        if not (entries := _entries(root / prefix)):
            empty_folders.append(prefix.removesuffix("/"))
        for entry in entries:
            if not _is_folder(entry):
                if is_image_name(entry.name):
                    images.append(prefix + entry.name)
                continue
            real = Path(entry).resolve() if entry.is_symlink() else trail[-1] / entry.name
            if not any(above.is_relative_to(real) for above in trail):
                pending.append((f"{prefix}{entry.name}/", (*trail, real)))
    return Listing(sorted(images), sorted(empty_folders))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [e for e in entries if e.name[0] != "." and e.name not in _LITTER]
    except OSError as error:
        raise DataError(f"{folder} cannot be listed: {error.strerror}.") from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_symlink():
        return entry.is_dir()
    if is_image_name(entry.name):  # Saves a stat a file where all are links.
        return False
    # To pass over a class on a disk that is not mounted would renumber the others.
    if "." not in entry.name and not Path(entry).exists():
        raise DataError(f"{entry.path} is a link to nothing. Mend it, or remove it.")
    return Path(entry).is_dir()
