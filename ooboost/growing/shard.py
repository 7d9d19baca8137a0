"""What the grower and the booster ask of whatever holds the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ooboost.growing.fixed_point import COUNTING, FixedPoint, Spreads
from ooboost.model.tree import NODE, Forest
from ooboost.objectives import Block, Floats

Ids = NDArray[np.int32]
# [slot, bin, gradient or hessian]
Histograms = NDArray[np.int64]


class Splits(NamedTuple):
    """Some splits of a tree, parents first. `chosen` indexes `nodes`."""

    nodes: NDArray[Any]
    level_sets: NDArray[np.uint8]
    chosen: Ids


class Ending(NamedTuple):
    """A complete tree. Its first `n_applied` splits have been applied, and lead to `settled`."""

    splits: Splits
    n_applied: int
    settled: Ids


class Sample(NamedTuple):
    """The rows that a round's trees are grown on."""

    key: int = 0
    share: float = 1.0

    @property
    def is_partial(self) -> bool:
        return self.share < 1


class Shard(Protocol):
    """What it finds is a sum or an extreme, so the answers of several shards can be merged."""

    n_rows: int

    def blocks(self) -> Iterator[Block]:
        """The margins, labels and weights."""

    def set_margins(self, intercept: Floats) -> None: ...

    def load_margins(self, read: Callable[[int, int], Floats]) -> None:
        """`read` gives [output, row] for a first row and a count."""

    def compute_gradients(self, sample: Sample) -> Spreads:
        """Starts a round, for all outputs."""

    def set_unit_gradients(self, are_signed: bool) -> None:
        """Instead of a round's gradients, gives each row of the first output a hessian of 1.

        Its gradient is 0, or else a hash of its number.
        """

    def start_tree(self, output: int, fixed: FixedPoint) -> None: ...

    def estimate_sides(self, splits: Splits) -> Floats:
        """Roughly the rows that would go each way, as [split, side]. It only affects speed."""

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        """Applies the splits, and writes the histograms of `nodes` to their slots.

        A tree asks for its root first, alone, and only once.
        """

    def sum_squares(self) -> int:
        """Of the gradients at the square scale. A tree asks once, after its root."""

    def finish_tree(self, ending: Ending, values: Floats, output: int) -> None:
        """Applies the last splits, and adds `values[leaf]` to each row's margins."""

    def add_trees(self, forest: Forest) -> None:
        """Adds finished trees to the margins. The bins must be able to follow their splits."""

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        """For nodes whose parents have been split."""


def sum_bins(shard: Shard, histograms: Histograms, are_signed: bool = False) -> Histograms:
    """For each bin, a signature of which rows are in it if that is asked for, and their count.

    It overwrites the shard's gradients, and the first histogram.
    """
    root = np.zeros(1, np.int32)
    shard.set_unit_gradients(are_signed)
    shard.start_tree(0, COUNTING)
    no_splits = Splits(np.zeros(1, NODE), np.zeros(1, np.uint8), root[:0])
    shard.sum_nodes(no_splits, root, histograms, root)
    return histograms[0].T.copy()
