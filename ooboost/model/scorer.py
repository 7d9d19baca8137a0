"""Scores encoded columns with an ensemble, and shapes the result as the caller asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import scoring
from ooboost.blocks import EXPOSURES, OFFSETS, Floats
from ooboost.errors import ParameterError
from ooboost.model.ensemble import Ensemble
from ooboost.model.lanes import MOST_LEAVES, plan_lanes
from ooboost.model.shortcuts import Matrix
from ooboost.resources import MIB
from ooboost.store.columns import Columns

OUTPUTS = ("response", "rate", "margin", "label", "leaf")
# What training carries on from. It differs from the margin only in a forest.
SUMS = "sums"

# Rows are scored in slices, which bounds the results in memory and lets Ctrl-C be heard.
_SLICE_BYTES = 2 * MIB
_WALKS_A_THREAD = 4_000_000
_LEAST_ROWS = 256

Rows = Columns | Matrix


class Scorer:
    """Takes only the features that some tree splits on. It holds no state between calls."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        forest, nodes = ensemble.additive, ensemble.forest.nodes.copy()
        is_split = nodes["left"] != 0
        # A model without splits still reads one column, to count the rows.
        used = np.unique(nodes["feature"][is_split]) if is_split.any() else np.array([0])
        nodes["feature"] = np.searchsorted(used, nodes["feature"]) * is_split
        self.used = used
        self.features = [ensemble.schema.features[index] for index in used]
        starts, outputs = (forest.trees[name].copy() for name in ("start", "output"))
        values = forest.values if (forest.trees["weight"] == 1).all() else forest.contributions
        self._kernel = scoring.Scorer(nodes, forest.level_sets, values, starts, outputs)
        self._n_lanes, self._n_rounds = 0, forest.n_rounds
        is_small = forest.sizes.min() < 2 * MOST_LEAVES
        if is_small and (plan := plan_lanes(nodes, starts, self._kernel.tree_depths, len(used))):
            self._kernel.use_lanes(plan)
            self._n_lanes = len(plan.lanes)

    def memory_needed(self, output: str, n_threads: int) -> int:
        block = (
            len(self.features) * scoring.BLOCK_BYTES_A_FEATURE + self._n_lanes * scoring.BLOCK_ROWS
        )
        blocks = n_threads * block
        return blocks + 6 * max(_SLICE_BYTES, _LEAST_ROWS * self._row_bytes(output))

    def _row_bytes(self, output: str) -> int:
        ensemble = self._ensemble
        return 4 * len(ensemble.forest) if output == "leaf" else 8 * ensemble.objective.n_outputs

    def column_names(self, output: str) -> list[str]:
        objective = self._ensemble.objective
        if output not in OUTPUTS:
            raise ParameterError(f"output must be one of {', '.join(OUTPUTS)}, not {output!r}.")
        if output == "label" and not objective.classes:
            raise ParameterError("output='label' is for classification, and this is a regression.")
        if output == "rate" and not objective.loss.has_log_link:
            raise ParameterError("output='rate' is for poisson, gamma and tweedie.")
        if output == "leaf":
            return [f"leaf_{tree}" for tree in range(len(self._ensemble.forest))]
        by_class = {"response": objective.has_response_per_class, "margin": objective.n_outputs > 1}
        if by_class.get(output):
            return [f"prediction_{label}" for label in objective.classes]
        return ["prediction"]

    def slices(
        self, columns: Rows, numbers: Mapping[str, Floats], output: str, n_threads: int
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Results are [column, row]. A label is its position among the classes.

        `numbers` has any offsets and exposures.
        """
        by_time = _WALKS_A_THREAD * n_threads // len(self._ensemble.forest)
        step = max(_LEAST_ROWS, min(by_time, _SLICE_BYTES // self._row_bytes(output)))
        for start in range(0, len(columns), step):
            rows = slice(start, start + step)
            own = {part: each[rows] for part, each in numbers.items()}
            yield rows, self.score(columns[rows], own, output, n_threads)

    def score(
        self, columns: Rows, numbers: Mapping[str, Floats], output: str, n_threads: int
    ) -> NDArray[Any]:
        ensemble = self._ensemble
        if output == "leaf":
            leaves = np.empty((len(ensemble.forest), len(columns)), np.int32)
            self._run_kernel(columns, None, leaves, n_threads)
            return leaves
        objective, origin = ensemble.objective, ensemble.origin
        margins = np.empty((objective.n_outputs, len(columns)))
        margins[:] = origin.margins(numbers.get(OFFSETS), numbers.get(EXPOSURES))
        self._run_kernel(columns, margins, None, n_threads)
        if output != SUMS:
            margins = objective.margins(margins, origin.intercept, self._n_rounds)
        if output == "label":
            return objective.likeliest(margins)[None]
        return margins if output in ("margin", SUMS) else objective.response(margins, n_threads)

    def _run_kernel(self, columns: Rows, margins: Any, leaves: Any, n_threads: int) -> None:
        if isinstance(columns, Columns):
            self._kernel.score(columns, len(self.features), margins, leaves, n_threads)
        else:
            self._kernel.score_matrix(columns.values, columns.positions, margins, leaves, n_threads)
