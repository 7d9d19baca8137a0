"""Grows a tree from a shard's sums, in as few sweeps as its growth policy allows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ooboost._ext.features import FeatureChooser
from ooboost._ext.frontier import Frontier
from ooboost._ext.splits import SplitFinder
from ooboost.errors import ResourceError
from ooboost.growing.fixed_point import FixedPoint
from ooboost.growing.shard import Ending, Ids, Shard, Splits
from ooboost.model.tree import NODE, STATISTICS, Tree
from ooboost.params import Params
from ooboost.store.bins import Bins

_ROOT, _NONE = np.zeros(1, np.int32), np.zeros(0, np.int32)
_UNLIMITED = 2**30
# A split is likely to stay in a leaf-wise tree if it gains this share of the last tree's weakest.
_LIKELY_SHARE = 0.8
# With fewer rows, building the larger child by mistake costs less than asking which one it is.
_LEAST_ROWS_TO_PROBE = 100_000


class Room(NamedTuple):
    """What the memory budget allows. The first two are at least 2, and never change a tree."""

    n_slots: int  # histograms held at once
    n_builds: int  # histograms built in one sweep
    n_nodes: int


class TreeTooLargeError(ResourceError):
    """A tree needs more nodes than there is room for."""


class Grower:
    """Replays the policy over the nodes known so far, and expands in one sweep all that it picks.

    When the replay picks no node with unknown children, its picks are the very tree that one
    split at a time would give.
    """

    def __init__(
        self, shard: Shard, bins: Bins, params: Params, room: Room, n_threads: int
    ) -> None:
        self._shard, self._most_nodes = shard, room.n_nodes
        best_first = params.grow_policy == "leafwise"
        max_splits = (params.leaf_limit or _UNLIMITED) - 1
        limits = (params.depth_limit or _UNLIMITED, max_splits, room.n_slots, room.n_builds)
        self._frontier = Frontier(NODE, bins.max_level_bytes, best_first, *limits)
        self.histograms = np.empty((room.n_slots, len(bins.values), 2), np.int64)
        self._first_bins = slice(bins.counts[0])
        self._weakest_gains: dict[int, float] = {}
        self._finder = SplitFinder(bins, self.histograms, params, n_threads)
        shares = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
        self._chooser = FeatureChooser(len(bins.counts), params) if min(shares) < 1 else None

    def grow(self, output: int, fixed: FixedPoint, key: int, learning_rate: float) -> Tree:
        """Grows a tree on the shard's gradients, and adds it to the shard's margins."""
        frontier, shard = self._frontier, self._shard
        frontier.restart(_LIKELY_SHARE * self._weakest_gains.get(output, 0.0))
        if self._chooser is not None:
            self._chooser.start_tree(key)
        shard.start_tree(output, fixed)
        shard.sum_nodes(self._splits(_NONE), _ROOT, self.histograms, _ROOT)
        frontier.set_rows(_ROOT, shard.count_rows(_ROOT))
        gradient, hessian = self.histograms[0, self._first_bins].sum(axis=0).tolist()
        frontier.growth["total"][0] = (gradient, hessian)
        squares = shard.sum_squares() / fixed.square_scale**2
        self._finder.start_tree(fixed, squares * fixed.hessian_scale / max(1, hessian))
        self._search(_ROOT, _ROOT - 1)
        # Hessians mislead: where positives are rare, a few risky rows outweigh many safe ones.
        probes = not fixed.counts_rows and shard.n_rows >= _LEAST_ROWS_TO_PROBE
        while (parents := frontier.next_parents()) is not None:
            splits = self._splits(parents)
            sides = shard.estimate_sides(splits) if probes else None
            built, slots, children, subtracted = frontier.assign_slots(parents, sides)
            shard.sum_nodes(splits, built, self.histograms, slots)
            frontier.set_rows(children, shard.count_rows(children))
            self._search(children, subtracted)
        return self._finish(output, fixed, learning_rate)

    def _splits(self, chosen: Ids) -> Splits:
        frontier = self._frontier
        # Checked here, because the shard takes memory for every node that it is shown.
        if frontier.size > self._most_nodes:
            raise TreeTooLargeError(
                f"The memory budget has room for trees of {self._most_nodes:,} nodes, and this one "
                "needs more. Raise memory, or lower max_depth or max_leaves."
            )
        return Splits(frontier.nodes[: frontier.size], frontier.level_sets.ravel(), chosen)

    def _search(self, nodes: Ids, subtracted: Ids) -> None:
        frontier = self._frontier
        allowed = self._chooser.choose(nodes, frontier.growth) if self._chooser else None
        self._finder.search(
            nodes, subtracted, frontier.nodes, frontier.growth, frontier.level_sets, allowed
        )
        frontier.free_spent(nodes)

    def _finish(self, output: int, fixed: FixedPoint, learning_rate: float) -> Tree:
        frontier = self._frontier
        self._weakest_gains[output] = frontier.weakest_gain()
        values = self._finder.leaf_values(frontier.growth[: frontier.size])[:, None] * learning_rate
        picked, n_applied, settled = frontier.ends()
        self._shard.finish_tree(Ending(self._splits(picked), n_applied, settled), values, output)
        nodes, level_sets, statistics, ids = frontier.compact(STATISTICS, fixed.hessian_scale)
        statistics["n_rows"] = self._shard.count_rows(ids)
        return Tree(nodes, level_sets, values[ids], statistics, output)
