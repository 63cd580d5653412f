"""What the wrappers of other libraries' pipelines share."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from batchwell.layers.transforms.base import Transform
from batchwell.store.errors import OptionError

Sample: TypeAlias = dict[str, Any]
Apply: TypeAlias = Callable[[Sample, Callable[[], None]], Sample]
"""Takes a sample's targets, and the function that starts its random draws afresh."""

_WRAPPERS = {
    "albumentations": "Albumentations",
    "torchvision": "Torchvision",
    "torch": "Torchvision",
}


class Targets(NamedTuple):
    """The columns that a pipeline works on."""

    images: list[str]
    masks: list[str]
    boxes: list[str]

    def within(self, names: Collection[str]) -> "Targets":
        return Targets(*([name for name in kind if name in names] for kind in self))


@dataclass(frozen=True, repr=False)
class Wrapper(Transform):
    """A pipeline that holds the GIL and uses global random state, so worker processes run it."""

    pipeline: Any

    def __repr__(self) -> str:
        return f"{type(self).__name__}({name_of(self.pipeline)})"

    def check(self, targets: Targets) -> None:
        """Refuses a pipeline that cannot take these columns."""
        if len(targets.boxes) > 1:
            raise OptionError(
                f"{self} moves one column of boxes, and {targets.boxes} are loaded. Give it on=."
            )

    def start(self, targets: Targets) -> Apply:
        """Runs once in each worker, whose copy of the pipeline it may change."""
        raise NotImplementedError


def name_of(pipeline: object) -> str:
    return getattr(pipeline, "__name__", type(pipeline).__name__)


def library_of(thing: object) -> str | None:
    """The library that `thing` or a base class of it is from, if its transforms need a wrapper."""
    homes = {str(getattr(x, "__module__", "")) for x in (thing, *type(thing).__mro__)}
    libraries = {home.partition(".")[0] for home in homes}
    return next((library for library in _WRAPPERS if library in libraries), None)


def refuse_unwrapped(thing: object) -> None:
    if library := library_of(thing):
        raise OptionError(
            f"{name_of(thing)} is from {library}, whose random state all threads share. "
            f"Wrap it, as in transforms=[T.{_WRAPPERS[library]}(pipeline)]."
        )


def as_array(value: object) -> NDArray[Any]:
    """A tensor, a PIL image or an array, as an array that may be written to."""
    if _is_tensor(value):
        tensor: Any = value
        value = tensor.detach().numpy()
    return np.require(np.asarray(value), requirements="W")


def as_image(value: object) -> NDArray[Any]:
    """What a pipeline made of an image, as (H, W, C). A tensor has its channels first."""
    if not (isinstance(value, Image.Image | np.ndarray) or _is_tensor(value)):
        raise TypeError(f"The pipeline must return one image, not a {type(value).__name__}.")
    if (array := as_array(value)).ndim not in (2, 3):
        raise ValueError(f"The pipeline must return one image, not the shape {array.shape}.")
    return np.moveaxis(array, 0, -1) if _is_tensor(value) and array.ndim == 3 else array


def as_boxes(row: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """A dict of boxes and their fields, as arrays. An empty list of boxes gets its second axis."""
    arrays = {key: as_array(value) for key, value in row.items()}
    return arrays | {"boxes": arrays["boxes"].astype(np.float32).reshape(-1, 4)}


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)
