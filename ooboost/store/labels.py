"""Finds the distinct labels of a target."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import DistinctValues
from ooboost.errors import DataError
from ooboost.readers import Column, Kind, Levels
from ooboost.readers.arrays import text_array
from ooboost.schema import MAX_CLASSES, Label, Target, label_key
from ooboost.store.columns import Columns
from ooboost.store.encoding import levels, numbers
from ooboost.store.levels import LevelCollector
from ooboost.store.store import LABELS, Store

# Text labels, and the tallies and distinct values of others.
LabelSummary = tuple[LevelCollector, NDArray[Any], NDArray[np.float64]]


class LabelSurvey:
    def __init__(self, name: str, kind: Kind) -> None:
        self._name, self._kind = name, kind
        self._texts, self._numbers = LevelCollector(), DistinctValues(1, MAX_CLASSES + 1)

    def add(self, column: Column) -> None:
        if self._kind is not Kind.TEXT:
            values = numbers(column)
            self._numbers.add(Columns(len(values), [values], np.zeros(1, np.int32)), 1)
            return
        self._texts.add(levels(column))
        self._check_texts()

    def summarize(self) -> LabelSummary:
        return self._texts, self._numbers.tallies, self._numbers.values()

    def absorb(self, later: LabelSummary) -> None:
        texts, tallies, values = later
        self._numbers.absorb(tallies, values)
        self._texts.absorb(texts)
        self._check_texts()

    def _check_texts(self) -> None:
        if self._texts.has_overflowed or len(self._texts) > MAX_CLASSES:
            raise DataError(
                f"The target {self._name!r} has more than {MAX_CLASSES} distinct text labels, "
                "which is too many classes."
            )

    def finish(self) -> Target:
        return Target(self._name, self._kind.value, self._labels())

    def _labels(self) -> tuple[Label, ...] | None:
        if self._kind is Kind.TEXT:
            spellings = self._texts.finish(keep_rare=True).levels
            return tuple(sorted({label_key(text): text for text in spellings}.values()))
        zero = [0.0] * bool(self._numbers.tallies["n_zeros"][0])
        values = np.sort(np.r_[self._numbers.values(), zero])
        if len(values) > MAX_CLASSES:
            return None
        if self._kind is Kind.BOOLEAN:
            return tuple(map(bool, values))
        is_whole = (values == np.rint(values)).all() and np.abs(values).max(initial=0) < 2**63
        return tuple(map(int if is_whole else float, values))


def survey_stored_labels(store: Store) -> Target:
    """The labels that the rows have. The schema's must include them."""
    target = store.schema.target
    survey = LabelSurvey(target.name, Kind(target.kind))
    texts = text_array(target.texts) if target.texts else None
    for segment in store.segments:
        for page in segment.pages():
            stored = store.read_numbers(segment, LABELS, page.first_row, page.n_rows)
            survey.add(stored if texts is None else Levels(stored.astype(np.int32), texts))
    return survey.finish()
