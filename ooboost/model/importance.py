"""How much each feature matters to a model."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.blocks import Floats
from ooboost.draws import Purpose, draw_key
from ooboost.errors import ParameterError
from ooboost.metrics.catalog import higher_is_better
from ooboost.model.ensemble import Ensemble
from ooboost.model.examples import Examples, draw_examples
from ooboost.model.scorer import Scorer
from ooboost.store.store import WEIGHTS

KINDS = ("gain", "cover", "splits", "permutation", "contributions")
PERMUTED_ROWS, ATTRIBUTED_ROWS = 20_000, 2000
_MOST_SHUFFLES = 5


def feature_importance(
    scorer: Scorer, kind: str, data: Any, options: dict[str, Any]
) -> dict[str, float]:
    job = f"Importance by {kind}"
    if kind not in KINDS:
        raise ParameterError(f"kind must be one of {', '.join(KINDS)}, not {kind!r}.")
    if kind == "permutation":
        examples = draw_examples(scorer, data, options, job, PERMUTED_ROWS, True)
        values = by_permutation(examples, scorer.used)
    elif kind == "contributions":
        values = by_contributions(draw_examples(scorer, data, options, job, ATTRIBUTED_ROWS))
    elif data is not None or options:
        raise ParameterError(f"{job} comes from the trees alone, and takes no data or options.")
    else:
        values = by_splits(scorer.ensemble, kind)
    return ranked(scorer.ensemble, values)


def ranked(ensemble: Ensemble, values: Floats) -> dict[str, float]:
    features = ensemble.schema.features
    return {features[at].name: values[at].item() for at in np.argsort(-values, kind="stable")}


def by_splits(ensemble: Ensemble, kind: str) -> NDArray[Any]:
    forest = ensemble.forest
    is_split = forest.nodes["left"] != 0
    amounts = None if kind == "splits" else forest.statistics[kind][is_split]
    return np.bincount(forest.nodes["feature"][is_split], amounts, len(ensemble.schema.features))


def by_permutation(examples: Examples, features: NDArray[np.intp]) -> Floats:
    """Few rows are shuffled several times, to the same precision."""
    if not (metrics := examples.metrics[-1:]):
        raise ParameterError("The model has its own objective, so name the metric to measure.")

    def loss_with(changed: dict[int, Floats]) -> float:
        (value,) = examples.measure(metrics, examples.score("margin", changed)).values()
        return -value if higher_is_better(metrics[0]) else value

    n_shuffles = min(_MOST_SHUFFLES, max(1, PERMUTED_ROWS // len(examples)))
    keys = (draw_key(0, Purpose.EXPLAINING, 1, each) for each in range(n_shuffles))
    orders = [hash_rows(key, 0, len(examples)).argsort() for key in keys]
    rises, before = np.zeros(len(examples.scorer.ensemble.schema.features)), loss_with({})
    for feature in features.tolist():
        column = examples.column(feature)
        rises[feature] = np.mean([loss_with({feature: column[each]}) - before for each in orders])
    return rises


def by_contributions(examples: Examples) -> Floats:
    """Added up over the classes."""
    ensemble, weights = examples.scorer.ensemble, examples.numbers.get(WEIGHTS)
    shares = np.ones(len(examples)) if weights is None else weights
    slices = examples.slices("contributions", {})
    sizes = np.sum([np.abs(own) @ shares[rows] for rows, own in slices], axis=0) / shares.sum()
    return sizes.reshape(ensemble.objective.n_outputs, -1).sum(axis=0)[:-1]
