"""Dealing rows to the sides of a split."""

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints
from batchwell.store.column import Column
from batchwell.store.columns import Array, Label, Text, column_of
from batchwell.store.errors import OptionError, whole
from batchwell.store.hashing import mix, to_unit
from batchwell.store.source import Source

_SPLIT = np.uint64(0x73706C6974)  # Keeps splits apart from a loader's draws of the same seed.


def split_rows(
    source: Source, shares: Sequence[float], seed: int, splits: int, stratify: str | None
) -> list[Ints]:
    """The rows of each side, in order. `splits` counts the splits that they came through."""
    given = np.asarray(shares, object)
    if given.ndim != 1 or not all(isinstance(one, Real) and float(one) > 0 for one in given):
        raise OptionError(f"shares is a list of positive fractions, not {shares!r}.")
    given = given.astype(float)
    if not math.isclose(given.sum(), 1, abs_tol=1e-6):
        raise OptionError(f"shares must add up to 1, and {shares!r} gives {given.sum():g}.")
    # The draws that chose these rows cover only part of 0..1, so they cannot divide them again.
    key = mix(np.array([whole("seed", seed, 0)], np.uint64), _SPLIT + np.uint64(splits))
    draws = mix(key, source.ids(np.arange(len(source))).astype(np.uint64))
    if stratify is None:
        sides = given.cumsum()[:-1].searchsorted(to_unit(draws), "right")
    else:
        # A row that is there twice is dealt once, or it could leak from one side into another.
        _, shuffled, back = np.unique(draws, return_index=True, return_inverse=True)
        sides = _dealt(_strata(source, stratify)[shuffled], given / given.sum())[back]
    rows = [np.flatnonzero(sides == side) for side in range(len(given))]
    for share, side in zip(shares, rows, strict=True):
        if not len(side):
            raise OptionError(
                f"The share {share} got none of the {len(source)} rows with seed {seed}. "
                f"Use a larger share{'' if stratify else ' or another seed'}."
            )
    return rows


def _strata(source: Source, name: str) -> Ints:
    """A number a row, equal where the column's values are."""
    if not isinstance(name, str):
        raise OptionError(f"stratify is a column's name, not {type(name).__name__}.")
    kind, column = column_of(source.schema, name), Column(source, name)
    if isinstance(kind, Text):
        seen: dict[str | None, int] = {}
        return np.fromiter((seen.setdefault(text, len(seen)) for text in column), np.int64)
    if not (isinstance(kind, Label) or (isinstance(kind, Array) and set(kind.shape) <= {1})):
        raise OptionError(
            f"stratify needs one label, number or text a row, and {name!r} is {kind}."
        )
    values = column[:].reshape(-1)
    strata = np.unique(np.ma.getdata(values), return_inverse=True)[1]
    return np.where(np.ma.getmaskarray(values), -1, strata)


def _dealt(strata: Ints, shares: NDArray[np.float64]) -> Ints:
    """The side of each row, given rows in a random order.

    Strata of one size form a group, of which there are few, however many strata there are. Its
    rows are lined up one from each stratum in turn, and each side takes a run of that line. So
    every stratum gives a side the same number of rows, to within one.
    """
    by_stratum = np.argsort(strata, kind="stable")
    _, firsts, sizes = np.unique(strata[by_stratum], return_index=True, return_counts=True)
    group_sizes, counts = np.unique(sizes, return_counts=True)
    sides = np.empty(len(strata), np.int64)
    for size, quotas in zip(group_sizes, _apportioned(group_sizes * counts, shares), strict=True):
        members = firsts[sizes == size]
        members = members[by_stratum[members].argsort()]  # By their first rows, and so at random.
        line = by_stratum[(np.arange(size)[:, None] + members).ravel()]
        sides[line] = np.repeat(np.arange(len(shares)), quotas)
    return sides


def _apportioned(rows: Ints, shares: NDArray[np.float64]) -> Ints:
    """How many of each group's `rows` each side gets. Every count and total is off by under 1."""
    exact, totals = np.outer(rows, shares).round(6), (rows.sum() * shares).round(6)
    floors = exact.astype(np.int64)
    spare, raised = rows - floors.sum(1), np.zeros(exact.shape, bool)

    def give(side: int, asked: set[int]) -> bool:
        """Finds `side` a spare row; or else takes one from a side that can find another."""
        asked.add(side)
        wants = np.where(raised[:, side], 0, exact[:, side] % 1)
        if (free := wants * (spare > 0)).any():
            spare[free.argmax()] -= 1
            raised[free.argmax(), side] = True
            return True
        for group, other in np.argwhere(raised & (wants > 0)[:, None]).tolist():
            if other not in asked and give(other, asked):
                raised[group, other], raised[group, side] = False, True
                return True
        return False

    owed = np.repeat(np.arange(len(shares)), totals.astype(np.int64) - floors.sum(0))
    for side in [*owed, *np.argsort(-(totals % 1), kind="stable")]:
        if spare.any():
            give(side, set())
    counts: Ints = floors + raised
    return counts
