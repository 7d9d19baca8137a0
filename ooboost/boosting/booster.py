"""Boosts a store, round by round."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np

from ooboost.boosting.checkpoint import Checkpoint, digest
from ooboost.boosting.plan import open_shards, tree_memory
from ooboost.boosting.starts import Start
from ooboost.boosting.watching import Watcher
from ooboost.draws import Purpose, draw_key
from ooboost.errors import ResourceError
from ooboost.growing.fixed_point import choose_fixed_point
from ooboost.growing.grower import Grower, TreeTooLargeError
from ooboost.growing.shard import Sample, sum_bins
from ooboost.model.ensemble import Ensemble, cut_history
from ooboost.model.profile import MOST_PROFILED_FEATURES, make_profile
from ooboost.model.tree import Forest, Tree
from ooboost.objectives import Objective
from ooboost.params import KEPT_GROUPS, Params
from ooboost.progress import Progress, logger
from ooboost.resources import Resources, format_size
from ooboost.store.store import CODES, Store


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
        self._resources, self._checkpoint = resources, checkpoint
        self._plan, shards = open_shards([store, *valid.values()], objective, params, resources)
        self.shard, self._valid = shards[0], dict(zip(valid, shards[1:], strict=True))
        self._grower = Grower(self.shard, store.bins, params, self._plan.room, resources.n_threads)
        self._survey_rows(store)
        watched = self._valid or ({"train": self.shard} if params.metrics else {})
        self._watcher = Watcher(watched, objective, params, resources.n_threads)
        # The rounds from before this run, and its own.
        self._earlier: Forest | None = None
        self._rounds: list[list[Tree]] = []
        if start is not None:
            self._intercept, self._earlier = start.ensemble.intercept, start.ensemble.forest
            for margins, shard in zip(start.margins, shards, strict=True):
                margins.fill(shard)
            self._watcher.carry_on(start.ensemble.history, self._earlier.n_rounds)
        else:
            if params.intercept is None:
                self._intercept = objective.best_intercept(self.shard.blocks())
            else:
                self._intercept = np.full(objective.n_outputs, params.intercept)
            for shard in shards:
                shard.set_margins(self._intercept)
        self._last_round = self._watcher.n_rounds + params.n_estimators
        if checkpoint is not None and checkpoint.saved is not None:
            self._resume(checkpoint.saved)

    def _survey_rows(self, store: Store) -> None:
        self._profile, checkpoint = None, self._checkpoint
        is_profiled = len(store.schema.features) <= MOST_PROFILED_FEATURES
        if not is_profiled and checkpoint is None:
            return
        sums = sum_bins(self.shard, self._grower.histograms, are_signed=checkpoint is not None)
        if (np.add.reduceat(sums[1], store.bins.starts[:-1]) != store.n_rows).any():
            raise store.damaged(CODES)
        if is_profiled:
            self._profile = make_profile(store.bins, sums[1])
        if checkpoint is not None:
            outline = [store.schema.to_json(), list(self._valid), store.bins.cuts, sums]
            checkpoint.check_rows(digest(itertools.chain(outline, store.numbers_in_order())))

    def _resume(self, saved: Ensemble) -> None:
        assert self._checkpoint is not None
        first, last = self._watcher.n_rounds, min(saved.forest.n_rounds, self._last_round)
        if saved.schema.to_json() != self._schema.to_json() or last <= first:
            raise self._checkpoint.other_data("training")
        self._earlier = saved.forest.rounds(0, last)
        for shard in (self.shard, *self._valid.values()):
            shard.add_trees(saved.forest.rounds(first, last))
        if not self._watcher.resume(saved.history, last):
            raise self._checkpoint.other_data("validation")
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
            logger.warning(
                "Training stopped after %d rounds: the model has outgrown the budget of %s.",
                *(watcher.n_rounds, format_size(self._resources.memory)),
            )
        if self._params.early_stopping_rounds is not None:
            logger.info(
                "Kept round %d: %s", watcher.best_round, watcher.describe(watcher.best_round)
            )
        ensemble = self._ensemble(watcher.best_round, stopped_by)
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
                if watcher.n_rounds == self._last_round:
                    return "n_estimators"
                if model_bytes > self._plan.model_bytes:
                    return "memory"
                try:
                    self._rounds.append(self._boost_round(watcher.n_rounds))
                except TreeTooLargeError:
                    if not self._rounds:
                        raise
                    return "memory"
                model_bytes += sum(map(tree_memory, self._rounds[-1]))
                watcher.end_round()
                progress.advance(1, note=watcher.describe(watcher.n_rounds))
                if self._checkpoint is not None and self._checkpoint.is_due:
                    self._save()
        return "early_stopping"

    def _boost_round(self, index: int) -> list[Tree]:
        params, trees = self._params, []
        sample = Sample(draw_key(params.seed, Purpose.ROWS, index), params.subsample)
        for output, spreads in enumerate(self.shard.compute_gradients(sample)):
            fixed = choose_fixed_point(spreads, self.shard.n_rows)
            key = draw_key(params.seed, Purpose.FEATURES, index, output)
            trees.append(self._grower.grow(output, fixed, key, params.learning_rate))
        for shard in self._valid.values():
            shard.add_trees(Forest.join([trees]))
        return trees

    def _save(self) -> None:
        """A round counts once it has been measured, whenever an interruption comes."""
        n_rounds = self._watcher.n_rounds
        if self._checkpoint is not None and n_rounds > self._n_earlier:
            self._checkpoint.save(lambda: self._ensemble(n_rounds, "interruption"))

    @property
    def _n_earlier(self) -> int:
        return 0 if self._earlier is None else self._earlier.n_rounds

    def _ensemble(self, n_rounds: int, stopped_by: str) -> Ensemble:
        forest = self._earlier
        if n_rounds > self._n_earlier:
            own = Forest.join(self._rounds[: n_rounds - self._n_earlier], self._n_earlier)
            forest = own if forest is None else forest.followed_by(own)
        assert forest is not None
        kept = self._params.of_groups(*KEPT_GROUPS)
        kept |= {"n_estimators": self._last_round, "metrics": list(self._params.metrics)}
        history = cut_history(self._watcher.history, self._watcher.n_rounds)
        return Ensemble(
            *(self._schema, self._objective, self._intercept, forest.rounds(0, n_rounds)),
            *(kept, history, stopped_by, self._profile),
        )
