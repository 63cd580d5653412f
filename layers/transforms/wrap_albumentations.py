"""Hands samples to an albumentations pipeline, under the names that it expects."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchwell.layers.transforms.wrapper import (
    Apply,
    Sample,
    Targets,
    Wrapper,
    as_array,
    as_boxes,
    as_image,
    library_of,
)
from batchwell.store.errors import OptionError

_PLACES = "_places"
"""A label field that numbers the boxes. Its own fields pass through float32, which spoils ids."""


@dataclass(frozen=True, repr=False)
class Albumentations(Wrapper):
    """Calls `pipeline(image=, mask=, bboxes=)`. Boxes need a `Compose` with `bbox_params`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if library_of(self.pipeline) != "albumentations" or isinstance(self.pipeline, type):
            raise OptionError(
                "Albumentations takes one of that library's transforms, such as a Compose, "
                f"not {self.pipeline!r}."
            )

    def check(self, targets: Targets) -> None:
        super().check(targets)
        if targets.boxes and _bbox_params(self.pipeline) is None:
            raise OptionError(
                f"{self} has no bbox_params, so {targets.boxes[0]!r} cannot follow. Give them to "
                f"its Compose, or if it moves no pixels, give on={targets.images + targets.masks}."
            )

    def start(self, targets: Targets) -> Apply:
        from albumentations import Compose

        compose = self.pipeline if isinstance(self.pipeline, Compose) else Compose([self.pipeline])
        if params := _bbox_params(compose):
            # Its transforms see one format whichever is named, so this changes no result.
            params.format = "pascal_voc"
            params.label_fields = [*(params.label_fields or ["labels"]), _PLACES]
        compose.add_targets({key: kind for key, (kind, _) in _keys(targets).items() if key != kind})
        return partial(_apply, compose, targets)


def _bbox_params(pipeline: object) -> Any:
    processor = getattr(pipeline, "processors", {}).get("bboxes")
    return processor.params if processor else None


def _keys(targets: Targets) -> dict[str, tuple[str, str]]:
    """For each keyword, the kind of target and its column. The first of a kind has its name."""
    return {
        f"_{kind}_{n}" if n else kind: (kind, name)
        for kind, names in [("image", targets.images), ("mask", targets.masks)]
        for n, name in enumerate(names)
    }


def _apply(compose: Any, wanted: Targets, sample: Sample, reseed: Callable[[], None]) -> Sample:
    targets = wanted.within(sample)
    keys = _keys(targets)
    given = {key: sample[name] for key, (_, name) in keys.items()}
    row = as_boxes(sample[targets.boxes[0]] if targets.boxes else {"boxes": []})
    if params := _bbox_params(compose):
        places = np.arange(len(row["boxes"]))
        given |= {key: row.get(key, row.get("labels", places)) for key in params.label_fields}
        given |= {"bboxes": row["boxes"], _PLACES: places}
    reseed()
    made = compose(**given)
    done: Sample = {
        name: (as_image if kind == "image" else as_array)(made[key])
        for key, (kind, name) in keys.items()
    }
    for name in targets.boxes:
        left = np.asarray(made[_PLACES], np.int64)
        done[name] = as_boxes({k: made["bboxes"] if k == "boxes" else row[k][left] for k in row})
    return done
