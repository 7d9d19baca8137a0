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


NO_ROWS = Columns(0, [], np.zeros(0, np.int32))
