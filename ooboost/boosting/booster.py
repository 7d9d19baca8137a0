"""Boosts a store, round by round."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import secrets
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ooboost.blocks import Visit
from ooboost.boosting.folds import Folding
from ooboost.boosting.methods import METHODS, Boosting, refits_leaves
from ooboost.boosting.plan import tree_memory
from ooboost.boosting.watching import Measures, Round, Watcher, call_back, view_of
from ooboost.errors import DataError, ResourceError, RowsLostError
from ooboost.groups import check_groups
from ooboost.growing.constraints import Constraints
from ooboost.growing.grower import Grower, TreeTooLargeError
from ooboost.growing.shard import Shard, sum_bins
from ooboost.metrics.catalog import choose_metrics, name_of, uses_groups
from ooboost.metrics.measuring import measure
from ooboost.model.averaging import average
from ooboost.model.dropouts import DROPOUT, round_weights
from ooboost.model.ensemble import Ensemble, cut_history, write_ensemble
from ooboost.model.model import Model
from ooboost.model.profile import MOST_PROFILED_FEATURES, Profile, make_profile
from ooboost.model.tree import Forest
from ooboost.objectives import Loss
from ooboost.params import kept_params
from ooboost.progress import Progress, logger
from ooboost.resources import format_size
from ooboost.store.store import CODES, Store

if TYPE_CHECKING:
    from ooboost.boosting.job import Job

_UNFINISHED = "interruption"
# The name in a history of the rows that folds hold out. For several, it has their mean.
HOLDOUT = "holdout"


class _Stage(NamedTuple):
    """It is replaced in one step once a round is complete, so an interruption finds it sound."""

    n_rounds: int
    learning_rate: float
    is_called_off: bool = False


class Curve(NamedTuple):
    """A trial's last metric on the held-out rows, after each round."""

    values: list[float]
    best_round: int
    nodes_a_round: float
    memory_a_round: float


