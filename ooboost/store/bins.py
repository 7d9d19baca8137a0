"""Where a numeric column is cut into bins, and the bins of a whole table."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.objectives import Floats
from ooboost.schema import Feature


class Bins:
    """Every feature's bins, end to end. A feature's last bin is for missing values.

    A numeric feature has one more value bin than cuts, and a categorical one has a bin a level.
    """

    def __init__(self, features: Sequence[Feature], cuts: Sequence[Floats | None]) -> None:
        self.cuts = list(cuts)
        self.is_categorical = np.array([each is None for each in cuts], np.uint8)
        # A bin's lowest value routes like every other in it, at any threshold that is a cut.
        values = [
            np.r_[np.arange(len(feature.levels or ())), np.nan]
            if each is None
            else np.r_[-np.inf, each, np.nan]
            for feature, each in zip(features, cuts, strict=True)
        ]
        self.values: Floats = np.concatenate(values)
        self.counts = np.array([len(each) for each in values], np.int64)
        self.starts = np.r_[0, np.cumsum(self.counts)]

    @property
    def max_level_bytes(self) -> int:
        """The size of a bit set over the levels of any one feature."""
        return int((self.counts * self.is_categorical).max() + 6) // 8


def choose_cuts(
    distinct: Floats, sample: NDArray[Any], infinities: tuple[bool, bool], max_bins: int
) -> Floats:
    """`distinct` has the column's finite values if they are few, and some of them otherwise."""
    below = [-sys.float_info.max] * infinities[0]
    above = [np.inf] * infinities[1]
    n_bins = max(1, max_bins - len(below) - len(above))
    if len(distinct) <= n_bins:
        inner = thresholds_between(distinct[:-1], distinct[1:])
    else:
        # The distinct values lend the sample some rare ones that it may have missed.
        finite = np.concatenate([sample[np.isfinite(sample)], distinct]) + 0.0
        values, counts = np.unique(finite, return_counts=True)
        gaps = _choose_gaps(counts, n_bins)
        inner = thresholds_between(values[gaps], values[gaps + 1])
    return np.array(sorted({*below, *inner.tolist(), *above})[: max_bins - 1], float)


def _choose_gaps(counts: NDArray[np.intp], n_bins: int) -> NDArray[np.intp]:
    """Gap i lies between the i-th distinct value and the next."""
    if len(counts) <= n_bins:
        return np.arange(len(counts) - 1)
    mass = np.diff(_stretch_tails(np.r_[0, np.cumsum(counts)] / counts.sum()))

    # A value that would fill a bin gets one to itself, and the others share what is left.
    is_heavy = np.zeros(len(mass), bool)
    while True:
        n_heavy = int(is_heavy.sum())
        grown = mass > (1 - mass[is_heavy].sum()) / (n_bins - n_heavy)
        if not n_heavy < grown.sum() < n_bins:
            break
        is_heavy = grown
    gaps = np.flatnonzero(is_heavy[:-1] | is_heavy[1:])
    if len(gaps) >= n_bins:
        gaps = np.flatnonzero(is_heavy[:-1])

    light = np.cumsum(mass * ~is_heavy)
    n_more = n_bins - 1 - len(gaps)
    marks = light[-1] * np.arange(1, n_more + 1) / (n_more + 1)
    more = np.searchsorted((light[:-1] + light[1:]) / 2, marks)
    return np.array(sorted({*gaps.tolist(), *np.minimum(more, len(counts) - 2).tolist()}), np.intp)


def _stretch_tails(rank: Floats) -> Floats:
    """Equal steps of the result hold fewer rows near either end, where values are far apart.

    Square roots are exactly rounded everywhere, so the cuts do not depend on the platform.
    """
    return rank / 2 + (np.sqrt(rank) + 1 - np.sqrt(1 - rank)) / 4


def thresholds_between(low: Floats, high: Floats) -> Floats:
    """For each pair, a threshold t near the middle with low < t <= high."""
    middle = np.clip(low / 2 + high / 2, np.nextafter(low, np.inf), high)
    with np.errstate(over="ignore", invalid="ignore"):
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        # Halfway between two adjacent float32 numbers, no float32 value can change sides by
        # being written as a decimal and read back as a float64.
        upper = np.clip(middle.astype(np.float32), np.nextafter(low32, np.float32(np.inf)), high32)
        halfway = (np.nextafter(upper, np.float32(-np.inf)).astype(float) + upper) / 2
    return np.where((low32 == low) & (high32 == high), halfway, middle)
