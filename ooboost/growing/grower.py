"""Grows a tree from a shard's sums, in as few sweeps as its growth policy allows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ooboost._ext.features import FeatureChooser
from ooboost._ext.frontier import Frontier
from ooboost._ext.refining import ENTRY_BYTES, INTERVAL_BYTES, Refiner
from ooboost._ext.splits import SplitFinder
from ooboost.errors import ResourceError
from ooboost.growing.constraints import Constraints
from ooboost.growing.fixed_point import FixedPoint
from ooboost.growing.shard import Ending, Ids, Planes, Shard, Splits
from ooboost.model.tree import NODE, STATISTICS, Tree
from ooboost.params import Params
from ooboost.store.bins import Bins
from ooboost.store.cuts import thresholds_between

_ROOT, _NONE = np.zeros(1, np.int32), np.zeros(0, np.int32)
_UNLIMITED = 2**30
# A split is likely to stay in a leaf-wise tree if it gains this share of the last tree's weakest.
_LIKELY_SHARE = 0.8
# Where a sweep costs only what its nodes do, this share of the doubtful picks is expanded in one.
_DARING_ON_FEW_ROWS, _DARING_ON_MANY = 0.45, 0.25
# With fewer rows, building the larger child by mistake costs less than asking which one it is.
_MANY_ROWS = 100_000
_ENTRIES_AN_INTERVAL = 16
EXACT_BYTES_AN_ENTRY = 2 * ENTRY_BYTES + INTERVAL_BYTES // _ENTRIES_AN_INTERVAL + 1


class Room(NamedTuple):
    """What the memory budget allows. The first two are at least 2. Only `n_nodes` limits a tree."""

    n_slots: int  # histograms held at once
    n_builds: int  # histograms built in one sweep
    n_nodes: int
    n_entries: int = 1 << 16  # raw numbers that exact splits look at in one sweep


class TreeTooLargeError(ResourceError):
    """A tree needs more nodes than there is room for."""


def count_planes(params: Params, n_outputs: int) -> int:
    may_tally = params.tree_method == "exact" or params.min_child_samples > 1
    return params.tree_width(n_outputs) + may_tally


class Grower:
    """Replays the policy over the nodes known so far, and expands in one sweep all that it picks.

    When the replay picks no node with unknown children, its picks are the very tree that one
    split at a time would give.
    """

    def __init__(
        self,
        shard: Shard,
        bins: Bins,
        constraints: Constraints,
        n_outputs: int,
        params: Params,
        room: Room,
        n_threads: int,
    ) -> None:
        self._shard, self._params, self._most_nodes = shard, params, room.n_nodes
        self.width = width = params.tree_width(n_outputs)
        best_first = params.grow_policy == "leafwise"
        max_splits = (params.leaf_limit or _UNLIMITED) - 1
        limits = (params.depth_limit or _UNLIMITED, max_splits, room.n_slots, room.n_builds)
        self._frontier = Frontier(NODE, bins.max_level_bytes, width, best_first, *limits)
        shape = (room.n_slots, count_planes(params, n_outputs), len(bins.values), 2)
        self.histograms = np.empty(shape, np.int64)
        self._first_bins = slice(bins.counts[0])
        self._weakest_gains: dict[int, float] = {}
        self._daring = _DARING_ON_MANY if shard.n_rows >= _MANY_ROWS else _DARING_ON_FEW_ROWS
        self._daring = self._daring if shard.has_cheap_sweeps else 1.0
        directions, groups = constraints.directions, constraints.groups
        self._finder = SplitFinder(bins, self.histograms, width, directions, params, n_threads)
        self._chooser = self._refiner = None
        shares = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
        if min(shares) < 1 or len(groups):
            self._chooser = FeatureChooser(len(bins.counts), groups, params)
        if params.tree_method == "exact" and bins.n_keys:
            sizes = (-(-room.n_entries // _ENTRIES_AN_INTERVAL), room.n_entries, n_threads)
            self._refiner = Refiner(self._finder.batch_address, bins, shard.count_values(), *sizes)

    def grow(
        self, output: int, fixed: FixedPoint, is_sampled: bool, key: int, rate: float | None
    ) -> Tree:
        """Grows a tree on the shard's gradients, and adds it to the margins at that learning rate.

        Without a rate, it marks each row with its leaf's position among the tree's leaves.
        """
        frontier, shard = self._frontier, self._shard
        frontier.restart(_LIKELY_SHARE * self._weakest_gains.get(output, 0.0), self._daring)
        if self._chooser is not None:
            self._chooser.start_tree(key)
        needs_counts = self._params.min_child_samples > 1 and not fixed.counts_rows
        has_tally = needs_counts or self._refiner is not None
        shard.start_tree(Planes(output, self.width, has_tally, is_sampled), fixed)
        shard.sum_nodes(self._splits(_NONE), _ROOT, self.histograms, _ROOT)
        frontier.set_rows(_ROOT, shard.count_rows(_ROOT))
        totals = self.histograms[0, : self.width, self._first_bins].sum(axis=1)
        gradient, hessian = totals[0].tolist()
        frontier.growth["total"][0] = (gradient, hessian)
        squares = shard.sum_squares() / fixed.square_scale**2
        self._finder.start_tree(fixed, squares * fixed.hessian_scale / max(1, hessian), has_tally)
        self._search(_ROOT, _ROOT - 1)
        # Hessians mislead: where positives are rare, a few risky rows outweigh many safe ones.
        probes = not fixed.counts_rows and shard.n_rows >= _MANY_ROWS
        while (parents := frontier.next_parents()) is not None:
            splits = self._splits(parents)
            sides = shard.estimate_sides(splits) if probes else None
            built, slots, children, subtracted = frontier.assign_slots(parents, sides)
            shard.sum_nodes(splits, built, self.histograms, slots)
            frontier.set_rows(children, shard.count_rows(children))
            self._search(children, subtracted)
        self._weakest_gains[output] = frontier.weakest_gain()
        return self._finish(output, fixed, totals, rate)

    def _splits(self, chosen: Ids) -> Splits:
        frontier = self._frontier
        # Checked here, because the shard takes memory for every node that it is shown.
        if frontier.size > self._most_nodes:
            remedy = "Raise memory, or lower" if self._params.device == "cpu" else "Lower"
            raise TreeTooLargeError(
                f"There is room for trees of {self._most_nodes:,} nodes, and this one needs more. "
                f"{remedy} max_depth or max_leaves."
            )
        return Splits(frontier.nodes[: frontier.size], frontier.flat_sets, chosen)

    def _search(self, nodes: Ids, subtracted: Ids) -> None:
        frontier, finder, refiner = self._frontier, self._finder, self._refiner
        finder.begin(nodes, subtracted, frontier.growth)
        allowed = None
        if self._chooser is not None:
            # A forest's tree has no later one to finish its work, so it wastes no draw.
            useful = finder.varied_features() if self._params.booster == "forest" else None
            allowed = self._chooser.choose(nodes, frontier.nodes, frontier.growth, useful)
        finder.search(allowed)
        if refiner is not None:
            refiner.start()
            while (intervals := refiner.next_intervals()) is not None:
                self._shard.collect(nodes, intervals, refiner.entries)
                refiner.search()
        finder.record(frontier.nodes, frontier.level_sets, frontier.lefts)
        if refiner is not None:
            has_threshold, sides = refiner.neighbours()
            frontier.nodes["threshold"][nodes[has_threshold]] = thresholds_between(
                *sides[:, has_threshold]
            )
        frontier.free_spent(nodes)

    def _finish(
        self, output: int, fixed: FixedPoint, totals: np.ndarray, rate: float | None
    ) -> Tree:
        frontier = self._frontier
        values = self._finder.leaf_values(frontier.growth, frontier.size, frontier.lefts, totals)
        picked, n_applied, settled = frontier.ends()
        ending = Ending(self._splits(picked), n_applied, settled)
        nodes, level_sets, statistics, ids = frontier.compact(STATISTICS, fixed.hessian_scale)
        if rate is None:
            positions = np.zeros((frontier.size, 1))
            positions[ids, 0] = np.cumsum(nodes["left"] == 0) - 1
            self._shard.finish_tree(ending, positions, marks=True)
        else:
            values *= rate
            self._shard.finish_tree(ending, values, marks=False)
        statistics["n_rows"] = self._shard.count_rows(ids)
        return Tree(nodes, level_sets, values[ids], statistics, output)
