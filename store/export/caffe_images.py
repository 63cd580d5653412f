"""Images as a Datum must hold them, for Caffe to see what batchwell shows."""

import io
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import PIL.Image

from batchwell.store.cells import Bytes
from batchwell.store.errors import OptionError, whole
from batchwell.store.images import cell, pillow
from batchwell.store.images.limits import MAX_PIXELS, TOO_LARGE
from batchwell.store.sources.orientation import orientation_of

JPEG_QUALITY = 95
"""OpenCV's default, and so that of `convert_imageset`."""


@dataclass(frozen=True)
class Look:
    """Upright, 8-bit, and all gray or all colour, since Caffe's batch has one channel count."""

    size: tuple[int, int] | None = None
    gray: bool = False
    encoded: bool = False

    def __post_init__(self) -> None:
        if self.size is None:
            return
        if not isinstance(self.size, tuple | list) or len(self.size) != 2:
            raise OptionError(f"resize is (height, width), not {self.size!r}.")
        height, width = (whole("A side of resize", side) for side in self.size)
        if height * width > MAX_PIXELS:
            raise OptionError(f"resize: {TOO_LARGE}")

    def apply(self, data: memoryview, facts: Any) -> tuple[bytes | Bytes, tuple[int, ...]]:
        """An image's cell as a file or as BGR planes, and the shape that Caffe will find."""
        original = cell.pixels(data, facts)
        pixels = self._converted(pillow.to_8_bit(original))
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)[::-1]
        if not self.encoded:
            return planes, planes.shape
        file = data[: facts["file_bytes"]].tobytes()
        unchanged = (pixels.shape, pixels.dtype) == (original.shape, original.dtype)
        if file and unchanged and _is_plain(file):
            return file, planes.shape
        quality = JPEG_QUALITY if file.startswith(b"\xff\xd8") else None
        return pillow.save(pixels, "jpeg", quality), planes.shape

    def _converted(self, pixels: Any) -> Any:
        if self.gray != (pixels.ndim == 2):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if self.gray else cv2.COLOR_GRAY2RGB)
        if self.size is None:
            return pixels
        # Caffe's own filter, so that a net sees in training what it will see when deployed.
        return cv2.resize(pixels, tuple(self.size[::-1]), interpolation=cv2.INTER_LINEAR)


def _is_plain(file: bytes) -> bool:
    """Whether Caffe, which heeds no EXIF and keeps all channels, decodes `file` as we do."""
    with PIL.Image.open(io.BytesIO(file)) as image:
        return (
            image.format in ("JPEG", "MPO", "PNG")
            and image.mode in ("L", "RGB")
            and not image.has_transparency_data
            and orientation_of(file) == 1
        )
