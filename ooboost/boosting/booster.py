"""Boosts a store, round by round."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from ooboost.boosting.plan import open_shards, tree_memory
from ooboost.boosting.watching import Watcher
from ooboost.growing.fixed_point import choose_fixed_point
from ooboost.growing.grower import Grower, TreeTooLargeError
from ooboost.growing.shard import Shard, Splits, count_bins
from ooboost.model.ensemble import Ensemble
from ooboost.model.profile import MOST_PROFILED_FEATURES, make_profile
from ooboost.model.tree import Forest, Tree
from ooboost.objectives import Objective
from ooboost.params import BINS, ENSEMBLE, TREES, Params
from ooboost.progress import Progress, logger
from ooboost.resources import Resources, format_size
from ooboost.store.store import Store


class Booster:
    def __init__(
        self,
        store: Store,
        valid: Mapping[str, Store],
        objective: Objective,
        params: Params,
        resources: Resources,
    ) -> None:
        self._schema, self._objective, self._resources = store.schema, objective, resources
        self._params = dataclasses.replace(
            params, **{k: store.settings[k] for k in params.of_groups(BINS)}
        )
        n_threads = resources.n_threads
        plan, shards = open_shards([store, *valid.values()], objective, params, resources)
        self._plan = plan
        self.shard, self._valid = shards[0], dict(zip(valid, shards[1:], strict=True))
        self._grower = Grower(self.shard, store.bins, params, plan.room, n_threads)
        self._profile = None
        if len(store.schema.features) <= MOST_PROFILED_FEATURES:
            counts = count_bins(self.shard, self._grower.histograms)
            self._profile = make_profile(store.bins, counts)
        watched = self._valid or ({"train": self.shard} if params.metrics else {})
        self._watcher = Watcher(watched, objective, params, n_threads)

        if params.intercept is None:
            self._intercept = objective.best_intercept(self.shard.blocks())
        else:
            self._intercept = np.full(objective.n_outputs, params.intercept)
        for shard in shards:
            shard.set_margins(self._intercept)

    def run(self) -> Ensemble:
        rounds: list[list[Tree]] = []
        stopped_by, model_bytes, watcher = "n_estimators", 0, self._watcher
        with Progress("Boosting", "rounds", self._params.n_estimators) as progress:
            while len(rounds) < self._params.n_estimators:
                if model_bytes > self._plan.model_bytes:
                    stopped_by = "memory"
                    break
                try:
                    rounds.append(self._boost_round())
                except TreeTooLargeError:
                    if not rounds:
                        raise
                    stopped_by = "memory"
                    break
                model_bytes += sum(map(tree_memory, rounds[-1]))
                watcher.end_round()
                progress.advance(1, note=watcher.describe(len(rounds)))
                if watcher.has_run_out_of_patience:
                    stopped_by = "early_stopping"
                    break
        if stopped_by == "memory":
            logger.warning(
                "Training stopped after %d rounds: the model has outgrown the budget of %s.",
                *(len(rounds), format_size(self._resources.memory)),
            )
        if self._params.early_stopping_rounds is not None:
            logger.info(
                "Kept round %d: %s", watcher.best_round, watcher.describe(watcher.best_round)
            )
        kept_params = self._params.of_groups(BINS, ENSEMBLE, TREES)
        kept_params["metrics"] = list(self._params.metrics)
        forest = Forest.join(rounds[: watcher.best_round])
        if len(forest.nodes) == len(forest):
            logger.warning(
                "No tree found a split, so the model is a constant. The rows' hessians add up to "
                "%.3g, and each child needs min_child_weight=%g of that, and a gain of gamma=%g.",
                *(forest.statistics["cover"][0], self._params.min_child_weight, self._params.gamma),
            )
        return Ensemble(
            *(self._schema, self._objective, self._intercept, forest),
            *(kept_params, watcher.history, stopped_by, self._profile),
        )

    def _boost_round(self) -> list[Tree]:
        trees = [
            self._grower.grow(output, choose_fixed_point(spreads, self.shard.n_rows))
            for output, spreads in enumerate(self.shard.compute_gradients())
        ]
        for shard in self._valid.values():
            for tree in trees:
                add_tree(shard, tree)
        return trees


def add_tree(shard: Shard, tree: Tree) -> None:
    """Adds a finished tree to a shard's margins. Its thresholds must be cuts of the bins."""
    ids, is_split = np.arange(len(tree.nodes), dtype=np.int32), tree.nodes["left"] != 0
    splits = Splits(tree.nodes, tree.level_sets, ids[is_split])
    shard.add_values(splits, ids[~is_split], tree.weight * tree.values[:, 0], tree.output)
