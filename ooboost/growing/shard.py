"""What the grower and the booster ask of whatever holds the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import measures
from ooboost._ext.survey import hash_rows
from ooboost.blocks import MARKS, Block, Floats, Fold, Result
from ooboost.growing.fixed_point import COUNTING, FixedPoint, Spreads
from ooboost.model.tree import NODE, Forest

Ids = NDArray[np.int32]
# [slot, plane, bin, gradient or hessian]
Histograms = NDArray[np.int64]

# Rules for gradients beside the losses', as in _ext/losses.h. Both fit the labels themselves, and
# the second weighs the rows as AdaBoost does.
MEANS, VOTES = 12, 13
_MOST_TIMES = 12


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


class Recipe(NamedTuple):
    """How a round's gradients come about."""

    # A loss, MEANS or VOTES. For a custom loss, they are in the rows' marks already.
    rule: int
    # The loss's own parameter, or for VOTES the least that any row's class has had.
    setting: float = 0.0
    positive_weight: float = 1.0
    # Whether each hessian is 1.
    is_first_order: bool = False
    # For MEANS and VOTES, what each output's labels are measured from.
    centers: Floats | None = None


class Sample(NamedTuple):
    """The rows that a round's trees are grown on."""

    key: int = 0
    share: float = 1.0
    with_replacement: bool = False
    # Unless the first is 0, a row's chance is the size of its gradients over it, and a row that is
    # drawn weighs that much more. In the size, a hessian is multiplied by the second.
    sure_size: float = 0.0
    hessian_worth: float = 0.0

    @property
    def is_partial(self) -> bool:
        return self.share < 1 or self.with_replacement

    @property
    def chances(self) -> Floats:
        """That a row is drawn at least once, twice and so on. With replacement, it is Poisson."""
        if not self.with_replacement:
            return np.array([self.share])
        terms = np.cumprod([1.0, *(self.share / np.arange(1, _MOST_TIMES))])
        return 1 - np.cumsum(terms) * measures.exps(np.array([-self.share]))


class Planes(NamedTuple):
    """A tree's histograms have one for each of its outputs, and perhaps one more for a tally.

    A tally has the sum of the positive gradients, and the count of rows.
    """

    output: int = 0
    width: int = 1
    has_tally: bool = False
    # Whether they leave out the rows with a hessian of 0.
    is_sampled: bool = False


class Shard(Protocol):
    """What it finds is a sum or an extreme, so the answers of several shards can be merged."""

    n_rows: int
    # Whether a sweep's cost follows its nodes' rows, and not all the rows.
    has_cheap_sweeps: bool
    # Whether a fold leaves some rows out, as a sample does.
    is_masked: bool

    def visit(
        self, work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        """See `Visit`. The work may write on the margins and the marks."""

    def turn_to(self, fold: Fold) -> None:
        """From now on, the margins are that fold's, and only its training rows have weight."""

    def compute_gradients(self, recipe: Recipe, sample: Sample) -> Spreads:
        """Starts a round, for all outputs. They take the place of the marks."""

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None: ...

    def estimate_sides(self, splits: Splits) -> Floats:
        """Roughly the rows that would go each way, as [split, side]. It only affects speed."""

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        """Applies the splits, and writes the histograms of `nodes` to their slots.

        A tree asks for its root first, alone, and only once. Other nodes are children of splits
        that are applied in the same call.
        """

    def sum_squares(self) -> int:
        """Of the gradients at the square scale. A tree asks once, after its root."""

    def count_values(self) -> NDArray[np.int64]:
        """The raw numbers that are kept for each numeric bin."""

    def collect(self, nodes: Ids, intervals: NDArray[Any], entries: NDArray[Any]) -> None:
        """Fills the intervals of nodes that have just been summed. See ext/intervals.pxd."""

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        """Applies the last splits, and adds `values[leaf]` to each row's margins or marks it so."""

    def add_trees(self, forest: Forest) -> None:
        """Adds finished trees to the margins. The bins must be able to follow their splits."""

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        """For the root, and for nodes whose parents have been split."""


class RowCounts:
    """Each node's rows, for a shard that counts only those of some nodes."""

    def __init__(self) -> None:
        self._counts = np.zeros(0, np.int64)

    def __getitem__(self, nodes: Any) -> NDArray[np.int64]:
        return self._counts[nodes]

    def record(self, splits: Splits, nodes: Ids, n_rows: NDArray[np.int64]) -> None:
        """`nodes` has a child of each chosen split. The other gets what is left."""
        if len(self._counts) < len(splits.nodes):
            self._counts = np.resize(self._counts, 2 * len(splits.nodes))
        counts, lefts = self._counts, splits.nodes["left"][splits.chosen]
        counts[lefts] = counts[lefts + 1] = -1
        counts[nodes] = n_rows
        is_known = counts[lefts] >= 0
        counts[lefts + is_known] = counts[splits.chosen] - counts[lefts + 1 - is_known]


def sum_bins(shard: Shard, histograms: Histograms, key: int | None = None) -> NDArray[np.int64]:
    """For each bin, the sum of a number that `key` draws for each of its rows, and their count.

    It overwrites the shard's gradients, and the first histogram.
    """

    def sign(blocks: Iterable[Block]) -> None:
        for block in blocks:
            pairs = block.marks[0].view(np.complex64)[:, 0]
            pairs[:] = 1j
            if key is not None:
                pairs.real = hash_rows(key, block.first_row, len(pairs)).view(np.int16)[::4]

    root = np.zeros(1, np.int32)
    shard.visit(sign, MARKS, apart=True)
    shard.start_tree(Planes(), COUNTING)
    no_splits = Splits(np.zeros(1, NODE), np.zeros(1, np.uint8), root[:0])
    shard.sum_nodes(no_splits, root, histograms, root)
    return histograms[0, 0].T.copy()
