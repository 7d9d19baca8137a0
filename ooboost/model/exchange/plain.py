"""A model as other formats have it: an intercept, a sum of trees, and a link."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble
from ooboost.model.tree import Forest
from ooboost.objectives import Loss
from ooboost.readers.names import named_position
from ooboost.readers.sentinels import sentinels_by_column
from ooboost.readers.source import ReadOptions
from ooboost.schema import Schema

IDENTITY, LOG, LOGIT, SOFTMAX = "identity", "log", "logit", "softmax"


class Plain(NamedTuple):
    intercept: Floats
    # Every tree has the weight 1.
    forest: Forest
    link: str


def make_plain(ensemble: Ensemble) -> Plain:
    """A forest of classes gives their shares, and so has no link."""
    objective, forest = ensemble.objective, ensemble.additive
    values = objective.log_odds(forest.contributions)
    link = LOG if objective.loss.has_log_link else IDENTITY
    if objective.is_averaged:
        values = values / forest.n_rounds
    elif objective.loss.has_classes:
        link = SOFTMAX if objective.loss is Loss.multiclass else LOGIT
    intercept = objective.log_odds(ensemble.origin.intercept)
    if max(np.abs(values).max(), np.abs(intercept).max()) > np.finfo(np.float32).max:
        raise ParameterError("The model's leaves are too large for float32, which that format has.")
    forest = dataclasses.replace(forest.with_weights(np.ones(forest.n_rounds)), values=values)
    return Plain(intercept, forest, link)


def matrix_columns(schema: Schema) -> tuple[list[int], int] | None:
    """Each feature's column and the width, if the model was trained on a matrix."""
    positions: list[Any] = [named_position(feature.name) for feature in schema.features]
    if None in positions:
        return None
    # Columns at the end that had roles need not be passed.
    roles = {named_position(name) for name in schema.roles.values() if name is not None}
    width = schema.array_width or max(positions) + 1
    while width - 1 in roles:
        width -= 1
    return (positions, width) if width <= 2 * len(positions) + 1024 else None


def missing_numbers(schema: Schema) -> list[tuple[float, ...]]:
    """By feature, the numbers that stand for missing. As a level, such a value is just unknown."""
    names = [feature.name for feature in schema.features]
    found = sentinels_by_column(ReadOptions(missing=schema.missing), names)
    return [
        found[each.name].seconds
        if each.kind == "timestamp"
        else found[each.name].numbers * (each.levels is None)
        for each in schema.features
    ]


def present_side(node: Any, level_sets: NDArray[np.uint8]) -> NDArray[np.intp]:
    """The codes of the levels that do not go where missing goes."""
    start = node["levels_start"] + node["missing_left"] * node["level_bytes"]
    bits = np.unpackbits(level_sets[start : start + node["level_bytes"]], bitorder="little")
    return np.flatnonzero(bits)
