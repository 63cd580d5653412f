"""Fills a column from others, computing only what is out of date."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwell.layers.loader import Loader
from batchwell.layers.transforms.base import Transform
from batchwell.store.cells import Ints
from batchwell.store.columns import ColumnType, Image, Mask, Schema, check_schema, column_of
from batchwell.store.errors import OptionError, whole
from batchwell.store.format.steps import Steps
from batchwell.store.history import derived
from batchwell.store.progress import Advance, progress_bar
from batchwell.store.view import View
from batchwell.store.writing.encoding import listed
from batchwell.store.writing.writer import Writer

if TYPE_CHECKING:
    from batchwell.dataset import Dataset

BatchFunction = Callable[[dict[str, Any]], Iterable[Any]]


@dataclass
class Derivation:
    """See `Dataset.derive`."""

    dataset: "Dataset"
    name: str
    function: BatchFunction
    inputs: Sequence[str]
    type: ColumnType[Any] | None
    version: str
    transforms: Sequence[Any]
    batch_size: int

    def run(self, commit_every_s: float, *, progress: bool) -> int:
        self._check(commit_every_s)
        root, start = self.dataset.source.root, View(self.dataset.source)
        settings = repr([one for one in self.transforms if isinstance(one, Transform)])
        self._recipe = derived.recipe_of(root, self.inputs, self.version, settings)
        self._basis = derived.basis_of(root, self._recipe)
        column = root.columns[self.name] if self._fits(self.dataset.schema) else None
        ids = (root.ids & (column.basis.steps != self._basis) if column else root.ids).members()
        if not len(ids) and column and column.recipe == self._recipe:
            return 0
        with (
            progress_bar(f"Deriving {self.name}", len(ids), progress) as advance,
            closing(self._results(start.by_id(ids), advance)) as results,
        ):
            for first in results:  # So that no commit is empty.
                self._commit_some(chain([first], results), commit_every_s)
        return len(ids)

    def _check(self, commit_every_s: object) -> None:
        root, name = self.dataset.source.root, self.name
        self.dataset.head.check_writable("")
        whole("batch_size", self.batch_size)
        if not isinstance(commit_every_s, Real) or not float(commit_every_s) >= 0:
            raise OptionError(f"commit_every_s is 0 or more seconds, not {commit_every_s!r}.")
        if not callable(self.function):
            raise OptionError(f"derive takes a function of a batch, not {self.function!r}.")
        if isinstance(self.inputs, str) or not self.inputs:
            raise OptionError(f"inputs is a list of one or more columns, not {self.inputs!r}.")
        for source in self.inputs:
            column_of(self.dataset.schema, source)
        if name in derived.upstream(root, self.inputs):
            raise OptionError(f"Column {name!r} cannot be derived from itself, even indirectly.")
        if (column := root.columns.get(name)) is None or self.type is not None:
            check_schema({name: self.type})  # type: ignore[dict-item]
        if column and not column.recipe and column.run.totals.cells > column.run.totals.nulls:
            raise OptionError(
                f"Column {name!r} holds values that were not derived. Use another name, or drop it."
            )

    def _fits(self, schema: Schema) -> bool:
        """Whether the column is there, and takes values of the type that was asked for."""
        if self.name not in schema:
            return False
        return self.type is None or schema[self.name].united(self.type) is not None

    def _results(self, rows: View, advance: Advance) -> Generator[tuple[Ints, Any], None, None]:
        """Ids and their values, at least once. A row with a null input is null."""
        positions, blank = np.arange(len(rows)), np.zeros(len(rows), bool)
        for source in self.inputs:
            if (nulls := rows.source.nulls(source, positions)) is not None:
                blank |= nulls
        ids, rows = rows.source.ids(positions), rows[~blank]
        if blank.any() or not len(rows):
            yield ids[blank], [None] * blank.sum()
            advance(int(blank.sum()))
        ids, done = ids[~blank], 0
        for batch in self._loader(rows) if len(rows) else ():
            some = ids[done : done + self.batch_size]
            yield some, listed(self.name, self.function(batch))
            done += len(some)
            advance(len(some))

    def _loader(self, rows: View) -> Loader:
        pictures = [name for name in self.inputs if isinstance(rows.schema[name], Image | Mask)]
        return Loader(
            rows,
            self.batch_size,
            columns=self.inputs,
            transforms=self.transforms,
            ragged=() if self.transforms else pictures,
            shard=(0, 1),
        )

    def _commit_some(self, results: Iterator[tuple[Ints, Any]], for_s: float) -> None:
        """A failure of the function, or Ctrl-C, still commits the batches before it."""
        stop: BaseException | None = None
        with self.dataset.write(f"Derive {self.name}") as writer:
            self._prepare(writer)
            done, deadline = list[Ints](), monotonic() + for_s
            while not done or monotonic() < deadline:
                try:
                    ids, values = next(results)
                except StopIteration:
                    break
                except BaseException as error:
                    stop = error
                    break
                self._store(writer, ids, values)
                done.append(ids)
            written = Steps.of_ids(np.concatenate(done))
            basis = writer.staged[self.name].column.basis.with_values(written, self._basis)
            writer.annotate(self.name, recipe=self._recipe, basis=basis)
        if stop:
            raise stop

    def _prepare(self, writer: Writer) -> None:
        if not self._fits(writer.schema) and self.type is not None:
            if self.name in writer.schema:
                writer.drop_column(self.name)
            writer.add_column(self.name, self.type)

    def _store(self, writer: Writer, ids: Ints, values: Iterable[Any]) -> None:
        rows = self.dataset.source.rows_of_ids(ids)
        if (rows < 0).any():  # An earlier step landed after another writer's deletion.
            pairs = zip(values, rows, strict=True)
            values, rows = [value for value, row in pairs if row >= 0], rows[rows >= 0]
        writer.update(rows, {self.name: values})
