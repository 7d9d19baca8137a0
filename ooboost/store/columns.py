"""Features as the kernels take them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.readers import SparseRows


@dataclass(frozen=True)
class Columns:
    """Consecutive rows, all of them numbers. A level is its code, and NaN is missing."""

    n_rows: int
    dense: list[NDArray[Any]]
    # Which feature each dense column is. The others are in `sparse`.
    dense_features: NDArray[np.int32]
    sparse: SparseRows | None = None

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, rows: slice) -> Columns:
        start, stop, _ = rows.indices(self.n_rows)
        if stop - start == self.n_rows:
            return self
        dense = [column[start:stop] for column in self.dense]
        sparse = self.sparse and self.sparse.slice(start, stop)
        return Columns(stop - start, dense, self.dense_features, sparse)

    def matrix(self, rows: NDArray[np.intp], n_features: int) -> NDArray[np.float64]:
        """A copy of those rows, as [feature, row]."""
        values = np.full((n_features, len(rows)), self.sparse.absent if self.sparse else 0.0)
        for feature, column in zip(self.dense_features, self.dense, strict=True):
            values[feature] = column[rows]
        if self.sparse is not None:
            own = self.sparse.take(rows)
            values[own.columns, np.repeat(np.arange(len(rows)), np.diff(own.starts))] = own.values
        return values

    def select(self, features: NDArray[np.intp]) -> Columns:
        """Those features alone, which must ascend, numbered from 0."""

        def find(numbers: NDArray[np.int32]) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
            positions = np.searchsorted(features, numbers).astype(np.int32)
            is_kept = features[np.minimum(positions, len(features) - 1)] == numbers
            return is_kept, positions[is_kept]

        if (sparse := self.sparse) is not None:
            is_kept, positions = find(sparse.columns)
            starts = np.r_[0, np.cumsum(is_kept)][sparse.starts]
            sparse = SparseRows(starts, positions, sparse.values[is_kept], sparse.absent)
        is_kept, positions = find(self.dense_features)
        return Columns(self.n_rows, list(compress(self.dense, is_kept)), positions, sparse)
