"""Boosts a store, round by round."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ooboost.boosting.checkpoint import Checkpoint, digest
from ooboost.boosting.methods import METHODS, Boosting, refits_leaves
from ooboost.boosting.plan import open_shards, tree_memory
from ooboost.boosting.starts import Start
from ooboost.boosting.watching import Round, Watcher, call_back
from ooboost.errors import ResourceError
from ooboost.groups import check_groups
from ooboost.growing.constraints import Constraints
from ooboost.growing.grower import Grower, TreeTooLargeError
from ooboost.growing.shard import sum_bins
from ooboost.metrics.catalog import choose_metrics, uses_groups
from ooboost.model.dropouts import DROPOUT, round_weights
from ooboost.model.ensemble import Ensemble, cut_history
from ooboost.model.model import Model
from ooboost.model.profile import MOST_PROFILED_FEATURES, make_profile
from ooboost.model.tree import Forest
from ooboost.objectives import Loss, Objective
from ooboost.params import Params, kept_params
from ooboost.progress import Progress, logger
from ooboost.resources import Resources, format_size
from ooboost.store.store import CODES, Store

_UNFINISHED = "interruption"


class _Stage(NamedTuple):
    """It is replaced in one step once a round is complete, so an interruption finds it sound."""

    n_rounds: int
    learning_rate: float
    is_called_off: bool = False


class Booster:
    def __init__(
        self,
        store: Store,
        valid: Mapping[str, Store],
        objective: Objective,
        params: Params,
        resources: Resources,
        start: Start | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._schema, self._objective, self._params = store.schema, objective, params
        self._resources, self._checkpoint, n_threads = resources, checkpoint, resources.n_threads
        has_groups = all(each.schema.group for each in (store, *valid.values()))
        metrics = choose_metrics(objective, params.metrics, has_groups, params.booster)
        constraints = Constraints(store.schema.features, params)
        self._plan, shards = open_shards([store, *valid.values()], objective, params, resources)
        self.shard, named = shards[0], dict(zip(valid, shards[1:], strict=True))
        watched = named or ({"train": self.shard} if params.metrics else {})
        ranked = dict(watched if uses_groups(metrics) else {})
        ranked |= {"train": self.shard} if objective.loss is Loss.lambdarank else {}
        for name, shard in ranked.items():
            check_groups(shard.visit, f"the {name} rows")
        # Such a tree grows in the units of gradients, so the limit waits for its final values.
        own = (
            dataclasses.replace(params, max_delta_step=0.0)
            if refits_leaves(params, objective)
            else params
        )
        growing = (constraints, objective.n_outputs, own, self._plan.room, n_threads)
        grower = Grower(self.shard, store.bins, *growing)
        self._survey_rows(store, list(valid), grower)
        method = METHODS.get(params.booster, Boosting)
        self._method = method(shards, grower, constraints, objective, params, n_threads)
        if start is None:
            self._method.begin(bool(store.schema.offset or store.schema.exposure))
        else:
            for margins, shard in zip(start.margins, shards, strict=True):
                margins.fill(shard)
            self._method.take_over(start.ensemble)
        patience, intercept = params.early_stopping_rounds, self._method.origin.intercept
        self._watcher = Watcher(watched, metrics, objective, intercept, patience, n_threads)
        self._stage = _Stage(len(self._method.rounds), params.learning_rate)
        if start is not None:
            self._watcher.carry_on(start.ensemble.history, self._stage.n_rounds)
        self._last_round = self._stage.n_rounds + params.n_estimators
        if checkpoint is not None and checkpoint.saved is not None:
            self._resume(checkpoint.saved)
        self._n_earlier = self._stage.n_rounds

    def _survey_rows(self, store: Store, valid_names: list[str], grower: Grower) -> None:
        self._profile, checkpoint = None, self._checkpoint
        is_profiled = len(store.schema.features) <= MOST_PROFILED_FEATURES
        if not is_profiled and checkpoint is None:
            return
        sums = sum_bins(self.shard, grower.histograms, are_signed=checkpoint is not None)
        if (np.add.reduceat(sums[1], store.bins.starts[:-1]) != store.n_rows).any():
            raise store.damaged(CODES)
        if is_profiled:
            self._profile = make_profile(store.bins, sums[1])
        if checkpoint is not None:
            outline: list[Any] = [store.schema.to_json(), valid_names, store.bins.cuts, sums]
            outline += [store.sign_values()] if self._params.tree_method == "exact" else []
            checkpoint.check_rows(digest(itertools.chain(outline, store.numbers_in_order())))

    def _resume(self, saved: Ensemble) -> None:
        assert self._checkpoint is not None
        last = min(saved.forest.n_rounds, self._last_round)
        if saved.schema.to_json() != self._schema.to_json() or last <= self._stage.n_rounds:
            raise self._checkpoint.other_data("training")
        self._method.catch_up(saved.first_rounds(last))
        if not self._watcher.resume(saved.history, last):
            raise self._checkpoint.other_data("validation")
        is_called_off = saved.stopped_by == "callback" and last == saved.forest.n_rounds
        self._stage = _Stage(last, saved.params["learning_rate"], is_called_off)
        logger.info("Picking up from round %d of %s", last, self._checkpoint.folder)

    def run(self) -> Ensemble:
        watcher = self._watcher
        try:
            stopped_by = self._boost()
        except BaseException:
            # The cause of the stop matters more than a failure to save.
            with contextlib.suppress(ResourceError):
                self._save()
            raise
        self._save()
        if stopped_by == "memory":
            # The trees get about half of what is added to a budget.
            a_round = sum(map(tree_memory, self._method.rounds[watcher.n_rounds - 1]))
            enough = self._resources.memory + 2 * a_round * (self._last_round - watcher.n_rounds)
            logger.warning(
                "Training stopped after %d rounds: the model has outgrown the budget of %s. All "
                "its rounds may need %s.",
                *(watcher.n_rounds, format_size(self._resources.memory), format_size(enough)),
            )
        if self._params.early_stopping_rounds is not None:
            logger.info(
                "Kept round %d: %s", watcher.best_round, watcher.describe(watcher.best_round)
            )
        ensemble = self._ensemble(watcher.best_round, stopped_by, watcher.n_rounds)
        if len(ensemble.forest.nodes) == len(ensemble.forest):
            cover = ensemble.forest.statistics["cover"][0]
            logger.warning(
                "No tree found a split, so the model is a constant. The rows' hessians add up to "
                "%.3g, and each child needs min_child_weight=%g of that, and a gain of gamma=%g.",
                *(cover, self._params.min_child_weight, self._params.gamma),
            )
        return ensemble

    def _boost(self) -> str:
        """Says what stopped it."""
        watcher, model_bytes = self._watcher, 0
        with Progress("Boosting", "rounds", self._last_round, watcher.n_rounds) as progress:
            while not watcher.has_run_out_of_patience:
                if self._stage.is_called_off:
                    return "callback"
                if watcher.n_rounds == self._last_round:
                    return "n_estimators"
                if model_bytes > self._plan.model_bytes:
                    return "memory"
                try:
                    self._method.boost(self._stage.learning_rate)
                except TreeTooLargeError:
                    if watcher.n_rounds == self._n_earlier:
                        raise
                    return "memory"
                model_bytes += sum(map(tree_memory, self._method.rounds[-1]))
                watcher.end_round()
                self._stage = self._call_back(watcher.n_rounds)
                progress.advance(1, note=watcher.describe(watcher.n_rounds))
                if self._checkpoint is not None and self._checkpoint.is_due:
                    self._save()
        return "early_stopping"

    def _call_back(self, number: int) -> _Stage:
        if not self._params.callbacks:
            return _Stage(number, self._stage.learning_rate)
        state = Round(
            *(number, self._watcher.metrics_of(number), self._stage.learning_rate),
            model=lambda: Model(self._ensemble(number, _UNFINISHED, number)),
        )
        return _Stage(number, *call_back(self._params, state))

    def _save(self) -> None:
        n_rounds, _, is_called_off = self._stage
        if self._checkpoint is not None and n_rounds > self._n_earlier:
            stopped_by = "callback" if is_called_off else _UNFINISHED
            self._checkpoint.save(lambda: self._ensemble(n_rounds, stopped_by, n_rounds))

    def _ensemble(self, n_rounds: int, stopped_by: str, n_measured: int) -> Ensemble:
        method = self._method
        forest = Forest.join(method.rounds[:n_rounds])
        dropouts = np.array(method.dropouts[:n_rounds], DROPOUT)
        if len(dropouts):
            forest = forest.with_weights(round_weights(dropouts))
        kept = kept_params(self._params)
        kept |= {"n_estimators": self._last_round, "learning_rate": self._stage.learning_rate}
        history = cut_history(self._watcher.history, n_measured)
        return Ensemble(
            *(self._schema, self._objective, method.origin, forest, dropouts),
            *(kept, history, stopped_by, self._profile),
        )
