"""Checks which columns a loader reads, and settles the form that each has in a batch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from batchwell.layers.engine.followers import BoxesColumn, Follower, MaskColumn
from batchwell.layers.engine.padding import Padding
from batchwell.layers.transforms.clips import Clip
from batchwell.store.columns import Array, Boxes, ColumnType, Image, Mask, Points, Schema, column_of
from batchwell.store.columns.media import MediaType
from batchwell.store.errors import OptionError, suggest, whole

Padded: TypeAlias = Iterable[str] | Mapping[str, int | Sequence[int] | None]


def size_key(name: str) -> str:
    """The key beside a padded column, which gives each row's size before padding."""
    return f"_{name}_size"


def names_of(names: Iterable[str]) -> list[str]:
    if not isinstance(names, Iterable):
        raise OptionError(f"Expected a list of column names, not {names!r}.")
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


class Contents:
    """The columns that are read, by what the engine does with them."""

    def __init__(self, schema: Schema, columns: Iterable[str] | None, mask_fill: int) -> None:
        names = names_of(schema if columns is None else columns)
        if not names:
            raise OptionError("columns is empty. Leave it out to load them all.")
        sized = {f"_{n}_original_size": n for n in schema if isinstance(schema[n], Image | Mask)}
        self.original_sizes = {key: name for key, name in sized.items() if key in names}
        """For each key that gives stored heights and widths, the column that it measures."""
        for key, name in self.original_sizes.items():
            if name not in names:
                raise OptionError(f"columns has {key!r}, so it needs {name!r} too.")
        self.kinds: dict[str, ColumnType[Any]] = {
            name: Array("int64") if name == "_id" else column_of(schema, name)
            for name in names
            if name not in sized
        }
        self.images = self._of_type(Image)
        self.pictures = self._of_type(Image | Mask)
        self.recordings = self._of_type(MediaType)
        self.clips: dict[str, Clip] = {}
        """The recordings that are decoded, which the recipe fills in. The rest stay readers."""
        self.followers: dict[str, Follower] = {}
        self.in_3d = self._of_type(Points)
        """The columns that image geometry would leave behind."""
        whole("mask_fill", mask_fill, 0)
        for name, kind in self.kinds.items():
            if isinstance(kind, Mask):
                fill = whole("mask_fill", mask_fill, 0, np.iinfo(str(kind.dtype)).max)
                self.followers[name] = MaskColumn(name, kind, fill)
            elif isinstance(kind, Boxes) and kind.dimensions == 2:
                self.followers[name] = BoxesColumn(name, kind)
            elif isinstance(kind, Boxes):
                self.in_3d.append(name)

    def _of_type(self, wanted: Any) -> list[str]:
        return [name for name, kind in self.kinds.items() if isinstance(kind, wanted)]


class Forms:
    """Which columns come as lists, and which are padded. The rest are stacked as they are."""

    def __init__(
        self,
        contents: Contents,
        images: Iterable[str],
        ragged: Iterable[str],
        padded: Padded,
        has_functions: bool,
    ) -> None:
        """`images` includes those that functions make, and with functions any name may appear."""
        self._contents, self._images, kinds = contents, set(images), contents.kinds
        self._has_functions = has_functions
        ragged = names_of(ragged)
        lengths = dict(padded) if isinstance(padded, Mapping) else dict.fromkeys(names_of(padded))
        for option, names in [("ragged", ragged), ("padded", lengths)]:
            for name in names:
                if name not in kinds and not has_functions:
                    hint = suggest(name, kinds)
                    raise OptionError(f"{option} names {name!r}, which is not loaded. {hint}")
        if both := lengths.keys() & ragged:
            raise OptionError(f"{min(both)!r} is in both ragged and padded. Keep one.")
        self.padded = {name: self._padding(name, length) for name, length in lengths.items()}
        varying = {name for name, kind in kinds.items() if kind.varies} - set(contents.pictures)
        varying -= {name for name, clip in contents.clips.items() if not clip.is_whole}
        self.lists = (varying | set(ragged)) - set(self.padded)
        self.uneven = self.lists | set(self.padded)
        """The columns whose values are gathered one by one."""

    def _padding(self, name: str, length: Any) -> Padding:
        option, kind = f"padded[{name!r}]", self._contents.kinds.get(name)
        sides = length if isinstance(length, tuple | list) else [length]
        lengths = None if length is None else tuple(whole(option, n, 1, 1 << 30) for n in sides)
        if name in self._contents.clips:
            axes: tuple[int, ...] = (0, 1, 2) if name in self._images else (0,)
        elif name in self._images or isinstance(kind, Mask):
            axes = (0, 1)
        elif isinstance(kind, Array) and kind.varies:
            axes = tuple(axis for axis, side in enumerate(kind.shape) if side is None)
        elif isinstance(kind, Boxes | Points):
            axes = (0,)
        elif self._has_functions:  # It may be a new key, or text that has become tokens.
            axes = tuple(range(max(len(sides), 1)))
        elif isinstance(kind, MediaType):
            raise OptionError(f"padded names {name!r}, which comes as readers. Add a Clip.")
        else:
            raise OptionError(f"padded names {name!r}, which is {kind} and has no length to pad.")
        if lengths is not None and len(lengths) != len(axes):
            raise OptionError(f"{option} takes {len(axes)} lengths, or None, not {length!r}.")
        follower = self._contents.followers.get(name)
        return Padding(axes, lengths, follower.fill if isinstance(follower, MaskColumn) else 0)
