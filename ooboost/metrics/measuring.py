"""Measures rows by their margins."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ooboost._ext import measures
from ooboost._ext.queries import Groups
from ooboost.blocks import EXPOSURES, GROUPS, Block, Floats, Result, Visit, mean_of, weighted_mean
from ooboost.checks import Metric
from ooboost.errors import DataError, ParameterError
from ooboost.groups import MAX_GROUP_ROWS, whole_groups
from ooboost.metrics import curves
from ooboost.metrics.catalog import family_of, name_of
from ooboost.objectives import Loss, Objective


def measure(
    metrics: Sequence[Metric], objective: Objective, visit: Visit, n_threads: int
) -> dict[str, float]:
    measurer = _Measurer(objective, visit, n_threads)
    return {name_of(metric): measurer.measure(metric) for metric in metrics}


def for_users(by_output: Floats) -> Floats:
    """A copy that a user's function may keep or change: a value a row, or [row, class]."""
    return (by_output[0] if len(by_output) == 1 else by_output.T).copy()


class _Measurer:
    def __init__(self, objective: Objective, visit: Visit, n_threads: int) -> None:
        self._objective, self._visit, self._n_threads = objective, visit, n_threads
        self._means = functools.partial(objective.means, n_threads=n_threads)

    def measure(self, metric: Metric) -> float:
        objective = self._objective
        if not isinstance(metric, str):
            return mean_of(self._visit, functools.partial(_call, metric, self._means), apart=False)
        if family_of(metric) == "ndcg":
            return self._ndcg(int(metric.partition("@")[2] or MAX_GROUP_ROWS))
        formulas: dict[str, Callable[[], float]] = {
            "rmse": lambda: math.sqrt(self._mean_loss(Loss.squared_error, self._means)),
            "mae": lambda: self._mean_loss(Loss.absolute_error, self._means),
            "logloss": lambda: self._mean_loss(
                Loss.binary if objective.n_outputs == 1 else Loss.multiclass, objective.log_odds
            ),
            "accuracy": lambda: mean_of(self._visit, _is_right),
            "auc": lambda: self._auc,
            "gini": lambda: 2 * self._auc - 1 if objective.classes else self._gini(),
            "average_precision": lambda: curves.average_precision(self._visit, _by_class),
        }
        if metric in formulas:
            return formulas[metric]()
        return self._mean_loss(objective.loss, lambda margins: margins)

    def _mean_loss(self, loss: Loss, scores: Callable[[Floats], Floats]) -> float:
        setting, n_threads = self._objective.setting, self._n_threads

        def add(total: measures.ExactSum, block: Block) -> None:
            rows = (scores(block.margins), block.labels, block.weights)
            total.add_losses(loss, setting, *rows, n_threads)

        if abs(mean := weighted_mean(self._visit, add)) > 1e300:
            raise DataError("The loss has overflowed, as the model's scores are far too large.")
        return float(mean)

    @functools.cached_property
    def _auc(self) -> float:
        return curves.area(self._visit, _by_class, "AUC and Gini need rows of both classes")

    def _gini(self) -> float:
        """The area of the Lorenz curve above the diagonal, as a share of the best order's."""
        needs, areas = "Gini needs labels that differ", []
        for ranked in (_by_predicted_rate, _by_true_rate):
            areas.append(curves.area(self._visit, ranked, needs, EXPOSURES) - 0.5)
        if areas[1] < 1e-12:
            raise DataError(f"{needs}, and this data has none.")
        return areas[0] / areas[1]

    def _ndcg(self, cutoff: int) -> float:
        n_threads = self._n_threads

        def by_group(blocks: Iterable[Block]) -> Iterable[Block]:
            for block, starts in whole_groups(blocks):
                is_unfit, needs = Loss.lambdarank.unfit_labels(block.labels)
                if is_unfit.any():
                    raise DataError(f"NDCG needs {needs}, not {block.labels[is_unfit][0]:g}.")
                found = Groups(block.margins[0], block.labels, starts, n_threads).ndcg(cutoff)
                weights = block.weights
                if weights is not None:
                    weights = np.maximum.reduceat(weights, starts[:-1])
                yield Block(found[None], found, weights)

        def visit_groups(
            work: Callable[[Iterable[Block]], Result], *_: str, apart: bool = False
        ) -> list[Result]:
            return self._visit(lambda blocks: work(by_group(blocks)), GROUPS)

        return mean_of(visit_groups, lambda block: block.labels)


def _call(metric: Callable[..., Any], means: Callable[[Floats], Floats], block: Block) -> Floats:
    values = np.asarray(metric(block.labels.copy(), for_users(means(block.margins))), float)
    if values.shape != block.labels.shape or not np.isfinite(values).all():
        raise ParameterError(
            f"The metric {name_of(metric)} must return a finite number for each row, since it "
            "sees the rows a chunk at a time. Their weighted mean is reported."
        )
    return values


def _is_right(block: Block) -> Any:
    margins = block.margins
    return (margins[0] > 0 if len(margins) == 1 else margins.argmax(axis=0)) == block.labels


def _by_class(block: Block) -> curves.Ranked:
    weights: Any = 1.0 if block.weights is None else block.weights
    positives = (block.labels > 0) * weights
    return block.margins[0], weights - positives, positives


def _by_true_rate(block: Block) -> curves.Ranked:
    if block.labels.min() < 0:
        raise DataError(f"Gini needs labels of at least 0, and one is {block.labels.min():g}.")
    weights: Any = np.ones(len(block.labels)) if block.weights is None else block.weights
    exposures = 1.0 if block.exposures is None else block.exposures
    return block.labels / exposures, weights * exposures, weights * block.labels


def _by_predicted_rate(block: Block) -> curves.Ranked:
    scores = block.margins[0]
    if block.exposures is not None:
        # Rounded, so that taking the exposure out again does not part equal rates.
        scores = (scores - measures.logs(block.exposures)).astype(np.float32).astype(float)
    return scores, *_by_true_rate(block)[1:]
