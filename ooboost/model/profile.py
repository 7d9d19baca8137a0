"""How the training rows were spread over each feature, kept to compare new data with."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.store.bins import Bins

# Beyond this, a profile would be most of its model's file.
MOST_PROFILED_FEATURES = 1 << 16
_GROUPS = 10


class Profile(NamedTuple):
    """Coarse bins, as `Bins` takes them, and the rows in each."""

    cuts: Floats
    cut_counts: NDArray[np.int64]
    counts: NDArray[np.int64]


def make_profile(bins: Bins, counts: NDArray[np.int64]) -> Profile:
    """Merges each numeric feature's bins into about ten of equal size. Levels stay apart."""
    firsts, lasts = bins.starts[:-1], bins.starts[1:] - 1
    below = np.cumsum(counts) - counts
    rank = below + counts / 2 - np.repeat(below[firsts], bins.counts)
    n_present = np.maximum(1, below[lasts] - below[firsts])
    groups = np.minimum(_GROUPS - 1, _GROUPS * rank // np.repeat(n_present, bins.counts))
    is_level = np.repeat(bins.is_categorical.view(bool), bins.counts)
    is_cut = np.r_[False, groups[1:] != groups[:-1]] & ~is_level
    is_cut[firsts] = is_cut[lasts] = False
    is_kept = is_cut | is_level
    is_kept[firsts] = is_kept[lasts] = True
    cut_counts = np.add.reduceat(is_cut, firsts, dtype=np.int64)[bins.is_categorical == 0]
    return Profile(
        bins.values[is_cut], cut_counts, np.add.reduceat(counts, np.flatnonzero(is_kept))
    )
