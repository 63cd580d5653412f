"""Whole images, through Pillow, or through OpenCV where Pillow lacks the depth."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from batchwell.store.cells import Bytes
from batchwell.store.columns.base import as_numpy, wrong_kind
from batchwell.store.errors import DataError
from batchwell.store.images import webp
from batchwell.store.images.limits import MAX_PIXELS, TOO_LARGE

_ARRAY_MODES = {"L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L", "I;16N"}
_MASK_FORMATS = {"PNG", "TIFF", "BMP", "GIF", None}
_BITS_PER_SAMPLE = 258


@contextmanager
def _opened(file: bytes | Image.Image) -> Iterator[Image.Image]:
    """The image, not yet decoded. Whatever goes wrong inside the block is a `DataError`."""
    try:
        image = file if isinstance(file, Image.Image) else Image.open(io.BytesIO(file))
        if image.format == "EPS":  # Pillow would run it as a program, in Ghostscript.
            raise UnidentifiedImageError
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image
    except Image.DecompressionBombError:
        raise DataError(TOO_LARGE) from None
    except UnidentifiedImageError:
        cause = "is not an image, or its header is damaged" if file else "is empty"
        raise DataError(f"The file {cause}.") from None
    except (DataError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on bad bytes.
        raise DataError(f"The image cannot be decoded: {error}.") from error


def _orientation(image: Image.Image) -> int:
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata spoils no pixel.
        return 1
    return int(found) if found in range(1, 9) else 1


def orientation(file: bytes) -> int:
    with _opened(file) as image:
        return _orientation(image)


def examine(
    file: bytes, *, verify: bool, keep_pixels: int
) -> tuple[tuple[int, int], NDArray[Any] | None]:
    """The upright height and width, and the pixels if there are at most `keep_pixels`.

    With `verify`, the whole image is decoded to prove that it can be.
    """
    if (array := webp.decode(file)) is not None:
        return array.shape[:2], array if array.size <= 3 * keep_pixels else None
    with _opened(file) as image:
        if verify and _is_deep_colour(image, file):
            return decode(file).shape[:2], None
        if verify or image.format != "JPEG":  # Other formats may change their size as they load.
            image.load()
        if image.width * image.height <= keep_pixels and not _is_deep_colour(image, file):
            array = _array_of(image)
            return array.shape[:2], array
        return image.size if _orientation(image) > 4 else image.size[::-1], None


def load(file: bytes) -> Image.Image:
    """The upright image, in its own mode."""
    with _opened(file) as image:
        image.load()
        if _orientation(image) > 1:
            ImageOps.exif_transpose(image, in_place=True)
        return image


def decode(file: bytes) -> NDArray[Any]:
    """The upright pixels, with their depth and channels. Palettes and CMYK become RGB."""
    if (array := webp.decode(file)) is not None:
        return array
    with _opened(file) as image:
        if _is_deep_colour(image, file):
            return _decode_deep(file, _orientation(image) if image.format == "PNG" else 1)
        return _array_of(image)


def indices(file: bytes | Image.Image) -> NDArray[Any]:
    """The upright numbers of a mask. A palette gives its indices, and not its colours."""
    with _opened(file) as image:
        format = "JPEG" if "jpeg" in str(image.info.get("compression")) else image.format
        if format not in _MASK_FORMATS:
            raise DataError(
                f"The mask is saved as {format}, which can change its class numbers. "
                "Save it as PNG from its source."
            )
        if len(image.getbands()) > 1:
            raise DataError(
                f"The mask is a picture in {image.mode}, and colours are no class numbers. "
                "Map them to numbers, or save it with a palette."
            )
        image.load()
        return upright(np.asarray(image), _orientation(image))


def stored_size(file: bytes) -> tuple[int, int]:
    """The height and width that the header gives."""
    with _opened(file) as image:
        return image.height, image.width


def _array_of(image: Image.Image) -> NDArray[Any]:
    image.load()  # First, because loading a TIFF turns it and drops its orientation.
    turn = _orientation(image)
    if image.mode not in _ARRAY_MODES:
        colour = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("L" if image.mode == "1" else colour)
    array = upright(np.asarray(image), turn)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def upright(array: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of stored pixels as EXIF's `orientation` says they are to be shown."""
    array = array.swapaxes(0, 1) if orientation > 4 else array
    return array[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]


