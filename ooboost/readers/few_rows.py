"""Takes the values of a very short table as they are, which is far quicker than a reader."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ooboost.readers.memory_columns import is_instance

MOST_ROWS = 64
_PLAIN_TYPES = {"Boolean", "String", "Categorical", "Enum", "Float32", "Float64"}
_PLAIN_TYPES |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


def python_columns(data: Any) -> Mapping[Any, Sequence[Any]] | None:
    """By name, or None for anything but a short and well-formed data frame or dict.

    A Polars column of any other than a plain type is left whole, as its only value.
    """
    if is_instance(data, "pandas", "DataFrame") and 0 < len(data) <= MOST_ROWS:
        names = data.columns.tolist()
        columns = dict(zip(names, data.to_numpy(object).T.tolist(), strict=True))
        return columns if len(columns) == len(names) and set(map(type, names)) == {str} else None
    if is_instance(data, "polars", "DataFrame") and 0 < len(data) <= MOST_ROWS:
        return {
            each.name: each.to_list() if type(each.dtype).__name__ in _PLAIN_TYPES else [each]
            for each in data.get_columns()
        }
    if type(data) is not dict or set(map(type, data)) != {str}:
        return None
    if not all(type(each) in (list, tuple) or _is_plain_array(each) for each in data.values()):
        return None
    n_rows, *others = set(map(len, data.values()))
    if others or not 0 < n_rows <= MOST_ROWS:
        return None
    return {name: each.tolist() if _is_plain_array(each) else each for name, each in data.items()}


def _is_plain_array(values: Any) -> bool:
    return type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "biufUO"
