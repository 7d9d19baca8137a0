"""The raw numbers that exact splits need, beside a page's bins."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.value_pages import ValueGatherer
from ooboost.errors import insist
from ooboost.store.bins import Bins
from ooboost.store.columns import Columns

VALUE_BYTES = 10
# A page ends early at about this many, so that it fits the budget however wide the rows are.
_PAGE_VALUES = 1 << 20
_LEAST_ROWS = 64
# As they are gathered, and again by bin.
VALUES_MEMORY = (14 + VALUE_BYTES) * _PAGE_VALUES


class PageValues(NamedTuple):
    """As they follow one another, after the counts of values and of keys as two int32."""

    values: NDArray[np.float64]
    # The bins that have any, numbered among the numeric features' bins.
    keys: NDArray[np.uint32]
    bounds: NDArray[np.int32]
    rows: NDArray[np.uint16]


def split_values(content: NDArray[np.uint8]) -> PageValues:
    n_values, n_keys = content[:8].view(np.int32).tolist()
    ends = np.cumsum([8, 8 * n_values, 4 * n_keys, 4 * n_keys + 4, 2 * n_values])
    insist(min(n_values, n_keys) >= 0 and ends[-1] <= len(content), "values")
    _, values, keys, bounds, rows, _ = np.split(content, ends)
    return PageValues(values.view(float), keys.view("u4"), bounds.view("i4"), rows.view("u2"))


def check_values(content: bytes, n_rows: int, bins: Bins) -> None:
    """For use inside `reading_archive`."""
    values, keys, bounds, rows = split_values(np.frombuffer(content, np.uint8))
    insist(
        bounds[0] == 0 and bounds[-1] == len(rows) and (bounds[1:] > bounds[:-1]).all(), "values"
    )
    insist((keys < bins.n_keys).all() and (rows < n_rows).all(), "values")
    insist(not np.isnan(values).any(), "values")


class ValueWriter:
    def __init__(self, bins: Bins, is_sparse: NDArray[np.bool_]) -> None:
        self._n_dense = int(((bins.first_keys >= 0) & ~is_sparse).sum())
        self._capacity = max(_PAGE_VALUES, _LEAST_ROWS * self._n_dense + int(is_sparse.sum()))
        self._gatherer = ValueGatherer(bins, self._capacity)

    def room_for(self, columns: Columns, start: int, n_rows: int) -> int:
        """How many of those rows are sure to fit. It is 0 when the page should end."""
        most = np.arange(1, n_rows + 1) * self._n_dense
        if columns.sparse is not None:
            most += (
                columns.sparse.starts[start + 1 : start + n_rows + 1] - columns.sparse.starts[start]
            )
        n_fitting = int(np.searchsorted(most, self._capacity - self._gatherer.size, "right"))
        is_worth_it = n_fitting >= min(n_rows, _LEAST_ROWS) or self._gatherer.size == 0
        return n_fitting * is_worth_it

    def add(self, columns: Columns, first_row: int) -> None:
        self._gatherer.add(columns, first_row)

    def end_page(self) -> list[NDArray[Any]]:
        counts, values, rows = self._gatherer.take()
        keys = np.flatnonzero(counts).astype(np.uint32)
        bounds = np.r_[0, np.cumsum(counts[keys])].astype(np.int32)
        parts: list[NDArray[Any]] = [
            np.array([len(values), len(keys)], np.int32),
            *PageValues(values, keys, bounds, rows),
        ]
        return [*parts, np.zeros(-sum(part.nbytes for part in parts) % 8, np.uint8)]
