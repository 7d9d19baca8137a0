"""Features as the kernels take them."""

from __future__ import annotations

from dataclasses import dataclass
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

    def slice(self, start: int, stop: int) -> Columns:
        stop = min(stop, self.n_rows)
        if stop - start == self.n_rows:
            return self
        dense = [column[start:stop] for column in self.dense]
        sparse = self.sparse and self.sparse.slice(start, stop)
        return Columns(stop - start, dense, self.dense_features, sparse)


NO_ROWS = Columns(0, [], np.zeros(0, np.int32))
