"""A picture of one batch, as the model will see it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from batchwell.layers.engine.contents import size_key
from batchwell.layers.engine.delivery import Batch
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Scale
from batchwell.store.columns import Boxes, Label, Mask, Schema
from batchwell.store.display import overlays
from batchwell.store.display.thumbnails import as_picture
from batchwell.store.errors import OptionError

if TYPE_CHECKING:
    from batchwell.layers.loader import Loader

MAX_SAMPLES, CLIP_FRAMES = 64, 4
SMALLEST_SIDE, LARGEST_SIDE = 128, 320

_GAP, _LINE = 6, 16
_BACKGROUND, _PLAIN = "#16181d", "#d5d9e0"


def preview(loader: "Loader") -> Image.Image:
    """The next batch's first 64 samples, with their masks, boxes and labels. It moves nothing.

    `Normalize` is undone. Each sample shows all its images, with its masks and boxes on the first,
    and a few frames of each clip.
    """
    kinds, recipe, batch = loader.setup.contents.kinds, loader.setup.recipe, loader.peek()
    if not (images := [name for name in recipe.channels if name in batch]):
        raise OptionError(f"A preview needs images or clips, and the batch has {list(batch)}.")
    valid = batch.get("_valid", np.ones(len(batch[images[0]]), bool))
    classes = overlays.Classes(loader.setup.source.schema.values())
    tiles, captions = [], []
    for at in np.flatnonzero(valid)[:MAX_SAMPLES].tolist():
        shown = [_restored(p, name, recipe) for name in images for p in _frames(batch[name][at])]
        tiles.append([_scaled(picture) for picture in shown])
        _annotate(tiles[-1][0], shown[0].size, batch, at, kinds, classes)
        captions.append(_caption(batch, at, kinds, classes))
    return _sheet(tiles, captions)


def _frames(value: NDArray[Any] | None) -> list[NDArray[Any]]:
    """An image, or frames from a clip's first to its last. A null is a black square."""
    if value is None:
        return [np.zeros((1, 1), np.uint8)]
    if np.ndim(value) < 4:
        return [value]
    return list(value[np.unique(np.linspace(0, len(value) - 1, CLIP_FRAMES).round().astype(int))])


def _restored(pixels: NDArray[Any], name: str, recipe: Recipe) -> Image.Image:
    earlier = [s.export for s in recipe.steps if isinstance(s, Scale) and name in s.columns]
    export = recipe.normalized.get(name, earlier[-1] if earlier else None)
    normalize = export.normalize if export else None
    pixels = np.atleast_3d(pixels)
    if normalize and pixels.dtype.kind == "f" and pixels.shape[2] == recipe.channels[name]:
        a, b = normalize.scaling(pixels.shape[2])
        pixels = np.nan_to_num(pixels / b + a).round().clip(0, 255).astype(np.uint8)
    return as_picture(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def _scaled(picture: Image.Image) -> Image.Image:
    """A tiny picture grows by a whole factor, so that its pixels stay sharp."""
    longer = max(picture.size)
    scale = min(math.ceil(SMALLEST_SIDE / longer), LARGEST_SIDE / longer)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BICUBIC)


def _annotate(
    tile: Image.Image,
    size: tuple[int, int],
    batch: Batch,
    at: int,
    kinds: Schema,
    classes: overlays.Classes,
) -> None:
    loaded = {name: kind for name, kind in kinds.items() if name in batch}
    for name, kind in loaded.items():
        # A function may have made something else of it, such as one plane for each class.
        if isinstance(kind, Mask) and np.ndim(batch[name][at]) == 2:
            overlays.draw_mask(tile, np.asarray(batch[name][at]))
    for name, kind in loaded.items():
        if isinstance(kind, Boxes) and overlays.is_drawn(kind):
            if isinstance(rows := batch[name], dict):  # Padded.
                row = {key: rows[key][at, : batch[size_key(name)][at]] for key in rows}
            else:
                row = rows[at]
            if isinstance(row, dict) and row.keys() >= {"boxes", "labels"}:
                overlays.draw_boxes(tile, row, size, kind, classes)


def _caption(
    batch: Batch, at: int, kinds: Schema, classes: overlays.Classes
) -> list[tuple[str, str]]:
    """A line and its colour for each label. A function may have made one no class number."""
    names = [name for name, kind in kinds.items() if isinstance(kind, Label) and name in batch]
    lines = []
    for name in names:
        kind, value = kinds[name], np.asarray(batch[name][at])
        text, colour = np.array2string(value, precision=2, threshold=6), _PLAIN
        if isinstance(kind, Label) and value.ndim == 0 and value.dtype.kind in "iu":
            text, colour = classes.of(kind, int(value))
            text = overlays.printable(text, int(value))
        lines.append((f"{name}: {text}" if len(names) > 1 else text, colour))
    return lines


def _sheet(tiles: list[list[Image.Image]], captions: list[list[tuple[str, str]]]) -> Image.Image:
    width = max(sum(picture.width + _GAP for picture in tile) for tile in tiles)
    picture_height = max(picture.height for tile in tiles for picture in tile)
    height = picture_height + _LINE * len(captions[0]) + _GAP
    columns = min(round(math.sqrt(len(tiles) * height / width)) or 1, len(tiles))
    size = columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP
    sheet = Image.new("RGB", size, _BACKGROUND)
    for at, (tile, caption) in enumerate(zip(tiles, captions, strict=True)):
        cell, left = Image.new("RGB", (width - _GAP, height - _GAP), _BACKGROUND), 0
        for picture in tile:
            cell.paste(picture, (left, picture_height - picture.height))
            left += picture.width + _GAP
        for line, (text, colour) in enumerate(caption):
            overlays.draw_tag(
                ImageDraw.Draw(cell), (0, picture_height + _LINE * line + 2), text, colour
            )
        sheet.paste(cell, (at % columns * width + _GAP, at // columns * height + _GAP))
    return sheet