def _is_deep_colour(image: Any, file: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(_BITS_PER_SAMPLE, ())
    return bool(image.format == "PNG" and file[24] == 16)


def _decode_deep(file: bytes, orientation: int) -> NDArray[Any]:
    import cv2

    array = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise ValueError("its 16-bit data is damaged")
    return upright(_swap_red_and_blue(array), orientation).copy()


def _encode_deep(array: NDArray[Any]) -> bytes:
    import cv2

    encoded, file = cv2.imencode(".png", _swap_red_and_blue(array))
    if not encoded:
        raise ValueError("the PNG encoder refuses its size")
    return file.tobytes()


def _swap_red_and_blue(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., [2, 1, 0, 3][: array.shape[2]]]


def as_array(image: object) -> NDArray[Any]:
    """The pixels of a PIL image or an array, if they can be stored without loss."""
    if isinstance(image, Image.Image):
        with _opened(image) as opened:
            image = _array_of(opened)
    if not hasattr(image, "__array__"):
        raise wrong_kind("a path, bytes, a PIL image or an array", image)
    array = as_numpy(image)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    channels = {"uint8": [(), (2,), (3,), (4,)], "uint16": [(), (3,), (4,)]}
    allowed = channels.get(array.dtype.name, [()] if array.dtype in ("int32", "float32") else [])
    if array.ndim < 2 or array.shape[2:] not in allowed or not array.size:
        raise DataError(
            "An image is uint8 or uint16 of shape (H, W), (H, W, 3) or (H, W, 4), or a gray int32 "
            f"or float32. This is {array.dtype} of shape {array.shape}."
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise DataError(TOO_LARGE)
    return array


def to_8_bit(array: NDArray[Any]) -> Bytes:
    """Gray (H, W) or RGB (H, W, 3), with depth scaled and alpha dropped."""
    if array.ndim == 3:
        array = array[..., 0] if array.shape[2] <= 2 else array[..., :3]
    if array.dtype == np.uint8:
        return array
    white = 1 if array.dtype.kind == "f" else 65535
    if not 0 <= array.min() <= array.max() <= white:
        raise DataError(
            f"The {array.dtype} image runs from {array.min()} to {array.max()}, and only 0 to "
            f"{white} scales to 8 bits. Store it in an Array column."
        )
    scaled: NDArray[Any] = array * np.float32(255 / white)
    return scaled.round().astype(np.uint8)


def shrunk(array: NDArray[Any], max_side: int | None) -> NDArray[Any]:
    """`array`, or an antialiased 8-bit copy whose longer side is `max_side`."""
    if max_side is None or max(array.shape[:2]) <= max_side:
        return array
    height, width = (
        max(round(side * max_side / max(array.shape[:2])), 1) for side in array.shape[:2]
    )
    image = Image.fromarray(to_8_bit(array))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def save(array: NDArray[Any], format: str | None, quality: int | None) -> bytes:
    """A file of the pixels: lossless, unless there is a `quality`."""
    out = io.BytesIO()
    try:
        if quality is not None:
            Image.fromarray(to_8_bit(array)).save(out, format, quality=quality)
        elif array.dtype == np.uint16 and array.ndim == 3:
            return _encode_deep(array)
        elif array.dtype.itemsize == 4:
            Image.fromarray(array).save(out, "tiff", compression="tiff_deflate")
        else:
            Image.fromarray(array).save(out, "png", compress_level=1)
    except (OSError, ValueError) as error:
        raise DataError(f"An image of shape {array.shape} cannot be saved: {error}.") from error
    return out.getvalue()
