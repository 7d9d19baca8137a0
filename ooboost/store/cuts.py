"""Surveys the numeric features, and decides where they are cut into bins."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import survey
from ooboost._ext.cuts import choose_gaps
from ooboost._ext.threads import run_each
from ooboost.blocks import Floats
from ooboost.params import DEFAULT_BINS
from ooboost.readers import Sparsity
from ooboost.store.columns import Columns
from ooboost.store.sample import SORTING_THREADS, RowSample, sample_memory

Counts = NDArray[np.int64]
# Some features, their values end to end, where each one's start, and how many more zeros it has.
_Group = tuple[NDArray[np.intp], Floats, Counts, Counts]
# The tallies, the distinct values, the sample and the count of some rows.
NumberSummary = tuple[NDArray[Any], Floats, RowSample, int]

# In a very wide table, fewer distinct values of each feature are remembered.
_MOST_DISTINCT, _LEAST_DISTINCT = 1 << 22, 8
# Every node's search visits every bin. So thin features, which are zero or missing in all but this
# share of the rows, get no more bins between them than so many dense ones could have.
_THIN_SHARE = 1 / 8
_THIN_WORTH = 1024
_LEAST_THIN_BINS = 4


class NumberSurvey:
    """What it finds depends on the values alone, whether they come dense or sparse."""

    def __init__(
        self,
        is_numeric: NDArray[np.bool_],
        sparsity: Sparsity,
        max_bins: int,
        seed: int,
        least_rows: int,
        first_row: int | None = None,
    ) -> None:
        """With `first_row`, it sees only a share of the rows, and another survey will absorb it."""
        self._is_numeric, self._sparsity, self._max_bins = is_numeric, sparsity, max_bins
        n_numeric = int(is_numeric.sum())
        self._limit = _distinct_limit(n_numeric, max_bins)
        self._distinct = survey.DistinctValues(len(is_numeric), self._limit, first_row is not None)
        self._sample = RowSample(n_numeric, max_bins, seed, least_rows, first_row or 0)
        self._n_rows = 0

    def add(self, numeric: Columns, n_threads: int) -> None:
        self._distinct.add(numeric, n_threads)
        self._sample.add(numeric, n_threads)
        self._n_rows += numeric.n_rows

    def summarize(self) -> NumberSummary:
        return self._distinct.tallies, self._distinct.values(), self._sample, self._n_rows

    def absorb(self, later: NumberSummary) -> None:
        tallies, distinct, sample, n_rows = later
        self._distinct.absorb(tallies, distinct)
        self._sample.absorb(sample)
        self._n_rows += n_rows

    def count_blanks(self) -> tuple[Counts, Counts]:
        """Each feature's zeros, and its missing values."""
        tallies = self._distinct.tallies
        n_absent = (self._n_rows - tallies["n_seen"]) * self._is_numeric
        if self._sparsity.absent == 0:
            return tallies["n_zeros"] + n_absent, tallies["n_missing"].copy()
        return tallies["n_zeros"].copy(), tallies["n_missing"] + n_absent

    def ranges(self) -> Floats:
        """Each feature's lowest and highest value, or NaN where it has none."""
        lowest, highest = self._distinct.ranges().T
        zero = np.where(self.count_blanks()[0] > 0, 0.0, np.nan)
        return np.column_stack([np.fmin(lowest, zero), np.fmax(highest, zero)])

    def some_values(self) -> tuple[NDArray[np.intp], Floats]:
        """Features, and values that they have. A feature with few has all but 0 among them."""
        sizes = self._distinct.tallies["n_distinct"]
        return np.repeat(np.arange(len(sizes)), sizes), self._distinct.values()

    def choose_cuts(self, n_threads: int) -> tuple[Floats, Counts]:
        """The cuts of the numeric features, end to end, and how many each has."""
        tallies = self._distinct.tallies
        n_zeros, n_missing = self.count_blanks()
        has_zero = np.sign(n_zeros)
        lowest, highest = self.ranges().T
        has_lowest = lowest == -np.inf
        has_highest = (highest == np.inf) & (self._max_bins > 1 + has_lowest)
        is_complete = tallies["n_distinct"] < self._limit
        n_distinct = np.where(is_complete, tallies["n_distinct"] + has_zero, self._max_bins + 1)
        n_bins = self._allow_bins(n_distinct, self._n_rows - n_zeros - n_missing)
        n_bins = np.maximum(1, n_bins - has_lowest - has_highest)

        def choose(group: _Group) -> tuple[NDArray[Any], ...]:
            features, values, starts, zeros = group
            gaps = choose_gaps(values, starts, zeros + has_zero[features], n_bins[features])
            return features, *gaps

        # The distinct values lend the sample some rare ones that it may have missed.
        distinct, needs_sample = self._distinct.values(), n_distinct > n_bins
        lent = np.r_[0, np.cumsum(tallies["n_distinct"])]
        self._sample.close(n_threads)
        found = run_each(
            lambda each: choose(self._dense_values(each, distinct[lent[each] : lent[each + 1]])),
            np.flatnonzero(needs_sample & ~self._sparsity.is_sparse).tolist(),
            min(n_threads, SORTING_THREADS),
        )
        found.append(choose(self._other_values(distinct, needs_sample)))
        features, lows, highs, counts = map(np.concatenate, zip(*found, strict=True))
        # Infinities get cuts of their own.
        owners = np.r_[
            np.flatnonzero(has_lowest), np.repeat(features, counts), np.flatnonzero(has_highest)
        ]
        cuts = np.r_[
            np.full(has_lowest.sum(), -sys.float_info.max),
            thresholds_between(lows, highs),
            np.full(has_highest.sum(), np.inf),
        ]
        cut_counts = np.bincount(owners, minlength=len(tallies))[self._is_numeric]
        return cuts[np.argsort(owners, kind="stable")], cut_counts

    def _allow_bins(self, n_distinct: Counts, n_present: Counts) -> Counts:
        allowed = np.full(len(n_distinct), self._max_bins)
        is_thin = (n_present < _THIN_SHARE * self._n_rows) & (n_distinct > _LEAST_THIN_BINS)
        budget = _THIN_WORTH * max(self._max_bins, DEFAULT_BINS)
        if np.minimum(n_distinct, allowed)[is_thin].sum() > budget:
            claims = np.sqrt(n_present[is_thin]).astype(np.int64)
            shares = np.maximum(_LEAST_THIN_BINS, budget * claims // claims.sum())
            allowed[is_thin] = np.minimum(shares, self._max_bins)
        return allowed

    def _dense_values(self, feature: int, lent: Floats) -> _Group:
        sample = self._sample.column(feature)
        # What it is lent has come from a column of this type, and short numbers sort faster.
        own_type = np.promote_types(sample.dtype, np.float32)
        values = np.concatenate([sample[np.isfinite(sample)], lent.astype(own_type)])
        values.sort()
        starts = np.array([0, len(values)])
        return np.array([feature]), values.astype(float), starts, np.zeros(1, np.int64)

    def _other_values(self, distinct: Floats, needs_sample: NDArray[np.bool_]) -> _Group:
        sizes = self._distinct.tallies["n_distinct"]
        is_alone = needs_sample & ~self._sparsity.is_sparse
        owners, sample = self._sample.entries()
        n_absent = self._sample.n_rows - np.bincount(owners, minlength=len(sizes))
        is_used = needs_sample[owners] & np.isfinite(sample)
        owners = np.r_[np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), owners[is_used]]
        values = np.r_[distinct, sample[is_used]][np.argsort(owners, kind="stable")]
        sizes = np.bincount(owners, minlength=len(sizes))
        others = np.flatnonzero(~is_alone)
        return (
            others,
            values[np.repeat(~is_alone, sizes)],
            np.r_[0, np.cumsum(sizes[others])],
            (n_absent * needs_sample * (self._sparsity.absent == 0))[others],
        )