class Booster:
    """With folds, each has a model of its own, and they take turns at each round."""

    def __init__(self, job: Job, folding: Folding | None = None, is_trial: bool = False) -> None:
        """A trial lets go of its trees if it can, since only its measures are wanted."""
        self._job, self._folding, self._folds = job, folding, folding.folds if folding else []
        store, params, checkpoint = job.store, job.params, job.checkpoint
        self._schema, self._objective, self._params = store.schema, job.objective, params
        self._resources, self._checkpoint, self._site = job.resources, checkpoint, job.site
        has_groups = all(each.schema.group for each in (store, *job.valid.values()))
        self._metrics = choose_metrics(job.objective, params.metrics, has_groups, params.booster)
        self._fold_names = [f"fold_{each.number + 1}" for each in self._folds if self._folds[1:]]
        self._weighs_trees = is_trial and params.booster != "dart"
        self._drops_trees = self._weighs_trees and not job.site.may_lose_rows
        self._profile: Profile | None = None
        self._n_nodes = self._dropped_memory = 0
        self._site.surviving(self._start)

    def _start(self) -> None:
        params, start, checkpoint = self._params, self._job.start, self._checkpoint
        self._methods = self._open_rows(is_first=True)
        # Through a proxy, so that dropping the booster frees its rows at once.
        own_measure = functools.partial(Booster._measure, weakref.proxy(self))
        self._watcher = Watcher(own_measure, self._metrics, params.early_stopping_rounds)
        self._stage = _Stage(len(self._methods[0].rounds), params.learning_rate)
        if start is not None:
            self._watcher.carry_on(start.ensemble.history, self._stage.n_rounds)
        self._last_round = self._stage.n_rounds + params.n_rounds
        if checkpoint is not None and checkpoint.saved is not None:
            self._resume(checkpoint.saved)
        self._n_earlier = self._stage.n_rounds

    def _open_rows(self, is_first: bool) -> list[Boosting]:
        """Each fold's method, with the margins that the job starts from."""
        job, params, objective, n_folds = self._job, self._params, self._objective, len(self._folds)
        planned = dataclasses.replace(params, n_estimators=1) if self._drops_trees else params
        known_model = int(job.memory_a_round * planned.n_rounds * max(1, n_folds))
        stores = [job.store, *job.valid.values()]
        plan, shards = self._site.open_shards(stores, objective, planned, n_folds, known_model)
        self.shard, named = shards[0], dict(zip(job.valid, shards[1:], strict=True))
        self._watched = named or ({"train": self.shard} if params.metrics else {})
        own = params
        if refits_leaves(params, objective):
            # Such a tree grows in the units of gradients, so the limit waits for its final values.
            own = dataclasses.replace(params, max_delta_step=0.0)
        constraints = Constraints(job.store.schema.features, params)
        growing = (constraints, objective.n_outputs, own, plan.room, self._resources.n_threads)
        grower = Grower(self.shard, job.store.bins, *growing)
        if is_first:
            self._model_bytes = plan.model_bytes
            self._check_groups()
            self._survey_rows(job.store, list(job.valid), grower)
        if self._folding is not None:
            self._folding.deal(self.shard)
        method = METHODS.get(params.booster, Boosting)
        methods = [
            method(shards, grower, constraints, objective, params, self._site.n_threads)
            for _ in range(n_folds or 1)
        ]
        if job.start is None:
            for each in self._in_turn(methods):
                each.begin(bool(self._schema.offset or self._schema.exposure))
        else:
            for margins, shard in zip(job.start.margins, shards, strict=True):
                margins.fill(shard)
            methods[0].take_over(job.start.ensemble)
        return methods

    def _reopen_rows(self) -> None:
        """After some were lost. The others may have half a round in their margins."""
        methods, n_rounds = self._open_rows(is_first=False), self._stage.n_rounds
        if n_rounds > len(methods[0].rounds):
            so_far = self._ensembles(n_rounds, _UNFINISHED, n_rounds)
            for method, ensemble in zip(self._in_turn(methods), so_far, strict=True):
                method.catch_up(ensemble)
        self._methods = methods

    def _check_groups(self) -> None:
        ranked = dict(self._watched if uses_groups(self._metrics) else {})
        ranked |= {"train": self.shard} if self._objective.loss is Loss.lambdarank else {}
        for name, shard in ranked.items():
            check_groups(shard.visit, f"the {name} rows")

    def _in_turn(self, methods: list[Boosting]) -> Iterator[Boosting]:
        for fold, method in itertools.zip_longest(self._folds, methods):
            if fold is not None:
                self.shard.turn_to(fold)
            yield method

    def _measure_rows(self, shard: Shard, method: Boosting, n_rounds: int) -> dict[str, float]:
        held = (True, self._folding.positive_weight) if self._folding else (False, 1.0)
        view = view_of(shard, self._objective, method.origin.intercept, n_rounds, *held)
        return measure(self._metrics, self._objective, view, self._site.n_threads)

    def _play_round(self) -> None:
        """A fold is measured in its own turn, while its margins are at hand."""
        self._by_fold: list[dict[str, float]] = []
        for method in self._in_turn(self._methods):
            method.boost(self._stage.learning_rate)
            if not self._folds:
                break
            try:
                self._by_fold.append(self._measure_rows(self.shard, method, len(method.rounds)))
            except DataError as error:
                rows = f"the rows that fold {len(self._by_fold) + 1} holds out"
                raise DataError(f"Cannot measure {rows}. {error}") from None
        self._watcher.end_round()

    def _measure(self, n_rounds: int) -> Measures:
        if not self._folds:
            watched = self._watched.items()
            return {
                name: self._measure_rows(each, self._methods[0], n_rounds) for name, each in watched
            }
        found = self._by_fold
        means = {name: math.fsum(each[name] for each in found) / len(found) for name in found[0]}
        return dict(zip(self._fold_names, found, strict=False)) | {HOLDOUT: means}

    def held_out(self) -> Iterator[Visit]:
        """After `run`, and only once: each fold's rows in turn, with their best round's margins."""
        for method in self._in_turn(self._methods):
            method.rewind(self._watcher.best_round)
            yield view_of(
                self.shard, self._objective, method.origin.intercept, self._watcher.best_round
            )

    def _survey_rows(self, store: Store, valid_names: list[str], grower: Grower) -> None:
        checkpoint = self._checkpoint
        is_profiled = len(store.schema.features) <= MOST_PROFILED_FEATURES
        if not is_profiled and checkpoint is None:
            return
        sums = sum_bins(self.shard, grower.histograms, None if checkpoint is None else 0)
        if (np.add.reduceat(sums[1], store.bins.starts[:-1]) != store.n_rows).any():
            raise store.damaged(CODES)
        if is_profiled:
            self._profile = make_profile(store.bins, sums[1])
        if checkpoint is not None:
            checkpoint.check_rows(store, valid_names, sums, self._params)

    def _resume(self, saved: Ensemble) -> None:
        assert self._checkpoint is not None
        last = min(saved.forest.n_rounds, self._last_round)
        if saved.schema.to_json() != self._schema.to_json() or last <= self._stage.n_rounds:
            raise self._checkpoint.other_data("training")
        self._methods[0].catch_up(saved.first_rounds(last))
        if not self._watcher.resume(saved.history, last):
            raise self._checkpoint.other_data("validation")
        is_called_off = saved.stopped_by == "callback" and last == saved.forest.n_rounds
        self._stage = _Stage(last, saved.params["learning_rate"], is_called_off)
        logger.info("Picking up from round %d of %s", last, self._checkpoint.folder)

    def try_out(self, stage: str) -> Curve:
        """For a trial."""
        if self._boost(stage) == "memory":
            raise ResourceError(
                f"The trees have outgrown the budget of {format_size(self._resources.memory)}. "
                "Raise memory."
            )
        watcher = self._watcher
        values = watcher.history[HOLDOUT][name_of(self._metrics[-1])]
        count = watcher.n_rounds * len(self._methods)
        return Curve(
            values, watcher.best_round, self._n_nodes / count, self._dropped_memory / count
        )

    def run(self, stage: str = "Boosting") -> list[Ensemble]:
        """The model, or each fold's."""
        watcher = self._watcher
        try:
            stopped_by = self._boost(stage)
        except BaseException as error:
            # The cause of the stop matters more than a failure to save.
            with contextlib.suppress(ResourceError):
                self._save()
                if isinstance(error, RowsLostError):
                    error.args = (f"{error}{self._rescue()}",)
            raise
        self._save()
        if stopped_by == "memory":
            # The trees get about half of what is added to a budget.
            a_round = self._round_memory(watcher.n_rounds - 1)
            enough = self._resources.memory + 2 * a_round * (self._last_round - watcher.n_rounds)
            logger.warning(
                "Training stopped after %d rounds: the model has outgrown the budget of %s. All "
                "its rounds may need %s.",
                *(watcher.n_rounds, format_size(self._resources.memory), format_size(enough)),
            )
        if self._params.early_stopping_rounds is not None:
            logger.info(
                "Kept round %d: %s",
                watcher.best_round,
                watcher.describe(watcher.best_round, self._fold_names),
            )
        ensembles = self._ensembles(watcher.best_round, stopped_by, watcher.n_rounds)
        if not self._folds and len((forest := ensembles[0].forest).nodes) == len(forest):
            cover = forest.statistics["cover"][0]
            logger.warning(
                "No tree found a split, so the model is a constant. The rows' hessians add up to "
                "%.3g, and each child needs min_child_weight=%g of that, and a gain of gamma=%g.",
                *(cover, self._params.min_child_weight, self._params.gamma),
            )
        return ensembles

    def _round_memory(self, index: int) -> int:
        return sum(tree_memory(tree) for each in self._methods for tree in each.rounds[index])

    def _boost(self, stage: str) -> str:
        """Says what stopped it."""
        watcher, model_bytes = self._watcher, 0
        with Progress(stage, "rounds", self._last_round, watcher.n_rounds) as progress:
            while not watcher.has_run_out_of_patience:
                if self._stage.is_called_off:
                    return "callback"
                if watcher.n_rounds == self._last_round:
                    return "n_estimators"
                if model_bytes > self._model_bytes:
                    return "memory"
                try:
                    self._site.surviving(self._play_round, self._reopen_rows)
                except TreeTooLargeError:
                    if watcher.n_rounds == self._n_earlier:
                        raise
                    return "memory"
                for method in self._methods if self._weighs_trees else ():
                    self._n_nodes += sum(len(tree.nodes) for tree in method.rounds[-1])
                    self._dropped_memory += sum(map(tree_memory, method.rounds[-1]))
                    if self._drops_trees:
                        method.rounds[-1].clear()
                model_bytes += self._round_memory(-1)
                self._stage = self._call_back(watcher.n_rounds)
                progress.advance(1, note=watcher.describe(watcher.n_rounds, self._fold_names))
                if self._checkpoint is not None and self._checkpoint.is_due:
                    self._save()
        return "early_stopping"

    def _call_back(self, number: int) -> _Stage:
        if not self._params.callbacks:
            return _Stage(number, self._stage.learning_rate)
        state = Round(
            *(number, self._watcher.metrics_of(number), self._stage.learning_rate),
            model=lambda: Model(average(self._ensembles(number, _UNFINISHED, number))),
        )
        return _Stage(number, *call_back(self._params, state))

    def _save(self) -> None:
        n_rounds, _, is_called_off = self._stage
        if self._checkpoint is not None and n_rounds > self._n_earlier:
            stopped_by = "callback" if is_called_off else _UNFINISHED
            self._checkpoint.save(lambda: self._ensembles(n_rounds, stopped_by, n_rounds)[0])

    def _rescue(self) -> str:
        """Says where the finished rounds are, having saved them if no checkpoint has."""
        n_rounds = self._stage.n_rounds
        if self._checkpoint is not None:
            return f" Run the job again to go on from round {n_rounds} of its checkpoint."
        if n_rounds == self._n_earlier:
            return ""
        path = Path(self._resources.work_dir, f"ooboost-rescued-{secrets.token_hex(4)}.oob")
        write_ensemble(self._ensembles(n_rounds, _UNFINISHED, n_rounds)[0], path)
        return (
            f" The first {n_rounds} rounds are saved in {path}. Go on with that as init_model, and "
            f"n_estimators={self._last_round - n_rounds}."
        )

    def _ensembles(self, n_rounds: int, stopped_by: str, n_measured: int) -> list[Ensemble]:
        kept = kept_params(self._params)
        kept |= {"n_estimators": self._last_round, "learning_rate": self._stage.learning_rate}
        history = cut_history(self._watcher.history, n_measured)
        records = (kept, history, stopped_by, self._profile)
        ensembles = []
        for method in self._methods:
            forest = Forest.join(method.rounds[:n_rounds])
            dropouts = np.array(method.dropouts[:n_rounds], DROPOUT)
            if len(dropouts):
                forest = forest.with_weights(round_weights(dropouts))
            origin = method.origin
            ensembles.append(
                Ensemble(self._schema, self._objective, origin, forest, dropouts, *records)
            )
        return ensembles
