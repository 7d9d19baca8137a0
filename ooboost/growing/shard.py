"""What the grower and the booster ask of whatever holds the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ooboost.growing.fixed_point import FixedPoint, Spreads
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

    def start_tree(self, output: int, fixed: FixedPoint) -> None: ...

    def estimate_sides(self, splits: Splits) -> Floats:
        """Roughly the rows that would go each way, as [split, side]. It only affects speed."""

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        """Applies the splits, and writes the histograms of `nodes` to their slots.

        A tree asks for its root first, alone, and only once.
        """

    def add_values(self, splits: Splits, leaves: Ids, values: Floats, output: int) -> None:
        """Applies the last splits, and adds `values[leaf]` to each row's margin."""

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        """For nodes whose parents have been split."""
