"""The losses: which one a target calls for, its labels and its responses."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import measures
from ooboost.blocks import Floats
from ooboost.errors import DataError, ParameterError
from ooboost.params import LOSS_SETTINGS, Params
from ooboost.schema import MAX_CLASSES, Label, Target

# Pairs of labels, negative first, whose positive class needs no asking.
_PLAIN_PAIRS = {("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t")}
_MOST_RELEVANCE = 31
# A forest's share of 0 stands for this, so that its logarithm is finite.
_LEAST_SHARE = 2.0**-52


class Loss(enum.IntEnum):
    """Mirrors the enum in _ext/losses.h."""

    squared_error = 0
    binary = 1
    multiclass = 2
    absolute_error = 3
    huber = 4
    quantile = 5
    poisson = 6
    gamma = 7
    tweedie = 8
    exponential = 9
    lambdarank = 10
    custom = 11

    @property
    def has_two_classes(self) -> bool:
        return self in (Loss.binary, Loss.exponential)

    @property
    def has_classes(self) -> bool:
        return self.has_two_classes or self is Loss.multiclass

    @property
    def has_log_link(self) -> bool:
        return self in (Loss.poisson, Loss.gamma, Loss.tweedie)

    @property
    def has_no_curvature(self) -> bool:
        """Such a loss needs its leaves refitted."""
        return self in (Loss.absolute_error, Loss.huber, Loss.quantile)

    def unfit_labels(self, labels: NDArray[Any]) -> tuple[NDArray[np.bool_], str]:
        """Which of some numbers it cannot take, and what it needs instead."""
        if self is Loss.gamma:
            return labels <= 0, "a label above 0 for gamma"
        if self.has_log_link:
            return labels < 0, f"a label of at least 0 for {self.name}"
        if self is Loss.lambdarank:
            return (labels < 0) | (
                labels > _MOST_RELEVANCE
            ), f"a relevance from 0 to {_MOST_RELEVANCE}"
        return np.zeros(0, bool), ""


def named_loss(params: Params) -> Loss | None:
    if params.objective is None:
        return None
    return Loss.custom if callable(params.objective) else Loss[params.objective]


@dataclass(frozen=True)
class Objective:
    loss: Loss
    target: Target
    # Which of two classes is plainly the positive one. The margin of a binary model is the
    # log-odds of that class, or else of the second.
    positive: int | None = None
    # The loss's own parameter, such as the quantile.
    setting: float = 0.0
    # Whether the trees are a forest's, which give values or the shares of classes.
    is_averaged: bool = False

    @property
    def classes(self) -> tuple[Label, ...]:
        return self.target.labels or () if self.loss.has_classes or self.target.texts else ()

    @property
    def n_outputs(self) -> int:
        n_classes = len(self.classes)
        return n_classes if self.loss is Loss.multiclass or n_classes > 2 else 1

    @property
    def has_response_per_class(self) -> bool:
        return self.n_outputs > 1 or (self.loss.has_classes and self.positive is None)

    def encode(self, stored: Floats) -> Floats:
        """From a store's labels to the loss's: the value, 0 or 1, or the class's position."""
        if not self.classes:
            return stored
        if self.target.kind != "text" and len(self.classes) == 2:
            # As the search below, which is slow. A damaged label past both classes comes out as 2.
            stored = np.add(*(stored > float(each) for each in self.classes), dtype=float)
        elif self.target.kind != "text":
            stored = np.searchsorted(np.array(self.classes, float), stored).astype(float)
        return 1 - stored if self.positive == 0 else stored

    def margins(self, sums: Floats, intercept: Floats, n_rounds: int) -> Floats:
        """From the sums of the intercept and the trees. Both are [output, row]."""
        if not self.is_averaged:
            return sums
        means = intercept[:, None] + (sums - intercept[:, None]) / n_rounds
        if not self.classes:
            return means
        shares = np.clip(means, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return measures.logs(shares if self.n_outputs > 1 else shares / (1 - shares))

    def log_odds(self, margins: Floats) -> Floats:
        return 2 * margins if self.loss is Loss.exponential else margins

    def means(self, margins: Floats, n_threads: int) -> Floats:
        """What each margin predicts: a value, or a probability."""
        if self.loss.has_classes:
            return measures.probabilities(self.log_odds(margins), n_threads)
        return measures.exps(margins) if self.loss.has_log_link else margins

    def response(self, margins: Floats, n_threads: int) -> Floats:
        """Both are [column, row]."""
        if self.loss.has_two_classes and self.positive is None:
            return np.vstack([self.means(each, n_threads) for each in (-margins, margins)])
        return self.means(margins, n_threads)

    def likeliest(self, margins: Floats) -> NDArray[np.intp]:
        """Each row's class, as its position in `classes`."""
        if self.n_outputs > 1:
            return margins.argmax(axis=0)
        return ((margins[0] > 0) ^ (self.positive == 0)).astype(np.intp)


def choose_objective(target: Target, params: Params) -> Objective:
    loss, labels, is_text = named_loss(params), target.labels, bool(target.texts)
    count = f"more than {MAX_CLASSES}" if labels is None else len(labels)
    has = f"The target {target.name!r} has"
    if labels is not None and len(labels) == 1 and (loss is None or loss.has_classes or is_text):
        raise DataError(f"{has} only one value, {labels[0]!r}, so there is nothing to learn.")
    if loss is None:
        has_classes = is_text or params.booster == "adaboost"
        loss = Loss.binary if count == 2 else Loss.multiclass if has_classes else Loss.squared_error
    if is_text and not loss.has_classes and loss is not Loss.custom:
        raise DataError(f"{has} text labels, and {loss.name} needs numbers.")
    if loss.has_two_classes and count != 2:
        raise DataError(f"{has} {count} distinct values, and {loss.name} needs two.")
    if loss is Loss.multiclass and labels is None:
        raise DataError(f"{has} {count} distinct values, which is too many classes.")
    if loss.has_log_link and labels == (0,):
        raise DataError(f"{has} only zeros, so there is nothing to learn.")
    positive = None
    if labels and (loss.has_two_classes or (loss is Loss.custom and len(target.texts) == 2)):
        positive = find_positive(labels, params.positive_label)
    elif params.positive_label is not None:
        raise ParameterError(
            f"positive_label is for the binary objective, and this is {loss.name}."
        )
    return restate_objective(loss, target, positive, params)


def restate_objective(
    loss: Loss, target: Target, positive: int | None, params: Params
) -> Objective:
    setting = getattr(params, LOSS_SETTINGS[loss.name]) if loss.name in LOSS_SETTINGS else 0.0
    return Objective(loss, target, positive, setting, params.booster == "forest")


def find_positive(labels: tuple[Label, ...], chosen: Any) -> int | None:
    first, second = (str(label).lower() for label in labels)
    if chosen is None:
        return (
            1 if (first, second) in _PLAIN_PAIRS else 0 if (second, first) in _PLAIN_PAIRS else None
        )
    if chosen in labels:
        return labels.index(chosen)
    # The command line gives text, whatever the labels are.
    if str(chosen).lower() in (first, second) and first != second:
        return (first, second).index(str(chosen).lower())
    raise ParameterError(
        f"positive_label is {chosen!r}, but the classes are {labels[0]!r} and {labels[1]!r}."
    )
