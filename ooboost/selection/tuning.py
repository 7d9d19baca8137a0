"""Bayesian search of the parameters, in which every trial has the same folds."""

from __future__ import annotations

import functools
import json
import math
import time
from dataclasses import dataclass
from typing import Any

from ooboost.boosting import recipe
from ooboost.boosting.booster import Curve
from ooboost.boosting.checkpoint import describe_job
from ooboost.boosting.job import Job
from ooboost.boosting.opening import opening_job
from ooboost.boosting.trials import Judge, Trial, chosen_params
from ooboost.boosting.watching import Round
from ooboost.display import spell_out
from ooboost.draws import Purpose, draw_key
from ooboost.errors import import_extra
from ooboost.metrics.catalog import name_of
from ooboost.model.model import Model
from ooboost.params import FOLDS, TUNE_GROUPS
from ooboost.progress import logger
from ooboost.selection.spaces import choose_space, suggest_all
from ooboost.selection.studies import opening_study

USUAL_TRIALS = 40
# A trial may be pruned after this many rounds, and whenever they have doubled.
_FIRST_CHECK = 50
# Beside the search, a last fit in smaller steps costs little.
_CARE = 2.0


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` has found. Scores are on the search's own folds, so the best is optimistic."""

    # Trained on all the rows.
    model: Model
    # With these, beside the ones that were given, `train` gives that model.
    params: dict[str, Any]
    metric: str
    score: float
    default_score: float
    # Each has its params and its score, which is None if it was pruned. The first is the defaults'.
    trials: list[dict[str, Any]]

    def to_json(self) -> str:
        return json.dumps({name: each for name, each in vars(self).items() if name != "model"})

    def __repr__(self) -> str:
        n_pruned = sum(each["score"] is None for each in self.trials)
        return (
            f"After {len(self.trials)} trials ({n_pruned} pruned), held-out {self.metric} went "
            f"from {self.default_score:.6g} to {self.score:.6g}, with\n"
            f"{spell_out(self.params) or 'the defaults'}"
        )


class _CutShortError(Exception):
    pass


def tune(data: Any, target: Any = None, **options: Any) -> Tuning:
    """Searches for better parameters, and trains with the best. It needs Optuna.

    It takes the Tuning and Folds parameters, and training's.
    """
    import_extra("optuna", "tune")
    with opening_job(data, {"target": target, **options}, TUNE_GROUPS, "tune") as job:
        search = _Search(job)
        with opening_study(job.params.study, search.describe()) as study:
            return search.run(study)


class _Search:
    def __init__(self, job: Job) -> None:
        self._job, self._space = job, choose_space(job)
        self._judge = Judge.by_size(job, care=_CARE)
        self._deadline = time.monotonic() + (job.params.timeout or math.inf)
        self._is_automatic = job.params.chooses_rounds and "n_estimators" not in self._space
        self._optuna = import_extra("optuna", "tune")

    def describe(self) -> dict[str, Any]:
        job = self._job
        own = describe_job(job.params, None) | job.params.of_groups(FOLDS)
        own |= {"n_estimators": job.params.n_estimators, "space": self._space}
        return dict(json.loads(json.dumps(own | {"rows": job.params.study and job.sign_rows()})))

    def run(self, study: Any) -> Tuning:
        params, judge = self._job.params, self._judge
        logger.info("Tuning on %s", judge.folding.describe())
        base = recipe.with_recipe(self._job) if self._is_automatic else self._job
        if "first" not in study.user_attrs:
            first = (
                judge.choose_depth(base) if self._is_automatic else judge.try_out(base, "Trial 1")
            )
            study.set_user_attr("first", _record(chosen_params(first.job, base), first))
        base = base.but(**study.user_attrs["first"]["params"])
        n_trials = params.n_trials or (math.inf if params.timeout else USUAL_TRIALS)
        while (n_done := len(_records(study))) < n_trials and time.monotonic() < self._deadline:
            self._try_next(study, base, n_done)
        records = _records(study)
        scored = [each for each in records if each["score"] is not None]
        # The defaults may lie outside a space that is given, which may be meant as a limit.
        rivals = scored[1:] if params.space and scored[1:] else scored
        best = min(rivals, key=lambda each: judge.sign * each["score"])
        trial = Trial(self._with(base, best["params"]), Curve(*best["curve"]))
        final = trial.job.but(n_estimators=trial.curve.best_round, early_stopping_rounds=None)
        if self._is_automatic:
            final = judge.final_job(trial, _CARE)
        model = judge.with_curve(final.booster().run()[0], trial, final.params.n_rounds)
        return Tuning(
            *(Model(model), chosen_params(final, self._job), name_of(judge.metric)),
            *(best["score"], records[0]["score"]),
            [{name: each[name] for name in ("params", "score")} for each in records],
        )

    def _with(self, base: Job, params: dict[str, Any]) -> Job:
        job = base.fixing(**params)
        return recipe.with_patience(job) if self._is_automatic else job

    def _try_next(self, study: Any, base: Job, n_done: int) -> None:
        # Seeded by its number, so that a resumed study goes on as an unbroken one would.
        seed = draw_key(base.params.seed, Purpose.TUNING, n_done) % 2**32
        study.sampler = self._optuna.samplers.TPESampler(n_startup_trials=8, seed=seed)
        asked, states = study.ask(), self._optuna.trial.TrialState
        params = suggest_all(asked, self._space)
        watch = functools.partial(self._watch, asked, [])
        try:
            trial = self._judge.try_out(self._with(base, params), f"Trial {n_done + 1}", [watch])
        except _CutShortError:
            asked.set_user_attr("record", {"params": params, "score": None})
            study.tell(
                asked, state=states.PRUNED if time.monotonic() < self._deadline else states.FAIL
            )
        else:
            asked.set_user_attr("record", _record(params, trial))
            study.tell(asked, self._judge.sign * trial.score)

    def _watch(self, asked: Any, losses: list[float], state: Round) -> None:
        losses.append(self._judge.loss_in(state))
        if math.log2(state.number / _FIRST_CHECK) in range(64):
            asked.report(min(losses), state.number)
            if asked.should_prune():
                raise _CutShortError
        if time.monotonic() >= self._deadline:
            raise _CutShortError


def _record(params: dict[str, Any], trial: Trial) -> dict[str, Any]:
    return {"params": params, "score": trial.score, "curve": list(trial.curve)}


def _records(study: Any) -> list[dict[str, Any]]:
    trials = study.get_trials(deepcopy=False)
    ended = [each for each in trials if each.state.name in ("COMPLETE", "PRUNED")]
    return [study.user_attrs["first"], *(each.user_attrs["record"] for each in ended)]
