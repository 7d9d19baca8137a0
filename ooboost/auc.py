"""The area under the ROC curve, in bounded memory and whatever the order of the rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import ranks
from ooboost.errors import DataError
from ooboost.objectives import Block, Floats

# Up to this many rows are sorted, which is exact. More are counted in buckets of scores.
SORTED_ROWS = 1 << 18
# Buckets are refined until the pairs that share one could move the result by less than this.
TOLERANCE = 5e-5
AUC_MEMORY = 24 << 20

_BUCKETS = 1 << 17
_REFINED_AT_ONCE = 512
# Mirrors Bucket in ext/ranks.pyx.
BUCKET = np.dtype([("lowest", "f8"), ("highest", "f8"), ("negative", "i8"), ("positive", "i8")])

Buckets = NDArray[Any]


def area_under_curve(blocks: Callable[[], Iterable[Block]]) -> float:
    n_rows, lowest, highest, heaviest = 0, math.inf, -math.inf, 1e-200
    for margins, _, weights in blocks():
        n_rows += margins.shape[1]
        lowest, highest = min(lowest, margins.min()), max(highest, margins.max())
        heaviest = max(heaviest, 1.0 if weights is None else weights.max())
    # Weights become integers, as large as can be added up without overflow.
    weight_scale = math.ldexp(1.0, min(50, 62 - n_rows.bit_length()) - math.frexp(heaviest)[1])

    def count(lows: Floats, highs: Floats) -> Buckets:
        buckets = np.zeros((len(lows), _BUCKETS // len(lows)), BUCKET)
        buckets["lowest"], buckets["highest"] = math.inf, -math.inf
        for margins, labels, weights in blocks():
            ranks.fill_buckets(margins[0], labels, weights, weight_scale, lows, highs, buckets)
        return buckets[buckets["lowest"] <= buckets["highest"]]

    if n_rows <= SORTED_ROWS:
        return _area(*_count_by_sorting(blocks(), weight_scale))
    buckets = count(np.array([lowest]), np.array([np.nextafter(highest + 1e-200, math.inf)]))
    while len(doubtful := _most_doubtful(buckets)):
        finer = count(buckets["lowest"][doubtful], buckets["highest"][doubtful])
        buckets = np.concatenate([np.delete(buckets, doubtful), finer])
        buckets = buckets[np.argsort(buckets["lowest"])]
    return _area(buckets["negative"], buckets["positive"])


def _count_by_sorting(
    blocks: Iterable[Block], weight_scale: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The negative and the positive weight at each distinct score."""
    parts = [
        (
            margins[0].copy(),
            labels != 0,
            np.ones(len(labels), np.int64)
            if weights is None
            else np.rint(weights * weight_scale).astype(np.int64),
        )
        for margins, labels, weights in blocks
    ]
    scores, is_positive, masses = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(scores)
    scores = scores[order]
    starts = np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])
    positive = np.add.reduceat((masses * is_positive)[order], starts)
    return np.add.reduceat(masses[order], starts) - positive, positive


def _most_doubtful(buckets: Buckets) -> NDArray[np.intp]:
    """The buckets to refine next, in order. There are none once the result is close enough."""
    negative, positive = buckets["negative"].astype(float), buckets["positive"].astype(float)
    unordered_pairs = negative * positive * (buckets["lowest"] < buckets["highest"])
    if unordered_pairs.sum() / 2 <= TOLERANCE * negative.sum() * positive.sum():
        return np.empty(0, np.intp)
    worst = np.argsort(unordered_pairs, kind="stable")[-_REFINED_AT_ONCE:]
    return np.sort(worst[unordered_pairs[worst] > 0])


def _area(negative: NDArray[np.int64], positive: NDArray[np.int64]) -> float:
    """From the weights at each score, in ascending order. A tied pair counts half."""
    n_pairs = float(negative.sum()) * float(positive.sum())
    if n_pairs == 0:
        raise DataError("AUC and Gini need rows of both classes, and this data has only one.")
    return float(((np.cumsum(negative) - negative / 2) * positive).sum() / n_pairs)
