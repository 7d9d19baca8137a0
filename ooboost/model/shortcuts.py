"""Finds a matrix to score in data that needs no reading. Anything in doubt is left to a reader."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.scoring import can_score
from ooboost.readers import Kind
from ooboost.readers.few_rows import python_columns
from ooboost.readers.names import named_position
from ooboost.schema import Feature, Schema

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, type(None)}


@dataclass(slots=True)
class Matrix:
    """`positions` has the column of each feature that is scored."""

    values: NDArray[Any]
    positions: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> Matrix:
        return Matrix(self.values[rows], self.positions)


class Shortcuts:
    def __init__(self, schema: Schema, used: Sequence[Feature]) -> None:
        self._used, self._width = used, schema.array_width
        self._names = {feature.name for feature in schema.features}
        self._in_order = np.arange(len(used), dtype=np.int32)
        kinds = {Kind(feature.kind) for feature in used}
        self._is_plain = not (schema.missing or schema.offset or schema.exposure)
        self._is_plain &= kinds <= {Kind.NUMBER, Kind.BOOLEAN, Kind.TEXT}
        self._positions = None
        if self._width is not None and kinds == {Kind.NUMBER}:
            positions: Any = [named_position(feature.name) for feature in used]
            if None not in positions and max(positions) < self._width:
                self._positions = np.array(positions, np.int32)

    def matrix_in(self, data: Any) -> Matrix | None:
        if not self._is_plain:
            return None
        if type(data) is np.ndarray:
            if self._positions is None or data.shape[1:] != (self._width,) or not can_score(data):
                return None
            return Matrix(data, self._positions)
        columns = python_columns(data)
        if columns is None or not columns.keys() >= self._names:
            return None
        encoded = []
        for feature, codes in zip(self._used, self._codes, strict=True):
            values = columns[feature.name]
            if codes is not None:
                # A level that is not known stays text, and a number is not a level.
                values = [codes.get(v, v) if type(v) is str else _as_gap(v) for v in values]
            encoded.append(values)
        if not {type(each) for values in encoded for each in values} <= _NUMBERS:
            return None
        try:
            return Matrix(np.array(encoded, float).T, self._in_order)
        except OverflowError:
            return None

    @functools.cached_property
    def _codes(self) -> list[dict[str, int] | None]:
        return [
            None if each.levels is None else {text: code for code, text in enumerate(each.levels)}
            for each in self._used
        ]


def _as_gap(value: Any) -> str | None:
    return None if value is None or (type(value) is float and math.isnan(value)) else "no level"
