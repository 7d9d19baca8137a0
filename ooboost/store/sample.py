"""The rows from which cuts are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import survey
from ooboost._ext.threads import run_each
from ooboost.readers import Sparsity
from ooboost.store.columns import Columns

_MOST_ROWS = 1 << 17
_LEAST_ROWS = 1 << 13
_MOST_CELLS = 1 << 22
_MOST_PIECES = 64
# Columns whose cuts are chosen at once.
SORTING_THREADS = 4


class _Pieces:
    """Arrays of one length that arrive in pieces. The first holds each item's hash."""

    def __init__(self) -> None:
        self._pieces: list[list[NDArray[Any]]] = []

    def add(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._pieces = self._pieces or [[] for _ in arrays]
        for pieces, array in zip(self._pieces, arrays, strict=True):
            pieces.append(array)

    def has_outgrown(self, size: float) -> bool:
        return sum(map(len, self._pieces[0])) > size or len(self._pieces[0]) > _MOST_PIECES

    def thin(self, bar: np.uint64, n_threads: int) -> list[NDArray[Any]]:
        """Keeps the items whose hash is at most `bar`, and returns their arrays."""
        if self._pieces:
            is_kept = np.concatenate(self._pieces[0]) <= bar
            stays = slice(None) if is_kept.all() else np.flatnonzero(is_kept)

            def join(pieces: list[NDArray[Any]]) -> None:
                pieces[:] = [np.concatenate(pieces)[stays]]

            run_each(join, self._pieces, min(n_threads, SORTING_THREADS))
        return [pieces[0] for pieces in self._pieces]


class RowSample:
    """Keeps the rows whose number hashes below a bar, which sinks as the row count grows.

    The outcome depends on the row count alone, so neither batches nor files can bias it.
    """

    def __init__(
        self, n_columns: int, max_bins: int, seed: int, least_rows: int = 0, first_row: int = 0
    ) -> None:
        """Knowing that there are at least `least_rows` spares keeping rows only to drop them."""
        self._size = sample_size(n_columns, max_bins)
        self._seed, self._least_rows = seed, least_rows
        self._n_seen = first_row
        self._rows, self._entries = _Pieces(), _Pieces()
        self._features: list[int] = []
        self._columns: dict[int, NDArray[Any]] = {}

    def add(self, columns: Columns, n_threads: int) -> None:
        hashes = survey.hash_rows(self._seed, self._n_seen, columns.n_rows)
        self._n_seen += columns.n_rows
        rows = np.flatnonzero(hashes <= self._bar())
        self._rows.add(run_each(lambda each: each.take(rows), [hashes, *columns.dense], n_threads))
        if columns.sparse is not None:
            taken = columns.sparse.take(rows)
            own_hashes = np.repeat(hashes[rows], np.diff(taken.starts))
            self._entries.add([own_hashes, taken.columns, taken.values])
        self._features = columns.dense_features.tolist()
        if self._rows.has_outgrown(1.25 * self._size):
            self._rows.thin(self._bar(), n_threads)
            self._entries.thin(self._bar(), n_threads)

    def absorb(self, later: RowSample) -> None:
        """Both must have been told how many rows there are in all."""
        for own, other in ((self._rows, later._rows), (self._entries, later._entries)):
            if arrays := other.thin(self._bar(), 1):
                own.add(arrays)
        self._features = later._features

    def close(self, n_threads: int) -> None:
        """Call it after the last `add`, and before asking for the sample."""
        arrays = self._rows.thin(self._bar(), n_threads)
        self._columns = dict(zip([-1, *self._features], arrays, strict=True))

    @property
    def n_rows(self) -> int:
        return len(self.column(-1))

    def column(self, feature: int) -> NDArray[Any]:
        """Of a feature that came dense."""
        return self._columns[feature]

    def entries(self) -> list[NDArray[Any]]:
        """The features and the values of the entries that came sparse."""
        return self._entries.thin(self._bar(), 1)[1:] or [np.zeros(0, np.int32), np.zeros(0)]

    def _bar(self) -> np.uint64:
        return np.uint64(min(2**64 - 1, (self._size << 64) // max(self._n_seen, self._least_rows)))


def sample_size(n_columns: int, max_bins: int) -> int:
    """It must not depend on the memory budget, or the model would."""
    by_cells = min(_MOST_ROWS, _MOST_CELLS // max(1, n_columns))
    return max(_LEAST_ROWS, 8 * max_bins, by_cells)


def sample_memory(n_columns: int, sparsity: Sparsity, max_bins: int, n_rows: int | None) -> int:
    size = sample_size(n_columns, max_bins)
    size = min(size, n_rows or size)
    n_dense = n_columns - int(sparsity.is_sparse.sum())
    # Choosing one column's cuts takes about five arrays of its length, and sorting entries eight.
    return int(size * 8 * (1.3 * (n_dense + 1) + 5 * SORTING_THREADS + 8 * sparsity.entries_a_row))
