"""The constant with the least loss, on top of any offsets."""

from __future__ import annotations

import math
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from ooboost._ext import measures
from ooboost.blocks import MARKS, Block, Floats, Visit, mean_of
from ooboost.boosting.refitting import Refitter
from ooboost.growing.shard import Shard
from ooboost.objectives import Loss, Objective

_MOST_STEPS = 100
_TOLERANCE = 1e-7


def best_intercept(
    shard: Shard,
    objective: Objective,
    positive_weight: float,
    has_offsets: bool,
    refitter: Refitter,
) -> Floats:
    """The shard's margins must be its offsets."""
    loss, visit = objective.loss, shard.visit
    if loss in (Loss.lambdarank, Loss.custom):
        return np.zeros(objective.n_outputs)
    if loss is Loss.squared_error:
        return np.array([mean_of(visit, lambda block: block.labels - block.margins[0])])
    if loss.has_classes:
        shares = class_shares(visit, objective, positive_weight)
        # A fold may lack a class, which is then rare and not impossible.
        logs = measures.logs(np.where(shares > 0, np.maximum(shares, 1e-300), 0.5 / shard.n_rows))
        guess = (
            logs
            if loss is Loss.multiclass
            else (logs[1:] - logs[0]) / objective.log_odds(np.ones(1))
        )
        if not has_offsets:
            return guess
    visit(_mark_as_one_leaf, MARKS, apart=True)
    if loss.has_log_link:
        scale = mean_of(visit, lambda block: measures.exps(block.margins[0]))
        guess = measures.logs(np.maximum([mean_of(visit, lambda b: b.labels) / scale], 1e-300))
    elif loss.has_no_curvature:
        guess = refitter.quantiles(1)
        if loss is not Loss.huber:
            return guess
    return np.array([_find_zero_gradient(refitter, guess.item())])


def class_shares(visit: Visit, objective: Objective, positive_weight: float) -> Floats:
    """In the order of the loss's labels."""
    n_classes = len(objective.classes)

    def weigh(blocks: Iterable[Block]) -> list[Fraction]:
        sums, unweighted = [measures.ExactSum() for _ in range(n_classes)], np.zeros(n_classes, int)
        for block in blocks:
            codes = block.labels.astype(np.int16)
            if n_classes == 2:
                counts = np.array([len(codes), 0]) + np.count_nonzero(codes) * np.array([-1, 1])
            else:
                counts = np.bincount(codes, minlength=n_classes)
            if block.weights is None:
                unweighted += counts
                continue
            grouped = np.split(block.weights[np.argsort(codes, kind="stable")], np.cumsum(counts))
            for total, weights in zip(sums, grouped, strict=False):
                total.add(weights)
        return [total.value + count for total, count in zip(sums, unweighted.tolist(), strict=True)]

    masses = [sum(each) for each in zip(*visit(weigh, apart=True), strict=True)]
    masses[1] *= Fraction(positive_weight)
    whole = sum(masses)
    return np.array([float(each / whole) for each in masses])


def _mark_as_one_leaf(blocks: Iterable[Block]) -> None:
    for block in blocks:
        block.marks[:] = 0


def _find_zero_gradient(refitter: Refitter, at: float) -> float:
    """A Newton step, and then secants, kept within what is known to enclose the zero."""
    low, high, last = -math.inf, math.inf, None
    for _ in range(_MOST_STEPS):
        gradient, slope = refitter.derivatives([1], np.array([at])).ravel().tolist()
        if gradient == 0:
            break
        low, high = (low, at) if gradient > 0 else (at, high)
        step = -gradient / slope
        if last is not None:
            moved, rise = at - last[0], gradient - last[1]
            step = -gradient * moved / rise if rise * moved > 0 else math.copysign(math.inf, step)
            step = math.copysign(min(abs(step), 16 * abs(moved)), step)
        if abs(step) <= _TOLERANCE * abs(at):
            break
        last, at = (at, gradient), at + step if low < at + step < high else (low + high) / 2
        if at == last[0]:
            break
    return at
