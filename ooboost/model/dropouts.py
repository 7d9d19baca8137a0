"""DART's record of which rounds it dropped, from which the weights at any round follow."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.blocks import Floats

# A round drops each earlier one whose draw is below `chance`, and scales its weight by `factor`.
DROPOUT = np.dtype([("key", "<u8"), ("chance", "<f8"), ("factor", "<f8"), ("weight", "<f8")])
NO_DROPOUTS = np.zeros(0, DROPOUT)


def dropped_rounds(key: int, chance: float, n_earlier: int) -> NDArray[np.intp]:
    return np.flatnonzero(hash_rows(key, 0, n_earlier) >> 11 < chance * 2.0**53)


def round_weights(dropouts: NDArray[Any]) -> Floats:
    weights = dropouts["weight"].copy()
    for index, (key, chance, factor, _) in enumerate(dropouts.tolist()):
        weights[dropped_rounds(key, chance, index)] *= factor
    return weights


def on_grid(values: Floats, grid: float) -> Floats:
    """Sums of multiples of a power of two are exact, so taking a tree out leaves no trace."""
    return np.rint(values / grid) * grid if grid else values
