"""Carries out MixUp and CutMix. A batch waits as 8-bit planes, and is mixed as it is normalised."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys, subkeys
from batchwell.layers.engine.delivery import Batch
from batchwell.layers.engine.padding import Take
from batchwell.layers.engine.part import Part
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.choice import leaves_of, outcomes_of
from batchwell.layers.transforms.compose import Mixed
from batchwell.layers.transforms.export import Export
from batchwell.layers.transforms.frames import adopted
from batchwell.layers.transforms.mixing import Blend
from batchwell.store.cells import Flags, Ints
from batchwell.store.columns import ColumnType, Label
from batchwell.store.columns.base import as_numpy, wrong_kind
from batchwell.store.errors import DataError, OptionError, suggest


class Mixer:
    """Has no state that changes, so all producers share one."""

    def __init__(
        self,
        number: int,
        transform: Transform,
        columns: Sequence[str],
        kinds: Mapping[str, ColumnType[Any]],
        has_functions: bool,
    ) -> None:
        self.transform, self.columns, self._number = transform, columns, number
        chances, self._mixes = zip(*outcomes_of(transform), strict=True)
        self._bounds = np.cumsum(chances[:-1])
        (labels, classes), *others = {(mix.labels, mix.num_classes) for mix in leaves_of(transform)}
        if others:
            raise OptionError(f"{transform} needs the same labels and num_classes in each.")
        found = [name for name, kind in kinds.items() if isinstance(kind, Label)]
        self.labels: str = labels or (found[0] if len(found) == 1 else "label")
        kind = kinds.get(self.labels)
        if kind is None and not has_functions:
            hint = suggest(self.labels, kinds)
            raise OptionError(f"{transform} finds no {self.labels!r}. Give it labels=. {hint}")
        if kind is not None and kind.varies and not has_functions:
            raise OptionError(f"{transform} cannot mix {self.labels!r} as labels: it is {kind}.")
        self._classes = classes or (len(kind.names) if isinstance(kind, Label) else 0)
        if isinstance(kind, Label) and not self._classes and not has_functions:
            raise OptionError(f"{transform} needs num_classes, as {self.labels!r} has no names.")

    def check(self, part: Part) -> None:
        """Rejects the samples whose labels cannot be mixed."""
        for name in (*self.columns, self.labels):
            if name not in part.columns:
                raise OptionError(f"{self.transform} needs {name!r}, which the sample lacks.")
        labels: Any = part.columns[self.labels]
        if isinstance(labels, np.ndarray) and self._are_good(labels):
            return
        for i, label in enumerate(labels):
            try:
                self._check_label(label)
            except DataError as error:
                part.reject(self.labels, i, error)

    def _are_good(self, labels: NDArray[Any]) -> bool:
        """Spares a check of each one, in the usual cases."""
        if labels.ndim == 2:
            return labels.dtype.kind in "biuf" and self._classes in (0, labels.shape[1])
        is_whole = labels.ndim == 1 and labels.dtype.kind in "iu"
        return is_whole and 0 <= labels.min() <= labels.max() < self._classes

    def _check_label(self, label: object) -> None:
        array = as_numpy(label)
        if array.ndim == 1 and array.dtype.kind in "biuf":
            if self._classes not in (0, len(array)):
                raise DataError(f"It has {len(array)} classes, and num_classes is {self._classes}.")
        elif array.ndim or array.dtype.kind not in "iu":
            raise wrong_kind("a class number, or a share for each class", label)
        elif not self._classes:
            raise OptionError(f"{self.transform} needs num_classes for {self.labels!r}.")
        elif not 0 <= array < self._classes:
            raise DataError(f"The label is {array}, and classes are 0 to {self._classes - 1}.")

    def mix(
        self, batch: Batch, keys: Keys, cuts: list[int], exports: Mapping[str, Export], take: Take
    ) -> Batch:
        """The rows between each two `cuts` are one step's batch, and are mixed among themselves."""
        size, *others = {batch[name].shape[-2:] for name in self.columns}
        if others:
            raise OptionError(f"{self.transform} needs {self.columns} at one size. Give it on=.")
        valid, counts = batch.get("_valid", np.ones(len(keys), bool)), np.diff(cuts)
        partners = np.concatenate([at + _partners(valid[at:end]) for at, end in pairwise(cuts)])
        blends = [self._draw(key, *size) for key in subkeys(keys[cuts[:-1]], self._number).tolist()]
        label_shares, shares, boxes = (np.repeat(x, counts, 0) for x in zip(*blends, strict=True))
        done = {self.labels: self._soft(batch[self.labels], partners, label_shares, take)}
        for name in self.columns:
            images, export = adopted(batch[name]), exports[name]
            shape = len(keys), *export.shapes(images)[0].tolist()
            out = done[name] = take(f"mixed {name}", shape, export.dtype)
            export.write(images, keys, out, np.arange(len(keys)), Mixed(partners, shares, boxes))
        return batch | done

    def _draw(self, key: int, height: int, width: int) -> Blend:
        rng = np.random.Generator(np.random.PCG64(key))
        mix = self._mixes[self._bounds.searchsorted(rng.random(), "right")]
        return mix.draw(rng, height, width) if mix else Blend()

    def _soft(self, labels: NDArray[Any], partners: Ints, shares: Any, take: Take) -> NDArray[Any]:
        own, lent, rows = shares.astype("f4"), (1 - shares).astype("f4"), np.arange(len(labels))
        classes = labels.shape[1] if labels.ndim == 2 else self._classes
        out = take(f"mixed {self.labels}", (len(labels), classes), np.float32)
        if labels.ndim == 2:
            given = labels.astype(np.float32)
            np.add(given[partners] * lent[:, None], given * own[:, None], out=out)
        else:
            out[...] = 0
            out[rows, labels[partners]] = lent
            out[rows, labels] += own
        return out


def _partners(valid: Flags) -> Ints:
    """For each row the valid one before it, in a ring. So no padding leaks into a real row."""
    good = valid.nonzero()[0] if valid.any() else np.arange(len(valid))
    return good[good.searchsorted(np.arange(len(valid))) - 1]
