"""The bins of a whole table."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.errors import insist
from ooboost.schema import Feature


class Bins:
    """Every feature's bins, end to end. A feature's last bin is for missing values.

    A numeric feature has one more value bin than cuts, and a categorical one has a bin a level.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        cuts: Floats,
        cut_counts: NDArray[np.int64],
        implied: Floats | None = None,
    ) -> None:
        """`cuts` are those of the numeric features in order, and `cut_counts` has one for each.

        Where raw numbers are kept, `implied` has a value for each bin of the numeric features. It
        is that of the rows for which none is kept.
        """
        self.cuts, self.cut_counts = cuts, cut_counts
        n_levels = np.array([-1 if f.levels is None else len(f.levels) for f in features], np.int64)
        is_numeric = n_levels < 0
        self.is_categorical = (~is_numeric).view(np.uint8)
        self.counts = n_levels + 1
        self.counts[is_numeric] = cut_counts + 2
        self.starts = np.r_[0, np.cumsum(self.counts)]
        # A bin's lowest value routes like every other in it, at any threshold that is a cut.
        self.values: Floats = np.arange(self.starts[-1], dtype=float)
        self.values -= np.repeat(self.starts[:-1], self.counts)
        is_cut = np.repeat(is_numeric, self.counts)
        firsts, lasts = self.starts[:-1][is_numeric], self.starts[1:] - 1
        is_cut[firsts] = is_cut[lasts] = False
        self.values[firsts], self.values[lasts], self.values[is_cut] = -np.inf, np.nan, cuts
        # A numeric bin's key is its position among those, which added levels do not change.
        self.n_keys = int(self.counts[is_numeric].sum())
        self.first_keys = np.where(
            is_numeric, np.cumsum(self.counts * is_numeric) - self.counts, -1
        )
        self.implied = None
        if implied is not None:
            self.implied = self.values.copy()
            self.implied[np.repeat(is_numeric, self.counts)] = implied

    @property
    def implied_by_key(self) -> Floats | None:
        is_numeric = np.repeat(self.first_keys >= 0, self.counts)
        return None if self.implied is None else self.implied[is_numeric]

    def with_levels(self, features: Sequence[Feature]) -> Bins:
        return self.select(features, np.arange(len(features)))

    def select(self, features: Sequence[Feature], kept: NDArray[np.intp]) -> Bins:
        """The bins at those ascending positions, for features that may have more levels."""
        is_numeric = self.first_keys >= 0
        is_kept = np.isin(np.arange(len(self.counts)), kept)[is_numeric]
        cuts, implied = self.cuts[np.repeat(is_kept, self.cut_counts)], self.implied_by_key
        if implied is not None:
            implied = implied[np.repeat(is_kept, self.counts[is_numeric])]
        chosen = Bins(features, cuts, self.cut_counts[is_kept], implied)
        # The pages' raw numbers are filed under these.
        chosen.n_keys, chosen.first_keys = self.n_keys, self.first_keys[kept]
        return chosen

    def imply(self, features: NDArray[np.integer], values: Floats) -> None:
        """Lets those values stand for their bins. So does 0, which sparse rows leave unsaid."""
        numeric = np.flatnonzero(self.first_keys >= 0)
        self.implied = self.values.copy()
        self.implied[self.find(features, values)] = values
        self.implied[self.starts[numeric] + self.zero_bins[numeric]] = 0

    def find(self, features: NDArray[np.integer], values: Floats) -> NDArray[np.intp]:
        """Each number's bin, among all the features' bins."""
        owners = np.repeat(np.arange(len(self.counts), dtype=float), self.counts)
        owners[self.starts[1:] - 1] += 0.5
        # Complex numbers sort by their real part, and then by the other.
        edges, wanted = (
            np.column_stack(pair).view(complex).ravel()
            for pair in ((owners, np.fmax(self.values, -np.inf)), (features, values))
        )
        return np.searchsorted(edges, wanted, "right") - 1

    def cuts_of(self, feature: int) -> Floats:
        return self.values[self.starts[feature] + 1 : self.starts[feature + 1] - 1]

    @functools.cached_property
    def zero_bins(self) -> NDArray[np.int32]:
        """Each feature's bin for the value 0."""
        n_reached = np.add.reduceat(self.values <= 0, self.starts[:-1], dtype=np.int32)
        return np.maximum(0, n_reached - 1)

    def blank_bins(self, is_zero: bool | NDArray[np.bool_]) -> NDArray[np.integer]:
        """Each feature's bin for 0, or else for a missing value."""
        return np.where(is_zero, self.zero_bins, self.counts - 1)

    @property
    def max_level_bytes(self) -> int:
        """The size of a bit set over the levels of any one feature."""
        return int((self.counts * self.is_categorical).max() + 6) // 8


def read_bins(
    features: Sequence[Feature],
    cuts: Floats,
    cut_counts: NDArray[np.int64],
    implied: Floats | None = None,
) -> Bins:
    """For use inside `reading_archive`."""
    n_numeric = sum(feature.levels is None for feature in features)
    insist(cut_counts.dtype == np.int64 and cut_counts.shape == (n_numeric,), "cuts")
    insist(((cut_counts >= 0) & (cut_counts < 1 << 16)).all(), "cuts")
    insist(cuts.dtype == float and cuts.shape == (cut_counts.sum(),), "cuts")
    shape = (len(cuts) + 2 * n_numeric,)
    insist(implied is None or (implied.dtype == float and implied.shape == shape), "bins")
    bins = Bins(features, cuts, cut_counts, implied)
    insist(not np.isnan(cuts).any() and not (bins.values[1:] < bins.values[:-1]).any(), "cuts")
    return bins
