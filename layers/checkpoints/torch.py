"""PyTorch's tensors in a checkpoint, and its distributed jobs."""

import ctypes
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import Live, Stored
from batchwell.store.checkpoints.tree import unsupported
from batchwell.store.errors import DataError, MissingExtraError, OptionError

try:
    import torch
    import torch.distributed as dist
except ModuleNotFoundError as error:
    raise MissingExtraError.of("torch") from error

_WORDS = {1: np.uint8, 2: np.int16, 4: np.int32, 8: np.int64, 16: np.complex128}
_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""A job's own group may be NCCL's, which cannot send from host memory."""


def describe(value: torch.Tensor, *, target: bool) -> Live:
    _check(value)
    if target and any(
        n > 1 and not step for n, step in zip(value.shape, value.stride(), strict=True)
    ):
        raise DataError("This tensor is an expanded view, which cannot be written to.")
    dtype, shape = str(value.dtype).removeprefix("torch."), tuple(value.shape)
    flips = value.is_conj(), value.is_neg()
    copies = not (value.is_cpu and value.is_contiguous()) or any(flips)
    place = value.data_ptr() if value.numel() else id(value)
    identity = value.device, place, shape, value.stride(), dtype, flips
    return Live(dtype, shape, "torch", partial(_bytes_of, value, copies), copies, identity)


def _check(value: torch.Tensor) -> None:
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if not any(kind.__module__.startswith("torch.distributed") for kind in type(value).mro()):
            raise unsupported(value)
        raise DataError(
            f"This is a {type(value).__name__}, and a checkpoint holds no sharded tensor. "
            "Gather it first, as with full_tensor()."
        )
    if torch.nn.parameter.is_lazy(value) or value.is_meta:
        raise DataError("This tensor has no values yet.")
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        raise DataError("A checkpoint cannot hold a sparse, nested or quantized tensor.")


def _bytes_of(value: torch.Tensor, copies: bool) -> Bytes:
    value = value.detach() if value.requires_grad else value
    if not copies:
        # Not `.numpy()`, after which the caller's tensor could never be resized.
        flat = value.as_strided([value.numel()], [1])
        return np.from_dlpack(flat.view(torch.uint8)).view(np.uint8)
    data = np.empty(value.nbytes, np.uint8)
    _over(data, value.dtype, tuple(value.shape)).copy_(value)
    return data


def _over(data: Bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    if not len(data):
        return torch.empty(shape, dtype=dtype, device="cpu")
    words: Any = data.view(_WORDS[dtype.itemsize]).reshape(shape)
    return torch.from_numpy(words).view(dtype)


def make(tensor: Stored, data: Bytes, dtype: str, device: Any) -> torch.Tensor:
    loaded = _over(data, getattr(torch, tensor.dtype), tensor.shape)
    if dtype != tensor.dtype:
        loaded = loaded.to(getattr(torch, dtype))
    try:
        return loaded if device is None else loaded.to(device=device)
    except torch.cuda.OutOfMemoryError:
        raise
    except (AssertionError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise OptionError(f"PyTorch cannot use the device {device!r}: {reason}") from error


def fill(target: torch.Tensor, tensor: Stored, data: Bytes) -> torch.Tensor:
    ours = describe(target, target=True)
    if ours.copies or ours.dtype != tensor.dtype or target.is_inference():
        with torch.inference_mode() if target.is_inference() else torch.no_grad():
            return target.copy_(make(tensor, data, tensor.dtype, None))
    # `copy_` waits for a team of threads for each tensor, which is slow while ours are reading.
    ctypes.memmove(ours.read().ctypes.data, data.ctypes.data, ours.size_bytes)
    torch.autograd.graph.increment_version(target)
    return target


def all_gather(row: Bytes) -> Bytes:
    if (world := dist.group.WORLD) not in _groups:
        _groups[world] = dist.new_group(backend="gloo")
    rows = np.empty((dist.get_world_size(), len(row)), np.uint8)
    dist.all_gather(list(torch.from_numpy(rows)), torch.from_numpy(row), _groups[world])
    return rows
