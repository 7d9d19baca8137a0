"""Chooses how a tree's gradients are rounded to integers, from their spread alone."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import DataError

# In a narrow cell, the smallish values must still have this many bits. Few rows need more, since
# their rounding errors do not average out.
_LEAST_BITS, _LEAST_BITS_OF_FEW = 4, 24
_FEW_ROWS = 1 << 15
_COUNT_BITS = 17

# [..., output, gradient or hessian, column], as ext/gradients.pyx writes them.
Spreads = NDArray[np.int64]


@dataclass(frozen=True)
class FixedPoint:
    """A value times its scale, rounded, is what gets added up."""

    gradient_scale: float
    hessian_scale: float
    # Where the gradient starts in a narrow cell, or 0 for wide cells. See ext/cells.pxd.
    shift: int
    # Gains up to this are noise.
    min_gain: float
    # Whether a sum of hessians is a count of rows.
    counts_rows: bool
    # A coarser scale for gradients, at which their squares are added up.
    square_scale: float = 0.0


COUNTING = FixedPoint(1.0, 1.0, _COUNT_BITS, 0.0, counts_rows=True)


class _Spread(NamedTuple):
    highest: float
    lowest: float
    # The binary orders of magnitude from the highest value down to a smallish one, which is one
    # standard deviation below the mean on that scale.
    depth: float


def merge_spreads(spreads: Spreads) -> Spreads:
    """Over the first axis: threads, windows or shards."""
    return np.concatenate([spreads[..., :2].max(axis=0), spreads[..., 2:].sum(axis=0)], axis=-1)


def choose_fixed_point(spreads: Spreads, n_rows: int) -> FixedPoint:
    gradient, hessian = (_read_spread(each) for each in spreads.tolist())
    if not math.isfinite(gradient.highest + hessian.highest):
        raise DataError("Training has diverged: the gradients overflowed. Lower learning_rate.")
    counts_rows = hessian.highest == hessian.lowest > 0
    wide_bits = min(50, 62 - n_rows.bit_length())
    # A narrow cell holds a page's sums. A count needs few bits, which leaves the gradients more.
    shift, gradient_bits, hessian_bits = (
        (_COUNT_BITS, min(30, wide_bits), 16) if counts_rows else (32, 15, 16)
    )
    least_bits = _LEAST_BITS_OF_FEW if n_rows <= _FEW_ROWS else _LEAST_BITS
    if gradient_bits - gradient.depth < least_bits or hessian_bits - hessian.depth < _LEAST_BITS:
        shift, gradient_bits, hessian_bits = 0, wide_bits, wide_bits
    # XGBoost's floor of 1e-6, lowered for targets or weights that are small in their own units.
    min_gain = 1e-6 * min(1.0, gradient.highest**2 / (hessian.highest or 1.0))
    return FixedPoint(
        _scale(gradient.highest, gradient_bits),
        1 / hessian.highest if counts_rows else _scale(hessian.highest, hessian_bits),
        shift,
        min_gain,
        counts_rows,
        _scale(gradient.highest, 15),
    )


def _read_spread(columns: list[int]) -> _Spread:
    highest, negated_lowest, count, total, squares = columns
    depth = 0.0
    if count:
        depth = (highest >> 23) - (total - math.sqrt(count * squares - total * total)) / count
    extremes = np.array([highest, -negated_lowest], np.int32).view(np.float32).tolist()
    return _Spread(extremes[0], extremes[1], depth)


def _scale(highest: float, bits: int) -> float:
    """The largest power of two at which `highest` rounds to less than 2^bits."""
    scale = math.ldexp(1.0, bits - math.frexp(highest)[1])
    return scale if round(highest * scale) < 1 << bits else scale / 2
