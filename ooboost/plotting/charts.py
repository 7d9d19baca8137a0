"""Draws what has been worked out about a model."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooboost.blocks import EXPOSURES, Floats
from ooboost.errors import DataError, ParameterError
from ooboost.model.dependence import Dependence
from ooboost.model.ensemble import History
from ooboost.model.examples import Examples
from ooboost.objectives import Objective
from ooboost.plotting.canvas import BLUE, GREY, ORANGE, as_text, open_axes
from ooboost.schema import Label
from ooboost.store.store import LABELS, WEIGHTS

RANKED_ROWS = 100_000
_MOST_IN_LEGEND = 10
_CURVE_POINTS = 200


def draw_curves(history: History, n_rounds: int, metric: str | None, ax: Any) -> Any:
    metrics = [each for by_metric in history.values() for each in by_metric]
    if not metrics:
        raise ParameterError("Nothing was measured in training. Train with valid or metrics.")
    if (metric := metric or metrics[-1]) not in metrics:
        known = ", ".join(dict.fromkeys(metrics))
        raise ParameterError(f"metric must be one that was measured ({known}), not {metric!r}.")
    ax, lines = open_axes(ax), {}
    for name, by_metric in history.items():
        values = np.array(by_metric.get(metric, []), float)
        rounds, is_fold = np.flatnonzero(~np.isnan(values)), name.startswith("fold_")
        if len(rounds):
            style = {"color": GREY, "linewidth": 0.7} if is_fold else {}
            (lines["each fold" if is_fold else name],) = ax.plot(
                rounds + 1, values[rounds], **style
            )
    lines["rounds kept"] = ax.axvline(n_rounds, color="black", linestyle=":", linewidth=1)
    ax.legend(lines.values(), map(as_text, lines), frameon=False)
    ax.set(xlabel="Round", ylabel=as_text(metric), title="Learning curves")
    return ax.figure


def draw_importance(found: Mapping[str, float], title: str, n_features: int, ax: Any) -> Any:
    shown = dict(itertools.islice(found.items(), max(1, n_features)))
    ax = open_axes(ax, 1.1 + 0.24 * len(shown))
    ax.barh(range(len(shown)), list(shown.values()), color=BLUE)
    _name_rows(ax, list(shown))
    ax.set_title(as_text(title, 70))
    return ax.figure


def _name_rows(ax: Any, names: Sequence[Any]) -> None:
    ax.set_yticks(range(len(names)), list(map(as_text, names)))
    ax.set_ylim(len(names) - 0.4, -0.6)


def pick_class(objective: Objective, label: Any) -> tuple[int, str]:
    """An output, and words for a title. Unasked, the last of many classes."""
    classes = objective.classes
    if objective.n_outputs == 1:
        own = classes[objective.positive != 0] if classes else None
        if label is not None and label != own and str(label) != str(own):
            raise ParameterError("label is for models with a margin for each class.")
        return 0, f", for {as_text(own)}" if classes else ""
    spelled = list(map(str, classes))
    if label is not None and label not in classes and str(label) not in spelled:
        raise ParameterError(f"The model has no class {label!r}.")
    at = classes.index(label) if label in classes else len(classes) - 1
    at = spelled.index(label) if label in spelled else at
    return at, f", for {as_text(classes[at])}"


def draw_contributions(examples: Examples, label: Any, n_features: int, ax: Any) -> Any:
    ensemble, used = examples.scorer.ensemble, examples.scorer.used
    output, of_class = pick_class(ensemble.objective, label)
    rows = output * (len(ensemble.schema.features) + 1) + used
    shares = np.hstack([each[rows] for _, each in examples.slices("contributions", {})])
    order = np.argsort(-np.abs(shares).mean(axis=1), kind="stable")[: max(1, n_features)]
    ax = open_axes(ax, 1.5 + 0.32 * len(order))
    style = {"s": 7, "linewidths": 0, "rasterized": True}
    for row, at in enumerate(order):
        values, heights = examples.column(used[at]), row + _spread(shares[at])
        has_rank = ~np.isnan(values) & (ensemble.schema.features[used[at]].levels is None)
        ax.scatter(shares[at][~has_rank], heights[~has_rank], color=GREY, **style)
        dots = ax.scatter(
            *(shares[at][has_rank], heights[has_rank]),
            **{"c": _ranks(values[has_rank]), "cmap": "coolwarm", "vmin": 0, "vmax": 1, **style},
        )
    bar = ax.figure.colorbar(dots, ax=ax, aspect=40, label="Value (grey: a level, or missing)")
    bar.set_ticks([0, 1], labels=["low", "high"])
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=0)
    _name_rows(ax, [ensemble.schema.features[at].name for at in used[order]])
    ax.set(xlabel="Contribution to the margin", title=f"SHAP summary{of_class}")
    return ax.figure


def _ranks(values: Floats) -> Floats:
    """From 0 to 1."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    middles = np.cumsum(counts) - counts / 2
    return ((middles - middles[:1]) / np.maximum(1, middles[-1:] - middles[:1]))[positions]


