"""What every column type provides."""

import dataclasses
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Blobs, Buffer, Cells, Records
from batchwell.store.errors import DataError, whole

C = TypeVar("C", bound=Cells)
Values: TypeAlias = Sequence[Any] | NDArray[Any]

MAX_VALUE_BYTES = 2**31 - 1


@dataclasses.dataclass(frozen=True, repr=False)
class ColumnType(ABC, Generic[C]):
    """An immutable description of a column. `chunk_bytes` is the size at which its chunks end."""

    chunk_bytes: int = dataclasses.field(default=16 << 20, kw_only=True)

    compressible: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(chunk_bytes=whole("chunk_bytes", self.chunk_bytes, 1, 1 << 30))

    @property
    def varies(self) -> bool:
        """Whether values differ in size. If so its cells are `Blobs`, and otherwise one array."""
        return True

    @property
    def record(self) -> np.dtype[Any]:
        """A row's facts if values vary in size, and otherwise a row's value."""
        return np.dtype([("size", "<u4")])

    @property
    def rows_per_step(self) -> int:
        """How many values a writer hands to `encode` at once."""
        return 16

    @abstractmethod
    def encode(self, values: Values) -> C:
        """Checks `values` and gives their stored form. A bad one is a `DataError`."""

    @abstractmethod
    def decode(self, cells: C) -> Values:
        """The values that a reader sees, in memory of their own."""

    def encode_for_loading(self, values: Values) -> C:
        """Like `encode`, less the checks that decoding will make anyway."""
        return self.encode(values)

    def decode_for_loading(self, cells: C) -> Values:
        """Like `decode`, in a form that every framework takes."""
        return self.decode(cells)

    def no_cells(self) -> Cells:
        records = np.empty(0, self.record)
        return Blobs.of([], records) if self.varies else records

    def detached(self, value: Any) -> Any:
        """`value` as it is now, safe from a generator that refills it for the next row."""
        if isinstance(value, list | tuple):
            return list(map(self.detached, value))
        if isinstance(value, bytearray | memoryview):
            return bytearray(value)
        return as_numpy(value).copy() if is_array(value) else value

    def originals(self, cells: C) -> Values:
        """Values that `encode` turns back into the same cells."""
        return self.decode(cells)

    def widened(self, values: Values) -> Self:
        """This type after learning what it needs to encode `values`, such as new class names."""
        return self

    def united(self, other: "ColumnType[Any]") -> Self | None:
        """This type, grown to take the `originals` of `other`, or None if it cannot.

        Cells that this type wrote keep their meaning.
        """
        return self if self.reads(other) else None

    def reads(self, other: "ColumnType[Any]") -> bool:
        """Whether cells that `other` wrote mean the same here, and so need no new encoding."""
        if self.chunk_bytes != other.chunk_bytes:
            other = dataclasses.replace(other, chunk_bytes=self.chunk_bytes)
        return self is other or self == other

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **dataclasses.asdict(self)}

    def __repr__(self) -> str:
        options = (
            f"{field.name}={_shown(getattr(self, field.name))}"
            for field in dataclasses.fields(self)
            if field.repr and getattr(self, field.name) != field.default
        )
        return f"{type(self).__name__}({', '.join(options)})"

    def _set(self, **fields: object) -> None:
        """Normalises fields in `__post_init__`, where the frozen class forbids assignment."""
        vars(self).update(fields)

    def _blobs(self, values: Sequence[Buffer], facts: Records | None = None) -> Blobs:
        if (largest := max(map(len, values), default=0)) > MAX_VALUE_BYTES:
            raise DataError(f"A value of {largest} bytes is past the limit of 2 GiB.")
        return Blobs.of(values, np.zeros(len(values), self.record) if facts is None else facts)


class FileType(ColumnType[Blobs]):
    """A type whose values are files. They are stored as they came."""

    compressible = False

    @abstractmethod
    def file(self, data: memoryview, facts: Any) -> bytes:
        """One cell as a file."""


def _shown(option: object) -> str:
    return reprlib.repr(list(option) if isinstance(option, list) else option)


def is_array(value: object) -> bool:
    """Whether `value` is an array, a tensor or a data frame's column, and so lies in memory."""
    return hasattr(value, "__dlpack__") or hasattr(value, "to_numpy")


def as_numpy(value: object, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`value` as an array, which may share its memory."""
    rows = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(row, np.ma.MaskedArray) and row.mask.any() for row in rows):
        raise DataError("A masked value has no number to store.")
    try:
        return np.asarray(value, dtype)
    except ValueError:
        raise wrong_kind("numbers of one shape", value) from None
    except (TypeError, RuntimeError) as error:  # A tensor on a GPU, or with a gradient.
        raise DataError(f"The value does not convert to numpy: {error}") from error


def wrong_kind(expected: str, value: object) -> DataError:
    return DataError(f"Expected {expected}, not {type(value).__name__} {reprlib.repr(value)}.")
