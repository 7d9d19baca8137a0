"""What `tune` searches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ooboost.boosting.job import Job
from ooboost.boosting.suitability import check_suitability
from ooboost.errors import ParameterError
from ooboost.params import ENSEMBLE, SAMPLING, TREES, settle

_GROUPS = (ENSEMBLE, TREES, SAMPLING)
_NOT_SEARCHED = ("booster", "monotone_constraints", "interaction_constraints")


def choose_space(job: Job) -> dict[str, Any]:
    """By parameter, a list of choices, or the ends of a range and whether it is logarithmic."""
    given = job.params.space
    for name in job.fixed.intersection(given or ()):
        raise ParameterError(f"{name} is both set and in space. Leave it out of one of them.")
    space = given or {name: each for name, each in _usual(job).items() if name not in job.fixed}
    if not space:
        raise ParameterError("Every parameter that tune would search is set. Name others in space.")
    return {name: _settle_axis(job, name, axis) for name, axis in space.items()}


def _usual(job: Job) -> dict[str, Any]:
    params = job.params
    space: dict[str, Any] = {"colsample_bynode": (0.1, 1.0), "subsample": (0.4, 1.0)}
    if not job.fixed & {"max_depth", "max_leaves"}:
        depths = {"forest": (6, 24), "adaboost": (1, 6)}.get(params.booster, (2, 12))
        is_leafwise = params.grow_policy == "leafwise"
        space |= {"max_leaves": (4, 1024, "log")} if is_leafwise else {"max_depth": depths}
    if params.booster != "adaboost":
        space |= {"min_child_weight": (0.01, 100.0, "log"), "reg_lambda": (0.03, 300.0, "log")}
    if not params.chooses_rounds and params.booster != "forest":
        space["learning_rate"] = (0.01, 1.0 if params.booster == "adaboost" else 0.5, "log")
    if job.store.bins.max_level_bytes > 1:
        space |= {"cat_penalty": (0.05, 4.0, "log"), "min_cat_samples": (5, 500, "log")}
    return space


def _settle_axis(job: Job, name: str, axis: Any) -> Any:
    def settled(value: Any) -> Any:
        own = getattr(settle({name: value}, _GROUPS, "space"), name)
        rest = (job.objective.loss, job.objective.n_outputs, job.store.schema.roles)
        check_suitability(job.but(**{name: own}).params, *rest)
        return own

    if name in _NOT_SEARCHED:
        raise ParameterError(f"tune cannot search {name}. Set it, and compare the results.")
    if isinstance(axis, list):
        return list(map(settled, axis))
    low, high, is_log = settled(axis[0]), settled(axis[1]), len(axis) > 2
    if type(low) not in (int, float) or low > high or (is_log and low <= 0):
        raise ParameterError(
            f"The range of {name} must rise from one number to another, above 0 if it is "
            f"logarithmic, and not be {axis!r}. For choices, give a list."
        )
    return low, high, is_log


def suggest_all(trial: Any, space: Mapping[str, Any]) -> dict[str, Any]:
    """From an Optuna trial."""

    def suggest(name: str, axis: Any) -> Any:
        if isinstance(axis, list):
            return trial.suggest_categorical(name, axis)
        low, high, is_log = axis
        if isinstance(low, int):
            return trial.suggest_int(name, low, high, log=is_log)
        rounded = float(f"{trial.suggest_float(name, low, high, log=is_log):.3g}")
        return min(high, max(low, rounded))

    return {name: suggest(name, axis) for name, axis in space.items()}
