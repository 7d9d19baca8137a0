"""Scores encoded columns with an ensemble, and shapes the result as the caller asked."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import scoring, shapley
from ooboost.blocks import EXPOSURES, OFFSETS, Floats
from ooboost.model.contributions import Attributor
from ooboost.model.ensemble import Ensemble
from ooboost.model.lanes import MOST_LEAVES, plan_lanes
from ooboost.model.shortcuts import Matrix
from ooboost.resources import MIB
from ooboost.store.columns import Columns

# What training carries on from. It differs from the margin only in a forest.
SUMS = "sums"

# Rows are scored in slices, which bounds the results in memory and lets Ctrl-C be heard.
_SLICE_BYTES = 2 * MIB
_WALKS_A_THREAD = 4_000_000
_NODES_A_THREAD = 50_000_000
_LEAST_ROWS = 256

Rows = Columns | Matrix


class Scorer:
    """Takes only the features that some tree splits on. It holds no state between calls."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        forest = ensemble.additive
        is_split = forest.nodes["left"] != 0
        # A model without splits still reads one column, to count the rows.
        used = np.unique(forest.nodes["feature"][is_split]) if is_split.any() else np.array([0])
        self.used, nodes = used, forest.nodes_on(used)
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
        block += self._attributor.thread_bytes if output == "contributions" else 0
        n_bytes = self._step(output, n_threads) * self._row_bytes(output)
        return n_threads * block + 6 * max(_SLICE_BYTES, n_bytes)

    def _row_bytes(self, output: str) -> int:
        ensemble = self.ensemble
        if output == "leaf":
            return 4 * len(ensemble.forest)
        n_parts = len(ensemble.schema.features) + 1 if output == "contributions" else 1
        return 8 * ensemble.objective.n_outputs * n_parts

    def _step(self, output: str, n_threads: int) -> int:
        forest, by_size = self.ensemble.forest, _SLICE_BYTES // self._row_bytes(output)
        if output != "contributions":
            return max(_LEAST_ROWS, min(_WALKS_A_THREAD * n_threads // len(forest), by_size))
        # Whole blocks for every thread, unless the rows are very wide.
        unit = shapley.BLOCK_ROWS * n_threads
        by_time = _NODES_A_THREAD * n_threads // len(forest.nodes)
        return max(min(unit, 4 * by_size + 1), min(by_time, by_size) // unit * unit)

    @functools.cached_property
    def _attributor(self) -> Attributor:
        return Attributor(self.ensemble, self.used)

    def slices(
        self, columns: Rows, numbers: Mapping[str, Floats], output: str, n_threads: int
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Results are [column, row]. A label is its position among the classes.

        `numbers` has any offsets and exposures.
        """
        step = self._step(output, n_threads)
        for start in range(0, len(columns), step):
            rows = slice(start, start + step)
            own = {part: each[rows] for part, each in numbers.items()}
            yield rows, self.score(columns[rows], own, output, n_threads)

    def score(
        self, columns: Rows, numbers: Mapping[str, Floats], output: str, n_threads: int
    ) -> NDArray[Any]:
        ensemble = self.ensemble
        if output == "leaf":
            leaves = np.empty((len(ensemble.forest), len(columns)), np.int32)
            self._kernel.score(columns, len(self.features), None, leaves, n_threads)
            return leaves
        objective, origin = ensemble.objective, ensemble.origin
        margins = np.empty((objective.n_outputs, len(columns)))
        margins[:] = origin.margins(numbers.get(OFFSETS), numbers.get(EXPOSURES))
        if output == "contributions":
            return self._attributor.contributions(columns, margins, n_threads)
        self._kernel.score(columns, len(self.features), margins, None, n_threads)
        if output != SUMS:
            margins = objective.margins(margins, origin.intercept, self._n_rounds)
        if output == "label":
            return objective.likeliest(margins)[None]
        return margins if output in ("margin", SUMS) else objective.response(margins, n_threads)
