"""Carries out plans on 2D boxes."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Floats
from batchwell.layers.transforms.plan import Axis, Plan, axis_of
from batchwell.store.cells import Flags, Ints
from batchwell.store.native.jit import helper, quick


def move(corners: NDArray[np.float32], starts: Ints, plans: Iterable[Plan]) -> Flags:
    """Moves and clips in place, and says which are left. Image i has the boxes from `starts[i]`."""
    for plan in plans:
        _move(corners, starts, plan.axes)
        if plan.warp:
            _warp(corners, starts, plan.warp.matrices, plan.length)
    return (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])


@helper
def _moved(place: float, axis: Axis) -> float:
    taken = min(max(np.float64(place) - axis.start, 0.0), axis.size)
    shown = min(max(taken * axis.scaled / axis.size - axis.offset, 0.0), axis.length)
    return float(axis.length - shown if axis.flip else shown)


@quick
def _move(corners: NDArray[np.float32], starts: Ints, axes: Ints) -> None:
    for i in range(len(starts) - 1):
        for side in range(2):
            axis = axis_of(axes, i, 1 - side)  # A box has x first, and a plan has rows first.
            for box in corners[starts[i] : starts[i + 1]]:
                one, other = _moved(box[side], axis), _moved(box[side + 2], axis)
                box[side], box[side + 2] = min(one, other), max(one, other)


@quick
def _warp(corners: NDArray[np.float32], starts: Ints, matrices: Floats, sizes: Ints) -> None:
    """Each box becomes the upright one around its corners."""
    for i in range(len(starts) - 1):
        for box in corners[starts[i] : starts[i + 1]]:
            left, top, right, bottom = box[0], box[1], box[2], box[3]
            if right > left and bottom > top:  # Turning would give area to one that is gone.
                for side in range(2):
                    row, limit = matrices[i, 3 * side :], float(sizes[i, 1 - side])
                    xs, ys = (row[0] * left, row[0] * right), (row[1] * top, row[1] * bottom)
                    box[side] = min(max(min(xs) + min(ys) + row[2], 0.0), limit)
                    box[side + 2] = min(max(max(xs) + max(ys) + row[2], 0.0), limit)
