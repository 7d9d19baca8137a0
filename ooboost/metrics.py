"""Measures of fit. Each is built from exact sums, so threads and batches cannot change it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from ooboost._ext import measures
from ooboost.auc import AUC_MEMORY, area_under_curve
from ooboost.errors import DataError, ParameterError
from ooboost.objectives import Block, Loss, Objective, WeightSum

RANKING_METRICS = ("auc", "gini")

# The first of each is the loss itself.
_METRICS_OF = {
    Loss.squared_error: ("rmse",),
    Loss.binary: ("logloss", "rmse", *RANKING_METRICS),
    Loss.multiclass: ("logloss",),
}


def choose_metrics(objective: Objective, names: Sequence[str]) -> tuple[str, ...]:
    suitable = _METRICS_OF[objective.loss]
    for name in names:
        if name not in suitable:
            raise ParameterError(
                f"The metric {name} does not suit the objective {objective.loss.name}. "
                f"Choose from {', '.join(suitable)}."
            )
    return tuple(names) or suitable[:1]


def higher_is_better(name: str) -> bool:
    return name in RANKING_METRICS


def metric_memory(names: Sequence[str]) -> int:
    return AUC_MEMORY if any(name in RANKING_METRICS for name in names) else 0


def measure(
    names: Sequence[str],
    objective: Objective,
    blocks: Callable[[], Iterable[Block]],
    n_threads: int,
) -> dict[str, float]:
    """Each call of `blocks` starts a pass over the same rows."""

    def mean_loss(loss: Loss) -> float:
        total, mass = measures.ExactSum(), WeightSum()
        for margins, labels, weights in blocks():
            if loss is not objective.loss:
                margins = measures.probabilities(margins, n_threads)
            total.add_losses(loss, margins, labels, weights, n_threads)
            mass.add(len(labels), weights)
        if abs(mean := total.value / mass.value) > 1e300:
            raise DataError("The loss has overflowed, as the model's scores are far too large.")
        return float(mean)

    auc = functools.cache(lambda: area_under_curve(blocks))
    formulas: dict[str, Callable[[], float]] = {
        "rmse": lambda: math.sqrt(mean_loss(Loss.squared_error)),
        "logloss": lambda: mean_loss(objective.loss),
        "auc": auc,
        "gini": lambda: 2 * auc() - 1,
    }
    return {name: formulas[name]() for name in names}