def _distinct_limit(n_numeric: int, max_bins: int) -> int:
    affordable = 1 << (_MOST_DISTINCT // max(1, n_numeric)).bit_length() >> 1
    return min(max_bins + 1, max(_LEAST_DISTINCT, affordable))


def number_survey_memory(
    n_numeric: int, sparsity: Sparsity, max_bins: int, n_rows: int | None
) -> int:
    n_sparse, limit = int(sparsity.is_sparse.sum()), _distinct_limit(n_numeric, max_bins)
    tables = (n_numeric - n_sparse) * (survey.table_bytes(limit, False) + 32 * limit)
    n_values = n_sparse * limit
    if n_rows is not None:
        n_values = min(n_values, int(n_rows * sparsity.entries_a_row))
    # A table can be a quarter full, and its values are copied as they are sorted.
    tables += min(n_sparse * survey.table_bytes(limit, True), 128 * n_sparse + 32 * n_values)
    tables += 36 * n_values + 160 * n_sparse
    return tables + sample_memory(n_numeric, sparsity, max_bins, n_rows)


def thresholds_between(low: Floats, high: Floats) -> Floats:
    """For each pair, a threshold t near the middle with low < t <= high."""
    with np.errstate(over="ignore", invalid="ignore"):
        middle = np.fmin(np.fmax(low / 2 + high / 2, np.nextafter(low, np.inf)), high)
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        # Halfway between two adjacent float32 numbers, no float32 value can change sides by
        # being written as a decimal and read back as a float64.
        upper = np.clip(middle.astype(np.float32), np.nextafter(low32, np.float32(np.inf)), high32)
        halfway = (np.nextafter(upper, np.float32(-np.inf)).astype(float) + upper) / 2
    return np.where((low32 == low) & (high32 == high) & (halfway > low), halfway, middle)
