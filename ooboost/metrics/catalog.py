"""Which metrics suit a job, and what they need."""

from __future__ import annotations

from collections.abc import Sequence

from ooboost.checks import Metric
from ooboost.errors import ParameterError
from ooboost.groups import GROUP_MEMORY, GROUP_MEMORY_A_THREAD
from ooboost.metrics.curves import CURVE_MEMORY
from ooboost.objectives import Loss, Objective

_CURVES = ("auc", "gini", "average_precision")
_OWN = {
    Loss.squared_error: "rmse",
    Loss.binary: "logloss",
    Loss.multiclass: "logloss",
    Loss.absolute_error: "mae",
    Loss.lambdarank: "ndcg@10",
}


def name_of(metric: Metric) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def family_of(metric: Metric) -> str | None:
    """A built-in metric's name, without its cutoff."""
    return metric.partition("@")[0] if isinstance(metric, str) else None


def choose_metrics(
    objective: Objective, asked: Sequence[Metric], has_groups: bool, booster: str = "gbtree"
) -> tuple[Metric, ...]:
    """Unasked, the loss itself. A user's own loss has none."""
    loss, suitable = objective.loss, _suitable(objective)
    if not asked and loss is not Loss.custom:
        asked = ["accuracy" if booster == "adaboost" else _OWN.get(loss, loss.name)]
    for family in filter(None, map(family_of, asked)):
        if family not in suitable:
            raise ParameterError(
                f"The metric {family} does not suit the objective {loss.name}. "
                f"Choose from {', '.join(suitable)}."
            )
        if family == "ndcg" and not has_groups:
            raise ParameterError("The metric ndcg needs a group column, in every set of rows.")
    if len(set(map(name_of, asked))) < len(asked):
        raise ParameterError("Two metrics have the same name. Give each function its own.")
    return tuple(asked)


def _suitable(objective: Objective) -> list[str]:
    loss = objective.loss
    if objective.n_outputs > 1:
        return ["logloss"] * loss.has_classes + ["accuracy"]
    own = [loss.name] * (loss not in (*_OWN, Loss.custom)) + ["logloss"] * loss.has_classes
    if objective.classes:
        return [*own, "rmse", "mae", *_CURVES, "accuracy", "ndcg"]
    has_two_values = objective.target.labels in ((0, 1), (-1, 1))
    return [*own, "rmse", "mae", *(_CURVES if has_two_values else ["gini"]), "ndcg"]


def higher_is_better(metric: Metric) -> bool:
    if isinstance(metric, str):
        return family_of(metric) in (*_CURVES, "accuracy", "ndcg")
    return bool(getattr(metric, "higher_is_better", False))


def uses_groups(metrics: Sequence[Metric]) -> bool:
    return "ndcg" in map(family_of, metrics)


def metric_memory(metrics: Sequence[Metric], is_ranking: bool, n_threads: int) -> int:
    curves = CURVE_MEMORY * any(each in _CURVES for each in metrics)
    groups = GROUP_MEMORY + n_threads * GROUP_MEMORY_A_THREAD
    return max(curves, groups * (is_ranking or uses_groups(metrics)))
