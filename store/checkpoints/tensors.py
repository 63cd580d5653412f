"""Tensors as the store sees them: a dtype's name, a shape, and little-endian bytes in C order."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from batchwell.store.cells import Bytes
from batchwell.store.errors import DataError

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
MAX_SIDES = 64
"""numpy's own limit."""


class Dtype(NamedTuple):
    size_bytes: int
    code: str | None
    """Its name in a safetensors file, if it has one."""


DTYPES = {
    "bool": Dtype(1, "BOOL"),
    **{f"int{bits}": Dtype(bits // 8, f"I{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": Dtype(bits // 8, f"U{bits}") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": Dtype(bits // 8, f"F{bits}") for bits in (16, 32, 64)},
    "bfloat16": Dtype(2, "BF16"),
    "float8_e4m3fn": Dtype(1, "F8_E4M3"),
    "float8_e4m3fnuz": Dtype(1, "F8_E4M3FNUZ"),
    "float8_e5m2": Dtype(1, "F8_E5M2"),
    "float8_e5m2fnuz": Dtype(1, "F8_E5M2FNUZ"),
    "float8_e8m0fnu": Dtype(1, "F8_E8M0"),
    "complex64": Dtype(8, "C64"),
    "complex128": Dtype(16, None),
}
"""By the names that numpy, PyTorch and JAX share."""
FLOATS = [name for name in DTYPES if "float" in name]


class Block(NamedTuple):
    """Up to BLOCK_BYTES of one tensor: the unit that is hashed, shared and read."""

    pack: str
    offset: int
    size: int
    hash: str


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    framework: str
    """Whose array it loads as, by default."""
    traits: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What else that framework needs to make it again."""
    size_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise DataError(f"A checkpoint cannot hold a tensor of dtype {self.dtype}.")
        self.size_bytes = math.prod(self.shape) * DTYPES[self.dtype].size_bytes


@dataclass(eq=False)
class Live(Tensor):
    """A tensor to save."""

    read: Callable[[], Bytes]
    copies: bool
    """Whether `read` takes memory, or is a view of the caller's."""
    identity: Hashable
    """Equal for tensors that are tied."""


@dataclass(eq=False)
class Stored(Tensor):
    blocks: Sequence[Block]


def is_shape(sides: Sequence[object]) -> bool:
    """Sides must be sane even where a zero among them leaves no bytes to check."""
    whole = [side for side in sides if type(side) is int and side >= 0]
    return len(whole) == len(sides) <= MAX_SIDES and math.prod(filter(None, whole)) < 2**59


def grouped(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items whose sizes total at most `limit`. One that is larger stands alone."""
    group: list[T] = []
    total = 0
    for item in items:
        if (total := total + (size := size_of(item))) > limit and group:
            yield group
            group, total = [], size
        group.append(item)
    if group:
        yield group
