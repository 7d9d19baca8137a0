"""Grows a tree from a shard's sums, in as few sweeps as its growth policy allows."""

from __future__ import annotations

import numpy as np

from ooboost._ext.replay import replay
from ooboost._ext.splits import SplitFinder
from ooboost.growing.draft import NO_SLOT, Draft
from ooboost.growing.fixed_point import FixedPoint
from ooboost.growing.shard import Ids, Shard
from ooboost.model.tree import Tree
from ooboost.params import Params
from ooboost.store.bins import Bins

_ROOT, _NONE = np.zeros(1, np.int32), np.zeros(0, np.int32)
_UNLIMITED = 2**30
_LIKELY_SHARE = 0.8


class Grower:
    """Replays the policy over the nodes known so far, and expands in one sweep all that it picks.

    When the replay picks no node with unknown children, its picks are the very tree that one
    split at a time would give. There is room for `n_slots` histograms, and a sweep can build
    `n_builds` of them. Both are at least 2, and neither changes the tree.
    """

    def __init__(
        self, shard: Shard, bins: Bins, params: Params, n_slots: int, n_builds: int, n_threads: int
    ) -> None:
        self._shard, self._n_builds = shard, n_builds
        self._learning_rate = params.learning_rate
        self._best_first = params.grow_policy == "leafwise"
        self._max_depth = params.depth_limit or _UNLIMITED
        self._max_splits = (params.leaf_limit or _UNLIMITED) - 1
        self._draft = Draft(bins.max_level_bytes)
        self._histograms = np.empty((n_slots, len(bins.values), 2), np.int64)
        self._first_bins = slice(bins.counts[0])
        self._free_slots: list[int] = []
        self._weakest_gains: dict[int, float] = {}
        self._finder = SplitFinder(
            bins.starts, bins.is_categorical, bins.values, self._histograms, params, n_threads
        )

    def grow(self, output: int, fixed: FixedPoint) -> Tree:
        """Grows a tree on the shard's gradients, and adds it to the shard's margins."""
        draft = self._draft
        self._start(output, fixed)
        likely_gain = _LIKELY_SHARE * self._weakest_gains.get(output, 0.0)
        while True:
            known = slice(draft.size)
            picked = replay(
                draft.nodes[known], draft.growth[known], self._best_first, self._max_splits
            )
            fresh = picked[draft.left[picked] == 0]
            if len(fresh) == 0:
                is_cut_short = self._best_first and 0 < len(picked) == self._max_splits
                self._weakest_gains[output] = draft.gain[picked].min() if is_cut_short else 0.0
                return self._finish(picked, output, fixed)
            # Picks that gain less than the last tree's weakest are often displaced, so they wait.
            is_likely = draft.gain[fresh] >= likely_gain
            fresh = fresh[is_likely] if is_likely.any() else fresh
            draft.add_children(fresh)
            growing = fresh[draft.depth[fresh] + 1 < self._max_depth]
            if len(picked) == self._max_splits:
                # The last pick's children can never be picked. Depth-wise, nor can any others.
                growing = growing[growing != picked[-1]] if self._best_first else _NONE
            while len(growing):
                growing = self._expand_some(growing, fixed)

    def _start(self, output: int, fixed: FixedPoint) -> None:
        draft = self._draft
        draft.restart()
        self._free_slots = list(reversed(range(len(self._histograms))))
        self._finder.start_tree(fixed)
        self._shard.start_tree(output, fixed)
        slots = self._take_slots(1, _NONE)
        self._shard.sum_nodes(draft.splits(_NONE), _ROOT, self._histograms, slots)
        draft.slot[0], draft.n_rows[0] = slots[0], self._shard.n_rows
        draft.total[0] = self._histograms[slots[0], self._first_bins].sum(axis=0)
        self._search(_ROOT, np.full(1, NO_SLOT, np.int32))

    def _expand_some(self, waiting: Ids, fixed: FixedPoint) -> Ids:
        """Finds the best splits of as many nodes' children as one sweep can. Returns the rest."""
        draft = self._draft
        # With its parent's histogram at hand, the larger child comes by subtraction.
        has_slot = draft.slot[waiting] != NO_SLOT
        n_with_slots = int(np.count_nonzero(has_slot))
        waiting = np.concatenate([waiting[has_slot], waiting[~has_slot]])
        n_taken = min(
            n_with_slots or len(waiting),
            self._n_builds if n_with_slots else self._n_builds // 2,
            len(self._histograms) // 2,
        )
        parents = waiting[:n_taken]
        children = draft.children(parents)
        subtracted = np.full(children.shape, NO_SLOT, np.int32)

        if n_with_slots:
            rows, smaller = np.arange(n_taken), self._smaller_sides(parents, children, fixed)
            built, slots = children[rows, smaller], self._take_slots(n_taken, parents)
            draft.slot[children[rows, 1 - smaller]] = draft.slot[parents]
            draft.slot[parents] = NO_SLOT
            subtracted[rows, 1 - smaller] = slots
        else:
            built, slots = children.ravel(), self._take_slots(2 * n_taken, parents)
        draft.slot[built] = slots
        self._shard.sum_nodes(draft.splits(parents), built, self._histograms, slots)
        draft.is_applied[parents] = True
        draft.n_rows[children.ravel()] = self._shard.count_rows(children.ravel())
        self._search(children.ravel(), subtracted.ravel())
        return waiting[n_taken:]

    def _smaller_sides(self, parents: Ids, children: Ids, fixed: FixedPoint) -> Ids:
        sizes = self._draft.total[children, 1]
        if not fixed.counts_rows:
            # Hessians mislead: where positives are rare, a few risky rows outweigh many safe ones.
            probed = self._shard.estimate_sides(self._draft.splits(parents))
            sizes = np.where(probed.any(axis=1, keepdims=True), probed, sizes)
        return sizes.argmin(axis=1)

    def _take_slots(self, count: int, spared: Ids) -> Ids:
        """When short, gives up the histograms that are cheapest to build again."""
        draft = self._draft
        if count > len(self._free_slots):
            holders = np.setdiff1d(np.flatnonzero(draft.slot[: draft.size] != NO_SLOT), spared)
            self._free(holders[np.argsort(draft.n_rows[holders])[: count - len(self._free_slots)]])
        return np.array([self._free_slots.pop() for _ in range(count)], np.int32)

    def _free(self, nodes: Ids) -> None:
        self._free_slots += self._draft.slot[nodes].tolist()
        self._draft.slot[nodes] = NO_SLOT

    def _search(self, nodes: Ids, subtracted: Ids) -> None:
        draft = self._draft
        self._finder.search(nodes, subtracted, draft.nodes, draft.growth, draft.level_sets)
        self._free(nodes[(draft.gain[nodes] == 0) | (draft.depth[nodes] + 1 >= self._max_depth)])

    def _finish(self, picked: Ids, output: int, fixed: FixedPoint) -> Tree:
        draft = self._draft
        kept = np.concatenate([_ROOT, draft.children(picked).ravel()])
        is_leaf = np.ones(draft.size, bool)
        is_leaf[picked] = False
        values = self._finder.leaf_values(draft.growth[: draft.size]) * self._learning_rate
        pending = picked[~draft.is_applied[picked]]
        self._shard.add_values(draft.splits(pending), kept[is_leaf[kept]], values, output)
        uncounted = draft.children(pending).ravel()
        draft.n_rows[uncounted] = self._shard.count_rows(uncounted)
        return draft.finish(picked, kept, values, fixed.hessian_scale, output)
