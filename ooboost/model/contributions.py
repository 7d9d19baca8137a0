"""Shares each row's margin out among its features."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.shapley import Explainer
from ooboost.blocks import Floats
from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble

# The kernel recurses.
MOST_DEPTH = 10_000


class Attributor:
    """`used` has the features that rows come with. It holds no state between calls."""

    def __init__(self, ensemble: Ensemble, used: NDArray[np.intp]) -> None:
        forest, self._used = ensemble.additive, used.astype(np.int64)
        self._shape = (ensemble.objective.n_outputs, len(ensemble.schema.features) + 1)
        if forest.sizes.max() > 2 * MOST_DEPTH and forest.depths.max() > MOST_DEPTH:
            raise ParameterError(f"Contributions need trees of at most depth {MOST_DEPTH:,}.")
        values = forest.contributions / (forest.n_rounds if ensemble.objective.is_averaged else 1)
        starts, outputs = (forest.trees[name].copy() for name in ("start", "output"))
        trees = (
            forest.nodes_on(used),
            forest.level_sets,
            values,
            forest.statistics["cover"].copy(),
        )
        self._kernel = Explainer(*trees, starts, outputs, len(used))
        self.thread_bytes = 8 * self._kernel.thread_words
        self._means = np.zeros(self._shape[0])
        np.add.at(self._means, outputs[:, None] + np.arange(values.shape[1]), self._kernel.means)

    def contributions(self, rows: Any, origins: Floats, n_threads: int) -> Floats:
        """As [output and then feature, row]. Each output ends with its bias."""
        results = np.zeros((*self._shape, len(rows)))
        results[:, -1] = origins + self._means[:, None]
        self._kernel.explain(rows, self._used, results, n_threads)
        return results.reshape(np.prod(self._shape), len(rows))
