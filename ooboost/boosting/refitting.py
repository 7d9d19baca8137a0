"""Finds the best value for each leaf from its rows, which are marked with their leaves."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import refits
from ooboost.blocks import MARKS, Block, Floats, highest_of
from ooboost.growing.shard import Shard
from ooboost.objectives import Loss, Objective
from ooboost.params import Params

# A leaf's exact sums, in each thread.
SUM_BYTES = 2 * 8 * refits.N_DIGITS
_MOST_CELLS = 1 << 17
_ROWS_BETWEEN_CARRIES = 1 << 30
_SIGN = 1 << 31


class Refitter:
    def __init__(self, shard: Shard, objective: Objective, params: Params, n_threads: int) -> None:
        self._shard, self._objective = shard, objective
        self._positive_weight, self._n_threads = params.scale_pos_weight, n_threads
        self._takes_all = params.draws_by_gradient

    def best_values(self, n_leaves: Sequence[int], l1: float, l2: float) -> Floats:
        """For each output's leaves in turn. A smooth loss gets a penalized Newton step."""
        loss, shifts = self._objective.loss, np.zeros(sum(n_leaves))
        if loss.has_no_curvature:
            shifts = self.quantiles(len(shifts))
            if loss is not Loss.huber:
                return shifts
            l1 = l2 = 0.0
        gradients, hessians = self.derivatives(n_leaves, shifts)
        sizes = np.maximum(0, np.abs(gradients) - l1) / np.maximum(hessians + l2, 1e-300)
        return shifts - np.copysign(sizes, gradients)

    def derivatives(self, n_leaves: Sequence[int], shifts: Floats) -> Floats:
        """Each leaf's sums of gradients and of hessians, if it were to add its shift."""
        loss = (self._objective.loss, self._objective.setting, self._positive_weight)
        takes_all, first_leaves = self._takes_all, np.cumsum(n_leaves) - n_leaves
        shape = (self._n_threads, len(shifts), 2, refits.N_DIGITS)

        def sum_up(blocks: Iterable[Block]) -> NDArray[Any]:
            digits, n_rows = np.zeros(shape, np.int64), 0
            totals: Any = 0
            for block in blocks:
                refits.add_derivatives(block, takes_all, *loss, first_leaves, shifts, digits)
                if (n_rows := n_rows + len(block.labels)) > _ROWS_BETWEEN_CARRIES:
                    totals, digits[:], n_rows = totals + _carry(digits), 0, 0
            return totals + _carry(digits)

        totals = np.sum(self._shard.visit(sum_up, MARKS), axis=0)
        return (totals / (1 << 150)).astype(float).T

    def quantiles(self, n_leaves: int) -> Floats:
        """Of each leaf's residuals as float32, found a few bits a pass.

        Where a whole range of values is best, it takes an end of it that is near 0.
        """
        share = self._objective.setting if self._objective.loss is Loss.quantile else 0.5
        n_cells = min(_MOST_CELLS, max(1 << 12, self._shard.n_rows // 4))
        n_passes = -(-32 // min(16, max(2, (n_cells // n_leaves).bit_length() - 1)))
        prefixes, known, leaves = np.zeros(n_leaves, np.uint32), 0, np.arange(n_leaves)
        for passes_left in range(n_passes, 0, -1):
            bits = -(-(32 - known) // passes_left)
            count = functools.partial(
                _count, self._takes_all, self._weight_scale, prefixes, known, bits, self._n_threads
            )
            cells = np.sum(self._shard.visit(count, MARKS), axis=0)
            reached = np.cumsum(cells, axis=1)
            if known == 0:
                totals, negatives = reached[:, -1], reached[:, (1 << bits - 1) - 1]
                wanted = np.maximum(1, np.ceil(share * totals)).astype(np.int64)
                wanted += (wanted == share * totals) & (wanted <= negatives) & (wanted < totals)
            chosen = (reached >= wanted[:, None]).argmax(axis=1)
            wanted -= (reached - cells)[leaves, chosen]
            prefixes, known = prefixes << bits | chosen.astype(np.uint32), known + bits
        values = np.where(prefixes >= _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float32)
        return np.where(totals > 0, values, 0).astype(float)

    @functools.cached_property
    def _weight_scale(self) -> float:
        heaviest = highest_of(self._shard.visit, lambda b: 1 if b.weights is None else b.weights)
        bits = 52 - self._shard.n_rows.bit_length()
        return math.ldexp(1.0, min(900, bits - math.frexp(heaviest)[1]))


def _count(
    takes_all: bool,
    scale: float,
    prefixes: NDArray[Any],
    known: int,
    bits: int,
    n_threads: int,
    blocks: Iterable[Block],
) -> NDArray[np.int64]:
    cells = np.zeros((n_threads, len(prefixes), 1 << bits), np.int64)
    for block in blocks:
        refits.count_residuals(block, takes_all, scale, prefixes, known, bits, cells)
    return cells.sum(axis=0)


def _carry(digits: NDArray[np.int64]) -> NDArray[Any]:
    """Python's integers, over the threads."""
    totals = digits.sum(axis=0)
    places = np.flatnonzero(totals.any(axis=(0, 1)))
    units = np.array([1 << 8 * place for place in places.tolist()], object)
    return (totals[..., places].astype(object) * units).sum(axis=-1)
