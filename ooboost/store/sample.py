"""The rows from which cuts are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import survey

_MOST_ROWS = 1 << 17
_LEAST_ROWS = 1 << 13
_MOST_CELLS = 1 << 22
_MOST_PIECES = 64


class RowSample:
    """Keeps the rows whose number hashes below a bar, which sinks as the row count grows.

    The outcome depends on the row count alone, so neither batches nor files can bias it.
    """

    def __init__(self, n_columns: int, max_bins: int, seed: int, least_rows: int = 0) -> None:
        """Knowing that at least `least_rows` will come spares keeping rows only to drop them."""
        self._size = sample_size(n_columns, max_bins)
        self._seed, self._least_rows = seed, least_rows
        self._n_rows = 0
        self._hashes: list[NDArray[np.uint64]] = []
        self._pieces: list[list[NDArray[Any]]] = [[] for _ in range(n_columns)]

    def add(self, columns: Sequence[NDArray[Any]], n_rows: int) -> None:
        hashes = survey.hash_rows(self._seed, self._n_rows, n_rows)
        self._n_rows += n_rows
        rows = np.flatnonzero(hashes <= self._bar())
        self._hashes.append(hashes[rows])
        for pieces, column in zip(self._pieces, columns, strict=True):
            pieces.append(column.take(rows))
        if sum(map(len, self._hashes)) > 1.25 * self._size or len(self._hashes) > _MOST_PIECES:
            self._thin()

    def _thin(self) -> None:
        hashes = np.concatenate(self._hashes)
        stays = hashes <= self._bar()
        for pieces in self._pieces:
            pieces[:] = [np.concatenate(pieces)[stays]]
        self._hashes = [hashes[stays]]

    def column(self, index: int) -> NDArray[Any]:
        return np.concatenate(self._pieces[index])[np.concatenate(self._hashes) <= self._bar()]

    def _bar(self) -> np.uint64:
        return np.uint64(min(2**64 - 1, (self._size << 64) // max(self._n_rows, self._least_rows)))


def sample_size(n_columns: int, max_bins: int) -> int:
    """It must not depend on the memory budget, or the model would."""
    by_cells = min(_MOST_ROWS, _MOST_CELLS // max(1, n_columns))
    return max(_LEAST_ROWS, 8 * max_bins, by_cells)


def sample_memory(n_columns: int, max_bins: int, n_rows: int | None) -> int:
    size = sample_size(n_columns, max_bins)
    size = min(size, n_rows or size)
    # Choosing one column's cuts takes about ten arrays of its length.
    return int(size * 8 * (1.3 * (n_columns + 1) + 10))
