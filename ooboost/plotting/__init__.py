"""Plots of a model. They need matplotlib.

Each returns a figure, which is a new one unless `ax` is given. Those that take data draw a random
sample of `n_rows`, and take the roles and the Reading and Resources parameters.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ooboost.model.examples import draw_examples
from ooboost.model.importance import ATTRIBUTED_ROWS
from ooboost.model.model import Model
from ooboost.plotting import charts
from ooboost.plotting.trees import draw_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ooboost.selection.cross_validation import CrossValidation

__all__ = [
    "contributions",
    "importance",
    "learning_curves",
    "lift",
    "lorenz",
    "partial_dependence",
    "tree",
]


def learning_curves(
    model: Model | CrossValidation, metric: str | None = None, *, ax: Axes | None = None
) -> Figure:
    """A metric after each round, on every set of rows that has it. Unset, the last."""
    return charts.draw_curves(model.history, model.n_rounds, metric, ax)


def importance(
    model: Model,
    kind: str = "gain",
    data: Any = None,
    *,
    n_features: int = 20,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """The first features of `Model.feature_importance`."""
    found = model.feature_importance(kind, data, **options)
    return charts.draw_importance(found, f"Importance by {kind}", n_features, ax)


def contributions(
    model: Model,
    data: Any,
    label: Any = None,
    *,
    n_features: int = 15,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """The SHAP summary: a dot for each row and feature. Among classes, `label` picks one."""
    examples = draw_examples(model.scorer, data, options, "contributions", ATTRIBUTED_ROWS)
    return charts.draw_contributions(examples, label, n_features, ax)


def partial_dependence(
    model: Model, data: Any, feature: str, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """`Model.partial_dependence`, with a line for each class."""
    found = model.partial_dependence(data, feature, **options)
    return charts.draw_dependence(found, model.classes, options.get("output", "response"), ax)


def tree(model: Model, tree: int = 0, *, depth: int = 3, ax: Axes | None = None) -> Figure:
    """One tree's first splits."""
    return draw_tree(model.ensemble, tree, depth, ax)


def lift(
    model: Model, data: Any, label: Any = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """The mean label and the mean prediction, in each tenth of the rows by prediction."""
    examples = draw_examples(model.scorer, data, options, "lift", charts.RANKED_ROWS, True)
    return charts.draw_lift(examples, label, ax)


def lorenz(
    model: Model, data: Any, label: Any = None, *, ax: Axes | None = None, **options: Any
) -> Figure:
    """The share of the labels' total in the rows, or exposure, with the lowest predictions."""
    examples = draw_examples(model.scorer, data, options, "lorenz", charts.RANKED_ROWS, True)
    return charts.draw_lorenz(examples, label, ax)
