"""The losses: which one a target calls for, its labels, its intercept and its responses."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import measures
from ooboost.errors import DataError, ParameterError
from ooboost.schema import MAX_CLASSES, Label, Target

Floats = NDArray[np.float64]

# Pairs of labels, negative first, whose positive class needs no asking.
_PLAIN_PAIRS = {("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t")}


class Loss(enum.IntEnum):
    """Mirrors the enum in ext/losses.pxd."""

    squared_error = 0
    binary = 1
    multiclass = 2


class Block(NamedTuple):
    """Consecutive rows. `margins` is [output, row], and `weights` is None where all are 1."""

    margins: Floats
    labels: Floats
    weights: Floats | None


@dataclass(frozen=True)
class Objective:
    loss: Loss
    target: Target
    # Which of two classes is plainly the positive one. The margin of a binary model is the
    # log-odds of that class, or else of the second.
    positive: int | None = None

    @property
    def classes(self) -> tuple[Label, ...]:
        return () if self.loss is Loss.squared_error else self.target.labels or ()

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.loss is Loss.multiclass else 1

    @property
    def has_response_per_class(self) -> bool:
        return bool(self.classes) and self.positive is None

    def encode(self, stored: Floats) -> Floats:
        """From a store's labels to the loss's: the value, 0 or 1, or the class's position."""
        if not self.classes:
            return stored
        if self.target.kind != "text":
            stored = np.searchsorted(np.array(self.classes, float), stored).astype(float)
        return 1 - stored if self.positive == 0 else stored

    def best_intercept(self, blocks: Iterable[Block]) -> Floats:
        if not self.classes:
            total, mass = measures.ExactSum(), WeightSum()
            for _, labels, weights in blocks:
                total.add(labels if weights is None else labels * weights)
                mass.add(len(labels), weights)
            return np.array([float(total.value / mass.value)])
        masses = [WeightSum() for _ in self.classes]
        for _, labels, weights in blocks:
            codes = labels.astype(np.int16)
            counts = np.bincount(codes, minlength=len(masses))
            grouped = None if weights is None else weights[np.argsort(codes, kind="stable")]
            for mass, count, stop in zip(masses, counts, np.cumsum(counts), strict=True):
                mass.add(int(count), None if grouped is None else grouped[stop - count : stop])
        whole = sum(mass.value for mass in masses)
        logs = np.array([measures.log(max(float(each.value / whole), 1e-300)) for each in masses])
        return logs if self.loss is Loss.multiclass else logs[1:] - logs[0]

    def response(self, margins: Floats, n_threads: int) -> Floats:
        """Both are [column, row]."""
        if not self.classes:
            return margins
        if self.loss is Loss.binary and self.positive is None:
            return np.vstack([measures.probabilities(m, n_threads) for m in (-margins, margins)])
        return measures.probabilities(margins, n_threads)

    def likeliest(self, margins: Floats) -> NDArray[np.intp]:
        """Each row's class, as its position in `classes`."""
        if self.loss is Loss.multiclass:
            return margins.argmax(axis=0)
        return ((margins[0] > 0) ^ (self.positive == 0)).astype(np.intp)


class WeightSum:
    """An exact sum of weights, which are 1 where none are given."""

    def __init__(self) -> None:
        self._weights, self._count = measures.ExactSum(), 0

    def add(self, n_rows: int, weights: Floats | None) -> None:
        if weights is None:
            self._count += n_rows
        else:
            self._weights.add(weights)

    @property
    def value(self) -> Fraction:
        return self._weights.value + self._count


def choose_objective(target: Target, name: str | None, positive_label: Any) -> Objective:
    labels = target.labels
    count = f"more than {MAX_CLASSES}" if labels is None else len(labels)
    has = f"The target {target.name!r} has"
    if labels is not None and len(labels) == 1 and name != "squared_error":
        raise DataError(f"{has} only one value, {labels[0]!r}, so there is nothing to learn.")
    if name is None:
        name = (
            "binary" if count == 2 else "multiclass" if target.kind == "text" else "squared_error"
        )
    loss = Loss[name]
    if loss is Loss.squared_error and target.kind == "text":
        raise DataError(f"{has} text labels, and squared_error needs numbers.")
    if loss is Loss.binary and count != 2:
        raise DataError(f"{has} {count} distinct values, and binary needs two.")
    if loss is Loss.multiclass and labels is None:
        raise DataError(f"{has} {count} distinct values, which is too many classes.")
    if loss is Loss.binary and labels is not None:
        return Objective(loss, target, _find_positive(labels, positive_label))
    if positive_label is not None:
        raise ParameterError(f"positive_label is for the binary objective, and this is {name}.")
    return Objective(loss, target)


def _find_positive(labels: tuple[Label, ...], chosen: Any) -> int | None:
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
