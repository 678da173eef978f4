"""Multilinear interpolation, the one way in which a detection probability is read between grid points."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_POINTS_AT_ONCE = 2**15


def locate(axis: np.ndarray, values: ArrayLike) -> np.ndarray:
    """The fractional index of each value on an ascending axis, held within its ends. NaN gives 0."""
    return np.nan_to_num(np.interp(np.asarray(values, float), axis, np.arange(len(axis))))


def interpolate(grid: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """The values of `grid` at `positions`, which broadcast: one array from `locate` for each of its axes.

    A cacheful of points is done at a time. A node with no weight is never read, as it may be NaN.
    """
    values, strides = grid.ravel(), np.cumprod((1, *grid.shape[:0:-1]))[::-1]

    def blend(index: np.ndarray, moves: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        if not moves:
            return values[index]
        (step, weight), *rest = moves
        low = blend(index, rest)
        return low + weight * (blend(index + step, rest) - low)

    batches = np.nditer(
        [*positions, None],
        ["external_loop", "buffered", "zerosize_ok"],
        order="C",
        buffersize=_POINTS_AT_ONCE,
    )
    with batches:
        for *batch, out in batches:
            index, moves = np.zeros(out.shape, np.intp), []
            for position, stride in zip(batch, strides, strict=True):
                node = position.astype(np.intp)
                index += node * stride
                if (weight := position - node).any():
                    moves.append((stride * (weight > 0), weight))
            out[...] = blend(index, moves)
        return batches.operands[-1]
