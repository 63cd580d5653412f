"""The classes' colours, and masks and boxes drawn in them."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from batchwell.store.columns import Boxes, ColumnType, Label

PALETTE = (
    "#4cc9f0", "#ffb703", "#ff6b8b", "#52d98b", "#b794ff", "#ff8c42",
    "#2dd4bf", "#e9e45a", "#f48fe0", "#7aa2ff", "#b5e04a", "#d9a77c",
)  # fmt: skip
"""Light enough for black text on each."""

_MASK_OPACITY = 115
_CLEAR = len(PALETTE)


class Classes:
    """Names and colours. A name has one colour in all columns, however each numbers it."""

    def __init__(self, kinds: Iterable[ColumnType[Any]]) -> None:
        named = [kind for kind in kinds if isinstance(kind, Label | Boxes)]
        # Boxes go first, so that their class n has the colour of a mask's number n.
        named.sort(key=lambda kind: isinstance(kind, Label))
        names = (name for kind in named for name in kind.names)
        self._places = {name: place for place, name in enumerate(dict.fromkeys(names))}

    def of(self, kind: Label | Boxes, number: int) -> tuple[str, str]:
        name = kind.names[number] if 0 <= number < len(kind.names) else str(number)
        return name, PALETTE[self._places.get(name, number) % len(PALETTE)]


def is_drawn(kind: ColumnType[Any]) -> bool:
    """Whether it holds boxes that lie on a picture."""
    return isinstance(kind, Boxes) and kind.dimensions == 2


def coloured(mask: NDArray[Any], size: tuple[int, int]) -> Image.Image:
    """At that width and height. 0 and the dtype's top, the usual "ignore", are transparent."""
    rows, columns = (
        ((np.arange(new) + 0.5) * (old / new)).astype(np.int64)
        for old, new in zip(mask.shape, size[::-1], strict=True)
    )
    image = Image.fromarray(_places(mask.take(rows, 0).take(columns, 1)))
    image.putpalette(bytes.fromhex("".join(PALETTE).replace("#", "") + "000000"))
    image.info["transparency"] = _CLEAR
    return image


def legend(mask: NDArray[Any]) -> list[tuple[int, str | None, float]]:
    """Each number in a mask, with its colour if it has one, and its share of the pixels."""
    numbers, pixels = np.unique(mask, return_counts=True)
    colours = [(*PALETTE, None)[place] for place in _places(numbers)]
    return list(zip(numbers.tolist(), colours, (pixels / mask.size).tolist(), strict=True))


def draw_mask(picture: Image.Image, mask: NDArray[Any]) -> None:
    """Tints an RGB picture in place."""
    tint = coloured(mask, picture.size).convert("RGBA")
    picture.paste(tint, mask=tint.getchannel("A").point([0, *[_MASK_OPACITY] * 255]))


def draw_boxes(
    picture: Image.Image,
    row: Mapping[str, Any],
    size: tuple[int, int],
    kind: Boxes,
    classes: Classes,
) -> None:
    """Draws in place the boxes of an image whose own width and height are `size`."""
    pen, (width, height) = ImageDraw.Draw(picture), picture.size
    places = np.reshape(row["boxes"], (-1, 2, 2)) * [width / size[0], height / size[1]]
    for place, number in zip(places, np.asarray(row["labels"]).tolist(), strict=True):
        left, top, right, bottom = place.clip(0, [width - 1, height - 1]).ravel().tolist()
        name, colour = classes.of(kind, number)
        pen.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=2)
        draw_tag(pen, (left, max(top - 13, 0)), printable(name, number), colour)


def draw_tag(pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, colour: str) -> None:
    """Draws text on a patch of colour, 14 pixels high."""
    right = at[0] + pen.textlength(text, _font()) + 5
    pen.rectangle((*at, right, at[1] + 13), colour)
    pen.text((at[0] + 3, at[1]), text, "black", _font())


def printable(name: str, number: int) -> str:
    """Pillow's own font has only ASCII."""
    return name[:40] if name.isascii() and name.isprintable() else f"class {number}"


def _places(numbers: NDArray[Any]) -> NDArray[np.uint8]:
    ignored = 65535 if numbers.dtype == np.uint16 else 255
    places = np.where((numbers == 0) | (numbers == ignored), _CLEAR, numbers % len(PALETTE))
    return places.astype(np.uint8)


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(11)
