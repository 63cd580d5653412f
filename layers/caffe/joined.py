"""Sources side by side, as Caffe nets pair a database of images with one of targets."""

from collections.abc import Sequence

from batchwell.store.cells import Cells, Ints
from batchwell.store.columns.base import Values
from batchwell.store.errors import OptionError
from batchwell.store.source import Source


def joined_name(column: str, place: int) -> str:
    """The first source's columns keep their names. The second's end in `_2`, and so on."""
    return f"{column}_{place + 1}" if place else column


class Joined(Source):
    """Row i holds row i of each source. `names` says how errors call them."""

    def __init__(self, sources: Sequence[Source], names: Sequence[str]) -> None:
        if len(set(map(len, sources))) > 1:
            counts = (f"{name} has {len(one)}" for name, one in zip(names, sources, strict=True))
            raise OptionError(f"Joined sources need the same number of rows: {', '.join(counts)}.")
        self._sources = sources
        self._homes: dict[str, tuple[Source, str]] = {}
        for place, source in enumerate(sources):
            for column in source.schema:
                if (name := joined_name(column, place)) in self._homes:
                    raise OptionError(f"Two columns would be {name!r}. Put {names[0]} last.")
                self._homes[name] = source, column
        self.schema = {name: home.schema[column] for name, (home, column) in self._homes.items()}

    def __len__(self) -> int:
        return len(self._sources[0])

    @property
    def identity(self) -> str:
        return " beside ".join(source.identity for source in self._sources)

    def read(self, column: str, rows: Ints) -> Values:
        source, name = self._homes[column]
        return source.read(name, rows)

    def cells(self, column: str, rows: Ints) -> Cells:
        source, name = self._homes[column]
        return source.cells(name, rows)

    def ids(self, rows: Ints) -> Ints:
        return self._sources[0].ids(rows)

    def row_bytes(self, column: str) -> int:
        source, name = self._homes[column]
        return source.row_bytes(name)

    def describe(self, row: int) -> str:
        return self._sources[0].describe(row)
