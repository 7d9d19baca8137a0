"""Partial dependence: the mean result, as one feature is set to each of some values."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ooboost.blocks import Floats
from ooboost.errors import ParameterError
from ooboost.model.examples import Examples, draw_examples
from ooboost.model.results import Results
from ooboost.model.scorer import Scorer
from ooboost.readers.names import resolve_name
from ooboost.schema import Feature

VARIED_ROWS = 2000
_OUTPUTS = ("response", "rate", "margin")


@dataclass(frozen=True)
class Dependence:
    feature: str
    # Ascending numbers or times, or the commonest levels. A last None stands for missing.
    values: list[Any]
    # One a value, or [value, class].
    means: Floats


def partial_dependence(
    scorer: Scorer, data: Any, name: str, output: str, n_points: int, options: dict[str, Any]
) -> Dependence:
    if output not in _OUTPUTS:
        raise ParameterError(f"output must be one of {', '.join(_OUTPUTS)}, not {output!r}.")
    if not isinstance(n_points, numbers.Integral) or not 2 <= n_points <= 10_000:
        raise ParameterError(f"n_points must be a whole number from 2 to 10000, not {n_points!r}.")
    Results(scorer.ensemble, output)
    positions = {each.name: at for at, each in enumerate(scorer.ensemble.schema.features)}
    name = name if isinstance(name, str) else f"f{name}"
    at = positions[resolve_name(name, positions, "The model")]
    examples = draw_examples(scorer, data, options, "partial_dependence", VARIED_ROWS, also=[at])
    return dependence_on(examples, at, output, n_points)


def dependence_on(examples: Examples, at: int, output: str, n_points: int) -> Dependence:
    feature, column = examples.scorer.ensemble.schema.features[at], examples.column(at)
    points, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if feature.levels is not None:
        points = points[np.argsort(-counts, kind="stable")[:n_points]]
    elif len(points) > n_points:
        ranks = np.linspace(0.01, 0.99, n_points) * counts.sum()
        points = points[np.unique(np.searchsorted(np.cumsum(counts), ranks))]
    if np.isnan(column).any() or not len(points):
        points = np.r_[points, np.nan]
    means = np.array(
        [examples.mean(examples.score(output, {at: np.full(len(column), each)})) for each in points]
    )
    values = [_decode(feature, each) for each in points.tolist()]
    return Dependence(feature.name, values, means[:, 0] if means.shape[1] == 1 else means)


def _decode(feature: Feature, value: float) -> Any:
    if value != value:
        return None
    if feature.levels is not None:
        return feature.levels[int(value)]
    if feature.kind == "timestamp":
        return np.datetime64(round(value * 1e3), "ms").item()
    if feature.kind == "duration":
        return datetime.timedelta(seconds=value)
    return bool(value) if feature.kind == "boolean" else value
