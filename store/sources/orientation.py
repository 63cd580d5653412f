"""Caffe ignores the EXIF orientation of an encoded Datum, and batchwell honours that of a file."""

# Without one of these there is no orientation, and Pillow would decode a PNG to find that out.
_MARKS = (b"Exif", b"eXIf", b"EXIF", b"exif", b"Orientation")
_UPRIGHT_SEGMENT = bytes.fromhex(
    "ffe1 0022 457869660000"  # APP1, its length, and "Exif".
    "4d4d002a 00000008 0001"  # A big-endian directory of one entry.
    "0112 0003 00000001 00010000 00000000"  # Orientation is 1.
)


def orientation_of(file: bytes) -> int:
    from batchwell.store.images import pillow

    return pillow.orientation(file) if any(mark in file for mark in _MARKS) else 1


def as_stored(file: bytes) -> bytes:
    """A file that shows as Caffe shows this one. It is `file` itself, unless EXIF turns that."""
    if (turn := orientation_of(file)) == 1:
        return file
    if file.startswith(b"\xff\xd8"):  # The first EXIF segment counts, so every byte can stay.
        return file[:2] + _UPRIGHT_SEGMENT + file[2:]
    from batchwell.store.images import pillow

    turn_back = {6: 8, 8: 6}.get(turn, turn)
    return pillow.save(pillow.upright(pillow.decode(file), turn_back), None, None)