def _spread(values: Floats) -> Floats:
    """Offsets that are wider where the dots are dense."""
    places = ((values - values.min()) * (60 / (np.ptp(values) or 1))).astype(int)
    density = np.sqrt(np.bincount(places))
    return (
        np.random.default_rng(0).uniform(-0.4, 0.4, len(values)) * density[places] / density.max()
    )


def draw_dependence(found: Dependence, classes: Sequence[Label], output: str, ax: Any) -> Any:
    means, values = found.means.reshape(len(found.values), -1), found.values
    if isinstance(values[0], str | bool | None):
        ax = open_axes(ax, max(2.4, 1.2 + 0.2 * len(values)), 4.3)
        lines = ax.plot(means, range(len(values)), "o")
        _name_rows(ax, ["(missing)" if each is None else each for each in values])
        ax.set_xlabel(f"Mean {output}")
        ax.grid(axis="y", linewidth=0.4)
    else:
        ax, present = open_axes(ax, 3.2, 4.3), [each for each in values if each is not None]
        if isinstance(values[0], datetime.timedelta):
            present = [each.total_seconds() for each in present]
            ax.set_xlabel("Seconds")
        # Dates such as 9999-12-31 stand for never, and an axis cannot reach past them.
        shown = [at for at, each in enumerate(present) if 1000 < getattr(each, "year", 2000) < 9000]
        lines = ax.plot([present[at] for at in shown], means[shown], marker=".")
        if isinstance(values[0], datetime.datetime):
            ax.tick_params(axis="x", labelrotation=30)
        for line, mean in zip(lines, means[len(present) :].ravel(), strict=False):
            ax.axhline(mean, color=line.get_color(), linestyle="--", linewidth=0.8)
            ax.set_xlabel("Dashed: missing")
        ax.set_ylabel(f"Mean {output}")
    if 1 < len(lines) <= _MOST_IN_LEGEND:
        ax.legend(lines, map(as_text, classes), fontsize="small")
    ax.set_title(as_text(found.feature))
    return ax.figure


def _running_totals(examples: Examples, label: Any) -> tuple[Floats, str]:
    """Of exposure, labels and predictions, by rising prediction. Equal ones are one step."""
    objective, numbers = examples.scorer.ensemble.objective, examples.numbers
    output, of_class = pick_class(objective, label)
    rates = examples.score("rate" if objective.loss.has_log_link else "response")
    rates = rates[output if objective.n_outputs > 1 else -1]
    labels = numbers[LABELS] == output if objective.n_outputs > 1 else numbers[LABELS]
    weights = numbers.get(WEIGHTS, np.ones(len(rates)))
    exposures, steps = (
        weights * numbers.get(EXPOSURES, 1.0),
        np.unique(rates, return_inverse=True)[1],
    )
    amounts = (exposures, weights * labels, exposures * rates)
    return np.array([np.r_[0, np.bincount(steps, each).cumsum()] for each in amounts]), of_class


def draw_lift(examples: Examples, label: Any, ax: Any) -> Any:
    (exposures, *totals), of_class = _running_totals(examples, label)
    edges, tenths, ax = np.linspace(0, exposures[-1], 11), range(1, 11), open_axes(ax)
    actual, predicted = (np.diff(np.interp(edges, exposures, each)) / edges[1] for each in totals)
    ax.bar(tenths, actual, color=BLUE, label="actual")
    ax.plot(tenths, predicted, color=ORANGE, marker="o", label="predicted")
    ax.legend(frameon=False)
    ax.set(xticks=tenths, xlabel="Tenth, by prediction", ylabel="Mean", title=f"Lift{of_class}")
    return ax.figure


def has_lorenz_curve(examples: Examples) -> bool:
    labels = examples.numbers[LABELS]
    return bool(labels.min() >= 0 and labels.any())


def draw_lorenz(examples: Examples, label: Any, ax: Any) -> Any:
    if not has_lorenz_curve(examples):
        raise DataError("A Lorenz curve needs labels of at least 0, and some above. Try lift.")
    (exposures, totals, _), of_class = _running_totals(examples, label)
    shares, ax = np.linspace(0, 1, _CURVE_POINTS), open_axes(ax)
    reached = np.interp(shares * exposures[-1], exposures, totals) / (totals[-1] or 1)
    ax.plot(shares, reached, color=BLUE, label="model")
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", label="chance")
    ax.legend(frameon=False)
    unit = "exposure" if EXPOSURES in examples.numbers else "rows"
    ax.set(
        xlabel=f"Share of the {unit}, from the lowest prediction up", ylabel="Share of the labels"
    )
    ax.set_title(f"Lorenz curve{of_class}")
    return ax.figure
