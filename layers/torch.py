"""PyTorch: `batches` for the engine's speed, and `Samples` for a DataLoader of your own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import PIL.Image

from batchwell.layers.engine.delivery import (
    Batch,
    Delivery,
    Output,
    Scalings,
    map_numbers,
    map_values,
    names_in,
    pick,
)
from batchwell.layers.loader import Loader, require_loader
from batchwell.layers.trainers import EpochStarts, refuse_second_sharding
from batchwell.store.columns import Image, column_names, column_of
from batchwell.store.errors import DataError, MissingExtraError, OptionError
from batchwell.store.images.pillow import to_8_bit
from batchwell.store.nulls import without_nulls
from batchwell.store.view import View

try:
    import torch
    from torch.utils.data import Dataset, IterableDataset, default_collate
except ModuleNotFoundError as error:
    raise MissingExtraError.of("torch") from error

__all__ = ["Batches", "Samples", "batches"]

_PRECISIONS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def batches(
    loader: Loader,
    *,
    device: str | int | torch.device = "cpu",
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = torch.contiguous_format,
    output: Output = None,
) -> "Batches":
    """The loader's batches as tensors on `device`, with images as NCHW in `memory_format`.

    `dtype` is that of normalised images. Iterate over the result, or give it to
    `DataLoader(batch_size=None)`. With `output`, such as `("image", "label")`, batches are tuples.
    """
    require_loader(loader)
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise OptionError(f'device is such as "cpu" or "cuda:0", not {device!r}.') from error
    recipe = loader.setup.recipe
    if dtype not in (None, *_PRECISIONS):
        raise OptionError(f"dtype is torch.float32, float16 or bfloat16, not {dtype!r}.")
    if dtype and not (recipe.normalized or recipe.has_functions):
        raise OptionError("dtype is for normalised images, and the loader has no Normalize.")
    if memory_format not in (torch.contiguous_format, torch.channels_last):
        raise OptionError(
            f"memory_format is torch.contiguous_format or channels_last, not {memory_format!r}."
        )
    images = tuple(recipe.channels), tuple(recipe.normalized)
    form = *images, dtype, memory_format == torch.channels_last
    if device.type != "cuda":
        return Batches(loader, _Tensors(device, *form), output)
    if not torch.cuda.is_available():
        raise OptionError(f"device is {str(device)!r}, and PyTorch finds no GPU.")
    index = torch.cuda.current_device() if device.index is None else device.index
    return Batches(loader, _CudaTensors(torch.device("cuda", index), *form), output)


class Batches(IterableDataset[Any]):
    """One pass is one epoch of the loader, whose `set_epoch` and state it shares."""

    batch_sampler = None  # Lightning expects one wherever it finds a `sampler`.

    def __init__(self, loader: Loader, delivery: Delivery, output: Output) -> None:
        self.loader, self._delivery, self._output = loader, delivery, output
        self.set_epoch, self.state_dict = loader.set_epoch, loader.state_dict
        self.sampler = EpochStarts(loader)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)
        self.sampler = EpochStarts(self.loader)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        refuse_second_sharding(self.loader)
        return (pick(batch, self._output) for batch in self.loader.deliver(self._delivery))


@dataclass(frozen=True)
class _Tensors(Delivery):
    device: torch.device
    images: tuple[str, ...]
    normalized: tuple[str, ...]
    dtype: torch.dtype | None
    channels_last: bool

    @property
    def channels_first(self) -> bool:
        return not self.channels_last

    @property
    def precision(self) -> str:
        return _PRECISIONS[self.dtype or torch.float32]

    def send(self, batch: Batch) -> Batch:
        tensors = self._on_cpu(batch)
        if self.device.type == "cpu":  # `to` would do nothing but release the GIL.
            return tensors
        return dict(map_values(lambda tensor: tensor.to(self.device), torch.Tensor, tensors))

    def _on_cpu(self, batch: Batch) -> Batch:
        tensors: Batch = map_numbers(torch.from_numpy, batch)
        for name in tensors.keys() & self.images if self.dtype or self.channels_last else ():
            tensors[name] = map_values(partial(self._image, name), torch.Tensor, tensors[name])
        return tensors

    def _image(self, name: str, image: torch.Tensor) -> torch.Tensor:
        """A view, unless a function made its floats."""
        if name in self.normalized and image.dtype == torch.uint16:
            image = image.view(torch.bfloat16)
        elif self.dtype and image.is_floating_point():
            image = image.to(self.dtype)
        return image.movedim(-1, -3) if self.channels_last else image

    def scaled(self, images: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        """`Normalize` on the device. It multiplies in float32, and rounds as it stores."""
        shifted = images - a
        out = torch.empty_like(images, dtype=self.dtype) if self.dtype else shifted
        return torch.mul(shifted, b, out=out)


@dataclass(frozen=True)
class _CudaTensors(_Tensors):
    @property
    def gpu(self) -> int:
        return self.device.index

    def send(self, batch: Batch) -> Batch:
        stream = _copy_stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            sent: Batch = map_values(self._start_copy, torch.Tensor, self._on_cpu(batch))
        # Waiting here keeps the pinned buffers out of the pool until the copies have read them,
        # and means that the consumer's stream, whichever it is, has nothing to wait for.
        stream.record_event(torch.cuda.Event(blocking=True)).synchronize()  # type: ignore[no-untyped-call]
        return sent

    def _start_copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.device, non_blocking=True)

    def receiver(self, scalings: Scalings) -> Callable[[Batch], Batch]:
        factors = {
            name: torch.from_numpy(scaling).to(self.device)[..., None, None].unbind()
            for name, scaling in scalings.items()
        }

        def receive(batch: Batch) -> Batch:
            # Otherwise the allocator could give this memory to the next copy while the consumer's
            # kernels have yet to read it.
            stream = torch.cuda.current_stream(self.device)
            map_values(lambda tensor: tensor.record_stream(stream), torch.Tensor, batch)
            return batch | {
                n: self.scaled(batch[n], a, b) for n, (a, b) in factors.items() if n in batch
            }

        return receive


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Samples(Dataset[Any]):
    """A map-style dataset of dicts, whose images are upright RGB PIL images.

    `transform` is called on each image, as in torchvision's ImageFolder. Without one, images
    become uint8 CHW tensors. With `output`, samples are tuples, and only those columns are read.
    """

    def __init__(
        self,
        view: View,
        transform: Callable[[Any], Any] | None = None,
        *,
        columns: Iterable[str] | None = None,
        output: Output = None,
    ) -> None:
        self.view, self.transform, self._output = View(view.source), transform, output
        self._names = names_in(output) or column_names(view.schema if columns is None else columns)
        kinds = {name: column_of(view.schema, name) for name in self._names if name != "_id"}
        self._images = {name for name, kind in kinds.items() if isinstance(kind, Image)}
        self._lists = {name for name, kind in kinds.items() if kind.varies} - self._images

    def __len__(self) -> int:
        return len(self.view)

    def __getitem__(self, row: int) -> Any:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[Any]:
        """A DataLoader asks for a whole batch here, which is one read for each column."""
        columns = [self._values(name, rows) for name in self._names]
        samples = (dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True))
        return [pick(sample, self._output) for sample in samples]

    def collate_fn(self, samples: Sequence[Any]) -> Any:
        """Like the default one, but ragged columns stay lists, whatever one batch's sizes are."""
        return self._collate(samples, self._output or {name: name for name in self._names})

    def _collate(self, samples: Sequence[Any], shape: Any) -> Any:
        if isinstance(shape, Mapping):
            return {
                key: self._collate([s[key] for s in samples], part) for key, part in shape.items()
            }
        if not isinstance(shape, str):
            return tuple(map(self._collate, zip(*samples, strict=True), shape))
        if shape not in self._lists:
            return default_collate(list(samples))
        return map_numbers(torch.from_numpy, list(samples))

    def _values(self, name: str, rows: Sequence[int]) -> Iterable[Any]:
        values = self.view[name][rows]
        if name in self._lists:
            return list(values)
        if (nulls := without_nulls(values)[1]) is not None:
            raise DataError(
                f"Column {name!r} is null in row {rows[int(nulls.argmax())]}, which a tensor "
                "cannot hold. Filter such rows out."
            )
        if name in self._images:
            return map(partial(self._image, name), rows, values)
        return list(values.view(np.int64) if values.dtype.kind == "M" else values)

    def _image(self, name: str, row: int, pixels: Any) -> Any:
        try:
            image = PIL.Image.fromarray(to_8_bit(pixels)).convert("RGB")
        except DataError as error:
            raise error.within(f"Column {name!r}, row {row}") from None
        if self.transform:
            return self.transform(image)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)
