"""Sets the chances with which rows are drawn by the size of their gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ooboost._ext.gradients import compute_gradients
from ooboost.blocks import MARKS, Block
from ooboost.growing.shard import Recipe, Sample, Shard
from ooboost.objectives import Loss
from ooboost.store.layout import PAGE

_PROBED_ROWS = 8192
# A hessian counts as this share of the gradient that usually goes with it. So a row whose gradient
# is near 0 keeps a fair chance, and its hessian a moderate weight.
_HESSIAN_SHARE = 0.3


def by_gradient(sample: Sample, shard: Shard, recipe: Recipe) -> Sample:
    """The sample, with the settings that draw about its share of the rows."""
    pairs = _probe(shard, recipe, sample.key).astype(float)
    if (is_trained := pairs[0, :, 1] > 0).any():
        pairs = pairs[:, is_trained]
    else:
        return sample
    # Running sums have one order of addition, whatever the CPU.
    gradients, hessians = np.sqrt(np.cumsum(pairs * pairs, axis=0)[-1]).T
    worth = _HESSIAN_SHARE * np.cumsum(gradients)[-1] / np.cumsum(hessians)[-1]
    totals = np.cumsum(np.sort(np.sqrt(gradients**2 + (worth * hessians) ** 2)))[::-1]
    # If k rows are certain, the others share what is left of the sample by their sizes.
    n_left = sample.share * len(totals) - np.arange(len(totals))
    sure_size = np.min(totals[n_left > 0] / n_left[n_left > 0])
    return sample._replace(sure_size=float(sure_size), hessian_worth=float(worth))


def _probe(shard: Shard, recipe: Recipe, key: int) -> np.ndarray:
    """The gradients of evenly spaced rows, as [output, row, gradient or hessian]."""
    step = shard.n_rows // _PROBED_ROWS | 1

    def take(blocks: Iterable[Block]) -> list[list[Any]]:
        taken = []
        for block in blocks:
            rows = slice((key - block.first_row) % step, None, step)
            marks = None if block.marks is None else block.marks.transpose(0, 2, 1)
            parts = (block.margins, block.labels, block.weights, marks)
            taken.append([None if each is None else each[..., rows].copy() for each in parts])
        return taken

    shares = shard.visit(take, *[MARKS] * (recipe.rule == Loss.custom))
    by_part = zip(*(block for share in shares for block in share), strict=True)
    joined: list[Any] = [
        None if each[0] is None else np.concatenate(each, axis=-1) for each in by_part
    ]
    margins, labels, weights, marks = joined
    pairs = np.zeros((*margins.shape, 2), np.float32)
    if marks is not None:
        pairs[:] = marks.view(np.float32).transpose(0, 2, 1)
    page = np.array([(0, 0, 0, len(labels), 0)], PAGE)
    rows = (len(margins), margins.ravel(), labels, weights, pairs.ravel())
    compute_gradients(recipe, Sample(), page, *rows, 1)
    return pairs
