"""Areas under curves that go through the rows by score, in bounded memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import ranks
from ooboost.blocks import Block, Floats, Visit
from ooboost.errors import DataError

# Up to this many rows are sorted, which is exact. More are counted in buckets of scores.
SORTED_ROWS = 1 << 18
# Buckets are refined until the order inside them could move the result by less than this.
TOLERANCE = 5e-5
CURVE_MEMORY = 28 << 20

_BUCKETS = 1 << 17
_REFINED_AT_ONCE = 512
# Mirrors Bucket in ext/ranks.pyx.
BUCKET = np.dtype([("lowest", "f8"), ("highest", "f8"), ("negative", "i8"), ("positive", "i8")])

Buckets = NDArray[Any]
# Each row's score, its negative weight and its positive weight.
Ranked = tuple[Floats, Floats, Floats]
Rank = Callable[[Block], Ranked]


def area(visit: Visit, rank: Rank, needs: str, *extras: str) -> float:
    """The chance that a positive unit outranks a negative one. A tie counts half."""

    def doubts(negative: Floats, positive: Floats) -> Floats:
        return negative * positive / (2 * negative.sum() * positive.sum())

    negative, positive = _Curve(visit, rank, needs, extras).weights(doubts)
    below = np.cumsum(negative) - negative / 2
    return float((below * positive).sum() / (negative.sum() * positive.sum()))


def average_precision(visit: Visit, rank: Rank) -> float:
    def above(weights: Floats) -> Floats:
        return np.r_[np.cumsum(weights[:0:-1])[::-1], 0]

    def share(true: Floats, false: Floats) -> Floats:
        return true / np.maximum(true + false, 1e-300)

    def doubts(negative: Floats, positive: Floats) -> Floats:
        true, false = above(positive), above(negative)
        spread = share(true + positive, false) - share(true, false + negative)
        return positive * spread / positive.sum()

    needs = "Average precision needs rows of both classes"
    negative, positive = _Curve(visit, rank, needs, ()).weights(doubts)
    precisions = share(above(positive) + positive, above(negative) + negative)
    return float((positive * precisions).sum() / positive.sum())


class _Curve:
    def __init__(self, visit: Visit, rank: Rank, needs: str, extras: tuple[str, ...]) -> None:
        self._visit, self._rank, self._extras = visit, rank, extras
        counts, extremes = zip(
            *visit(functools.partial(_survey, rank), *extras, apart=True), strict=True
        )
        self._n_rows = sum(counts)
        negated_lowest, self._highest, *heaviest = np.max(extremes, axis=0).tolist()
        self._lowest = -negated_lowest
        if min(heaviest) < 1e-200:
            raise DataError(f"{needs}, and this data does not have them.")
        # Weights become integers, as large as can be added up without overflow.
        bits = min(50, 62 - self._n_rows.bit_length())
        self._scales = np.array([math.ldexp(1.0, bits - math.frexp(each)[1]) for each in heaviest])

    def weights(self, doubts: Callable[[Floats, Floats], Floats]) -> tuple[Floats, Floats]:
        """The negative and the positive weight at each step, in ascending order of score.

        `doubts` says how far the order inside each step could move the result.
        """
        if self._n_rows <= SORTED_ROWS:
            return self._unscaled(*self._sort())
        top = np.nextafter(self._highest + 1e-200, math.inf)
        buckets = self._count(np.array([self._lowest]), np.array([top]))
        while True:
            weights = self._unscaled(buckets["negative"], buckets["positive"])
            own = doubts(*weights) * (buckets["lowest"] < buckets["highest"])
            if own.sum() <= TOLERANCE:
                return weights
            worst = np.argsort(own, kind="stable")[-_REFINED_AT_ONCE:]
            worst = np.sort(worst[own[worst] > 0])
            finer = self._count(buckets["lowest"][worst], buckets["highest"][worst])
            buckets = np.concatenate([np.delete(buckets, worst), finer])
            buckets = buckets[np.argsort(buckets["lowest"])]

    def _unscaled(self, negative: NDArray[Any], positive: NDArray[Any]) -> tuple[Floats, Floats]:
        return negative / self._scales[0], positive / self._scales[1]

    def _sort(self) -> NDArray[np.int64]:
        rank = self._rank
        shares = self._visit(lambda blocks: [np.stack(rank(b)) for b in blocks], *self._extras)
        rows = np.concatenate([part for share in shares for part in share], axis=1)
        del shares
        rows = rows.take(np.argsort(rows[0]), axis=1)
        starts = np.flatnonzero(np.r_[True, rows[0, 1:] != rows[0, :-1]])
        weights = np.rint(rows[1:] * self._scales[:, None]).astype(np.int64)
        return np.add.reduceat(weights, starts, axis=1)

    def _count(self, lows: Floats, highs: Floats) -> Buckets:
        fill = functools.partial(_fill, self._rank, self._scales, lows, highs)
        buckets, *others = self._visit(fill, *self._extras)
        for other in others:
            for name, merge in zip(
                BUCKET.names or (), (np.fmin, np.fmax, np.add, np.add), strict=True
            ):
                buckets[name] = merge(buckets[name], other[name])
        return buckets[buckets["lowest"] <= buckets["highest"]]


def _survey(rank: Rank, blocks: Iterable[Block]) -> tuple[int, Floats]:
    n_rows, extremes = 0, np.full(4, -np.inf)
    for scores, negatives, positives in map(rank, blocks):
        n_rows += len(scores)
        own = [-scores.min(), scores.max(), negatives.max(), positives.max()]
        extremes = np.maximum(extremes, own)
    return n_rows, extremes


def _fill(
    rank: Rank, scales: Floats, lows: Floats, highs: Floats, blocks: Iterable[Block]
) -> Buckets:
    buckets = np.zeros((len(lows), _BUCKETS // len(lows)), BUCKET)
    buckets["lowest"], buckets["highest"] = math.inf, -math.inf
    for ranked in map(rank, blocks):
        ranks.fill_buckets(*ranked, scales, lows, highs, buckets)
    return buckets
