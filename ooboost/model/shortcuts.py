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
        try:
            encoded = [
                [math.nan if each is None else codes[each] for each in columns[feature.name]]
                if codes is not None
                else columns[feature.name]
                for feature, codes in zip(self._used, self._codes, strict=True)
            ]
            if not {type(each) for column in encoded for each in column} <= _NUMBERS:
                return None
            return Matrix(np.array(encoded, float).T, self._in_order)
        except (KeyError, TypeError, OverflowError):
            return None

    @functools.cached_property
    def _codes(self) -> list[_Codes | None]:
        return [
            None
            if feature.levels is None
            else _Codes(zip(feature.levels, range(len(feature.levels)), strict=True))
            for feature in self._used
        ]


class _Codes(dict[Any, float]):
    def __missing__(self, value: Any) -> float:
        if type(value) is float and math.isnan(value):
            return value
        raise KeyError(value)
