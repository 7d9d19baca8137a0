"""What the grower and the booster ask of whatever holds the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ooboost.growing.fixed_point import COUNTING, FixedPoint, Spreads
from ooboost.model.tree import NODE
from ooboost.objectives import Block, Floats

Ids = NDArray[np.int32]
# [slot, bin, gradient or hessian]
Histograms = NDArray[np.int64]


class Splits(NamedTuple):
    """Some splits of a tree, parents first. `chosen` indexes `nodes`."""

    nodes: NDArray[Any]
    level_sets: NDArray[np.uint8]
    chosen: Ids


class Shard(Protocol):
    """What it finds is a sum or an extreme, so the answers of several shards can be merged."""

    n_rows: int

    def blocks(self) -> Iterator[Block]:
        """The margins, labels and weights."""

    def set_margins(self, intercept: Floats) -> None: ...

    def compute_gradients(self) -> Spreads:
        """Starts a round, for all outputs."""

    def set_unit_gradients(self) -> None:
        """Instead of a round's gradients, gives each row of the first output a hessian of 1."""

    def start_tree(self, output: int, fixed: FixedPoint) -> None: ...

    def estimate_sides(self, splits: Splits) -> Floats:
        """Roughly the rows that would go each way, as [split, side]. It only affects speed."""

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        """Applies the splits, and writes the histograms of `nodes` to their slots.

        A tree asks for its root first, alone, and only once.
        """

    def sum_squares(self) -> int:
        """Of the gradients at the square scale. A tree asks once, after its root."""

    def add_values(self, splits: Splits, leaves: Ids, values: Floats, output: int) -> None:
        """Applies the last splits, and adds `values[leaf]` to each row's margin."""

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        """For nodes whose parents have been split."""


def count_bins(shard: Shard, histograms: Histograms) -> NDArray[np.int64]:
    """The rows in each bin. It overwrites the shard's gradients, and the first histogram."""
    root = np.zeros(1, np.int32)
    shard.set_unit_gradients()
    shard.start_tree(0, COUNTING)
    no_splits = Splits(np.zeros(1, NODE), np.zeros(1, np.uint8), root[:0])
    shard.sum_nodes(no_splits, root, histograms, root)
    return histograms[0, :, 1].copy()
