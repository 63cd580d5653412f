"""Hands samples to a torchvision pipeline, v1 or v2, in the form that it expects."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.seeding import instances_of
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

_TAKE_PIL = {"ToTensor", "PILToTensor", "ToImage", "Lambda"}
_TAKE_TENSORS = {
    "ConvertImageDtype",
    "GaussianNoise",
    "LinearTransformation",
    "Normalize",
    "RandomErasing",
    "ToDtype",
    "ToPILImage",
}


@dataclass(frozen=True, repr=False)
class Torchvision(Wrapper):
    """Calls `pipeline(image)`, or with boxes or masks `pipeline(image, boxes, *masks)`.

    `pil` says whether images go in as PIL images or as tensors. By default the pipeline's own
    transforms decide.
    """

    pil: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if library_of(self.pipeline) == "albumentations":
            raise OptionError(f"{self} is given albumentations' own. Use T.Albumentations.")
        if not callable(self.pipeline) or isinstance(self.pipeline, type | Transform):
            raise OptionError(
                f"Torchvision takes one transform, such as a Compose, not {self.pipeline!r}."
            )
        if self.pil is not None:
            self._flag("pil")

    def check(self, targets: Targets) -> None:
        super().check(targets)
        if followers := targets.boxes + targets.masks:
            call = getattr(self.pipeline, "forward", self.pipeline)
            try:
                inspect.signature(call).bind(*targets.images, *followers)
            except (TypeError, ValueError):
                raise OptionError(
                    f"{self} takes an image alone, so {followers[0]!r} cannot follow. Use "
                    f"torchvision.transforms.v2, or if it moves no pixels, on={targets.images}."
                ) from None

    def start(self, targets: Targets) -> Apply:
        import_module("torch")  # So that it is seeded even if the pipeline imports it late.
        if targets.boxes:
            _sanitize_all_fields()
        pil = _takes_pil(self.pipeline) if self.pil is None else self.pil
        return partial(self._apply, targets, pil)

    def _apply(
        self, wanted: Targets, pil: bool, sample: Sample, reseed: Callable[[], None]
    ) -> Sample:
        targets, done = wanted.within(sample), {}
        if wanted.masks or wanted.boxes:
            reseed()
            return self._together(targets, pil, sample)
        for name in targets.images:  # v1 takes one at a time, and each gets the same draws.
            reseed()
            done[name] = as_image(self.pipeline(_image(sample[name], pil)))
        return done

    def _together(self, targets: Targets, pil: bool, sample: Sample) -> Sample:
        from torchvision import tv_tensors

        first, *others = targets.images
        # The boxes come second, which is where torchvision looks for their labels.
        given = {first: _image(sample[first], pil)}
        given |= {name: _target(sample[name], sample[first].shape[:2]) for name in targets.boxes}
        given |= {name: tv_tensors.Mask(_signed(sample[name])) for name in targets.masks}
        given |= {name: _image(sample[name], pil) for name in others}
        for name in () if pil else targets.images:
            given[name] = tv_tensors.Image(given[name])
        made = self.pipeline(*given.values())
        made = made if len(given) > 1 else [made]
        if not isinstance(made, tuple | list) or len(made) != len(given):
            raise TypeError(f"The pipeline must return {list(given)}, not a {type(made).__name__}.")
        done = dict(zip(given, made, strict=True))
        done |= {name: as_image(done[name]) for name in targets.images}
        done |= {name: _mask(done[name], sample[name].dtype) for name in targets.masks}
        return done | {name: as_boxes(done[name]) for name in targets.boxes}


def _leaves(pipeline: Any) -> Iterator[Any]:
    is_sequential = type(pipeline).__name__ == "Sequential"
    inner = pipeline if is_sequential else getattr(pipeline, "transforms", None)
    if inner is None or not hasattr(inner, "__iter__"):
        yield pipeline
    else:
        yield from (leaf for transform in inner for leaf in _leaves(transform))


def _takes_pil(pipeline: object) -> bool:
    """The first transform that cares decides. `ToDtype` would pass a PIL image on unchanged."""
    for leaf in _leaves(pipeline):
        if library_of(leaf) != "torchvision" or type(leaf).__name__ in _TAKE_PIL:
            return True
        if type(leaf).__name__ in _TAKE_TENSORS:
            return False
    return True


def _image(pixels: NDArray[Any], pil: bool) -> Any:
    """Floats are a tensor in any case, as no PIL image holds them in colour."""
    import torch

    pixels = np.atleast_3d(pixels)
    if pil and pixels.dtype == np.uint8:
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(2, 0, 1)


def _signed(mask: NDArray[Any]) -> NDArray[Any]:
    """PyTorch has few operations for uint16."""
    return mask.astype(np.int32 if mask.dtype == np.uint16 else mask.dtype)


def _mask(made: object, given: np.dtype[Any]) -> NDArray[Any]:
    mask = as_array(made)
    return mask.astype(given) if given == np.uint16 and mask.dtype == np.int32 else mask


def _target(row: Mapping[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    import torch
    from torchvision import tv_tensors

    target = {key: torch.from_numpy(array.copy()) for key, array in as_boxes(row).items()}
    boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size)
    return target | {"boxes": boxes}


def _sanitize_all_fields() -> None:
    """Left alone, `SanitizeBoundingBoxes` drops a box's label and keeps its other fields."""
    from torchvision.transforms import v2

    for sanitize in instances_of(v2.SanitizeBoundingBoxes):
        getter = partial(_fields, sanitize.labels_getter)
        v2.SanitizeBoundingBoxes.__init__(sanitize, sanitize.min_size, sanitize.min_area, getter)


def _fields(their_getter: object, inputs: Any) -> list[Any]:
    """The plain tensors beside the boxes, and any others that the user's `labels_getter` names."""
    import torch

    theirs = their_getter(inputs) if callable(their_getter) else None
    fields = [theirs] if isinstance(theirs, torch.Tensor) else list(theirs or ())
    for target in inputs if isinstance(inputs, tuple | list) else [inputs]:
        if isinstance(target, Mapping) and "boxes" in target:
            tensors = [value for value in target.values() if type(value) is torch.Tensor]
            fields += [field for field in tensors if field.shape[:1] == target["boxes"].shape[:1]]
    return fields
