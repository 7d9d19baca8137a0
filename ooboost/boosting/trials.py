"""Chooses a model's depth and rounds, by trials that hold rows out."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ooboost.boosting import recipe
from ooboost.boosting.booster import HOLDOUT, Curve
from ooboost.boosting.checkpoint import digest
from ooboost.boosting.folds import Folding, TooFewRowsError, count_parts, plan_folds
from ooboost.boosting.job import Job
from ooboost.boosting.watching import Round
from ooboost.checks import Metric
from ooboost.display import spell_out
from ooboost.metrics.catalog import choose_metrics, higher_is_better, name_of
from ooboost.model.ensemble import Ensemble
from ooboost.objectives import Loss
from ooboost.params import DEFAULT_ROUNDS, kept_params
from ooboost.progress import logger

# The name in a history of the chosen trial's held-out rows.
TRIAL = "trial"


class Trial(NamedTuple):
    job: Job
    curve: Curve

    @property
    def score(self) -> float:
        return self.curve.values[self.curve.best_round - 1]


class Judge:
    """Tries settings on the same folds, by the last of the job's metrics."""

    def __init__(self, job: Job, n_parts: int, n_folds: int) -> None:
        params, objective = job.params, job.objective
        has_groups = bool(job.store.schema.group)
        metrics = choose_metrics(objective, params.metrics, has_groups, params.booster)
        self.metric: Metric = metrics[-1]
        self.sign = -1 if higher_is_better(self.metric) else 1
        folding = plan_folds(job.store, objective, params, n_parts).last(n_folds)
        # Unweighted, the loss would punish every round for doing as scale_pos_weight asks.
        is_loss = self.metric in ("logloss", "exponential")
        self.folding: Folding = dataclasses.replace(
            folding, positive_weight=params.scale_pos_weight if is_loss else 1.0
        )
        self._job = job

    @classmethod
    def by_size(cls, job: Job, care: float = 1.0) -> Judge:
        """With more `care`, a table of the same size gets more folds."""
        if n_folds := job.params.n_folds:
            return cls(job, count_parts(job.store, job.objective, job.params, n_folds), n_folds)
        return cls(job, *recipe.count_folds(job.store.n_rows, care))

    @functools.cached_property
    def _rows(self) -> str:
        return self._job.sign_rows()

    def try_out(self, job: Job, stage: str, callbacks: Sequence[Callable[..., Any]] = ()) -> Trial:
        own = job.but(metrics=(self.metric,), callbacks=tuple(callbacks))
        patience = job.params.early_stopping_rounds
        if patience and "early_stopping_rounds" not in job.fixed:
            own = own.but(callbacks=(*callbacks, functools.partial(self._is_flat, patience, [])))

        def find() -> Curve:
            return own.booster(self.folding, is_trial=True).try_out(stage)

        if job.checkpoint is None:
            return Trial(job, find())
        key = digest([self._rows, kept_params(own.params)])
        return Trial(job, Curve(*job.checkpoint.remember(key, find)))

    def loss_in(self, state: Round) -> float:
        return self.sign * state.metrics[HOLDOUT][name_of(self.metric)]

    def _is_flat(self, window: int, lowest: list[float], state: Round) -> bool:
        lowest.append(min([*lowest[-1:], self.loss_in(state)]))
        return len(lowest) > window and not recipe.is_gain(
            lowest[0], lowest[-1 - window], lowest[-1]
        )

    def choose_depth(self, job: Job) -> Trial:
        if job.fixed & {"max_depth", "max_leaves"}:
            return self.try_out(job, "Trying")
        is_leafwise = job.params.grow_policy == "leafwise"

        def try_depth(depth: int) -> Trial:
            size = (
                {"max_leaves": 2 ** max(2, depth - 1) - 1} if is_leafwise else {"max_depth": depth}
            )
            return self.try_out(job.but(**size), f"Trying {spell_out(size)}")

        at = recipe.DEPTHS.index(recipe.first_depth(job))
        first = best = try_depth(recipe.DEPTHS[at])
        deeper, shallower = recipe.DEPTHS[at + 1 :], recipe.DEPTHS[:at][::-1]
        for depths in (shallower, deeper) if recipe.is_brief(*first) else (deeper, shallower):
            for trial in map(try_depth, depths):
                losses = (
                    self.sign * each for each in (best.curve.values[0], best.score, trial.score)
                )
                if not recipe.is_gain(*losses):
                    break
                best = trial
            if best is not first:
                break
        return best

    def final_job(self, trial: Trial, care: float = 1.0) -> Job:
        """For all the rows."""
        n_trained = [fold.stop - (fold.held < fold.stop) for fold in self.folding.folds]
        more_rows = self.folding.n_parts * len(n_trained) / sum(n_trained)
        steps = recipe.slow_down(trial.job, trial.curve, more_rows, care)
        # Trees grow larger on more rows, and in smaller steps.
        job = dataclasses.replace(
            trial.job, memory_a_round=1.5 * more_rows * trial.curve.memory_a_round
        )
        return job.but(**steps, early_stopping_rounds=None)

    def with_curve(self, model: Ensemble, trial: Trial, n_rounds: int) -> Ensemble:
        """Each of the trial's measures is put at the round of the model that has come as far."""
        stretch, values = n_rounds / trial.curve.best_round, trial.curve.values
        history: list[Any] = [None] * math.ceil(len(values) * stretch)
        for number, value in enumerate(values, 1):
            history[max(1, round(number * stretch)) - 1] = value
        own = {TRIAL: {name_of(self.metric): history}}
        return dataclasses.replace(model, history=own | model.history)


def chosen_params(job: Job, asked: Job) -> dict[str, Any]:
    """Those with which `train` would give the job's model without any trial."""
    own, before = kept_params(job.params), kept_params(asked.params)
    return {name: value for name, value in own.items() if value != before[name]}


def train_job(job: Job) -> Ensemble:
    if not job.params.chooses_rounds:
        return job.booster().run()[0]
    if job.store.n_rows >= recipe.LEAST_ROWS:
        with contextlib.suppress(TooFewRowsError):
            return _train_by_trials(job)
    logger.info(
        "There are too few rows or groups to hold out, so it takes %d rounds", DEFAULT_ROUNDS
    )
    patience = job.params.early_stopping_rounds if job.valid else None
    return job.but(early_stopping_rounds=patience).booster().run()[0]


def _train_by_trials(job: Job) -> Ensemble:
    params = job.params
    stops_on_valid = bool(job.valid) and params.early_stopping_rounds is not None
    # Metrics that are only watched must not change the model.
    stops_on_holdout = not job.valid and params.early_stopping_rounds is not None
    steers = stops_on_holdout or job.objective.loss is Loss.custom
    judge = Judge.by_size(job if steers else job.but(metrics=()))
    logger.info("Choosing the rounds on %s", judge.folding.describe())
    own = dataclasses.replace(job, fixed=job.fixed - {"early_stopping_rounds"})
    trial = judge.choose_depth(recipe.with_recipe(own if stops_on_valid else job))
    final = judge.final_job(trial)
    n_rounds = final.params.n_rounds
    logger.info(
        "Chose %s, with a held-out %s of %.6g",
        *(spell_out(chosen_params(final, job)), name_of(judge.metric), trial.score),
    )
    if stops_on_valid:
        most = max(2 * n_rounds, recipe.with_patience(final).params.n_rounds)
        final = final.but(n_estimators=most, early_stopping_rounds=params.early_stopping_rounds)
    return judge.with_curve(final.booster().run()[0], trial, n_rounds)
