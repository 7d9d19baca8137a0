"""The shard that sweeps a mapped store with OpenMP threads."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import gradients, margins, routes
from ooboost._ext.histograms import SCRATCH_BYTES, HistogramBuilder
from ooboost.growing.fixed_point import FixedPoint, Spreads, merge_spreads
from ooboost.growing.shard import Histograms, Ids, Splits
from ooboost.objectives import Block, Floats, Objective
from ooboost.store.layout import Layout
from ooboost.store.row_state import GRADIENTS, MARGINS, ORDER, RowState
from ooboost.store.store import CODES, LABELS, WEIGHTS

# Mirrors Span in ext/partition.pxd.
SPAN = np.dtype([("start", "i4"), ("stop", "i4")])

_PROBED_PAGES = 4


class CpuShard:
    """Implements `Shard`. One sweep can sum up to `n_builds` nodes."""

    def __init__(
        self, state: RowState, objective: Objective, n_builds: int, n_threads: int
    ) -> None:
        self._state, self._loss, self._n_threads = state, objective.loss, n_threads
        self.n_rows = state.store.n_rows
        state.load_labels(objective)
        # Where each node's rows are in each page's order.
        self._spans = np.zeros((len(state.pages), 1), SPAN)
        self._scratch = np.empty((n_threads, SCRATCH_BYTES), np.uint8)
        layouts = dict.fromkeys(window.layout for window in state.windows if n_builds)
        most_cells = max((layout.n_cells for layout in layouts), default=0)
        cells = np.zeros((n_threads, 2 * n_builds * most_cells), np.int64)
        self._builders = {
            layout: HistogramBuilder(
                *(layout.placements, layout.tiles, layout.n_cells, cells, self._scratch),
                *(state.order, state.gradients, state.n_outputs),
            )
            for layout in layouts
        }
        self._probed = self._choose_probed_pages()

    def _choose_probed_pages(self) -> NDArray[np.int64]:
        """Pages far apart, as the rows may be sorted, but only those that cost no reading."""
        state, first = self._state, self._state.windows[0]
        stop = first.pages.stop
        for window in state.windows[1:]:
            if window.layout is not first.layout or not state.is_resident(window, CODES, ORDER):
                break
            stop = window.pages.stop
        return np.unique(np.linspace(0, stop - 1, _PROBED_PAGES).astype(np.int64))

    def blocks(self) -> Iterator[Block]:
        return self._state.blocks()

    def set_margins(self, intercept: Floats) -> None:
        for block in self.blocks():
            block.margins[:] = intercept[:, None]

    def compute_gradients(self) -> Spreads:
        state = self._state
        spreads = [
            gradients.compute_gradients(
                *(self._loss, state.pages[window.pages], state.n_outputs, state.margins),
                *(state.labels, state.weights, state.gradients, self._n_threads),
            )
            for window in state.sweep(MARGINS, LABELS, WEIGHTS, GRADIENTS)
        ]
        return merge_spreads(np.concatenate(spreads))

    def set_unit_gradients(self) -> None:
        state, width = self._state, 2 * self._state.n_outputs
        for window in state.sweep(GRADIENTS):
            for _, start, n_rows, _ in state.pages[window.pages].tolist():
                state.gradients[width * start :][: 2 * n_rows].view(np.complex64)[:] = 1j

    def start_tree(self, output: int, fixed: FixedPoint) -> None:
        self._output, self._fixed = output, fixed

    def estimate_sides(self, splits: Splits) -> Floats:
        state = self._state
        # The sweep that follows begins with the first window, and releases what this maps.
        found, _tables = self._routes(splits, state.windows[0].layout)
        return routes.probe_sides(state.pages, self._probed, found, state.order, self._spans)

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        state = self._state
        windows = state.sweep(CODES, ORDER, GRADIENTS)
        for run, (layout, own) in enumerate(itertools.groupby(windows, lambda each: each.layout)):
            builder = self._builders[layout]
            found, _tables = self._routes(splits, layout)
            builder.begin(self._output, self._fixed, found, nodes, histograms, slots, run == 0)
            for window in own:
                builder.add_pages(state.pages[window.pages], self._spans[window.pages])
            builder.finish()

    def sum_squares(self) -> int:
        return sum(builder.take_squares() for builder in self._builders.values())

    def add_values(self, splits: Splits, leaves: Ids, values: Floats, output: int) -> None:
        state = self._state
        windows = state.sweep(CODES, ORDER, MARGINS)
        for layout, own in itertools.groupby(windows, lambda each: each.layout):
            found, _tables = self._routes(splits, layout)
            for window in own:
                margins.add_leaf_values(
                    *(state.pages[window.pages], self._spans[window.pages], found, leaves, values),
                    *(state.order, state.margins, output, state.n_outputs, self._scratch),
                )

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        return routes.count_rows(self._spans, nodes)

    def _routes(self, splits: Splits, layout: Layout) -> tuple[NDArray[Any], bytearray]:
        n_pages, capacity = self._spans.shape
        if len(splits.nodes) > capacity:
            spans = np.zeros((n_pages, max(len(splits.nodes), capacity * 3 // 2)), SPAN)
            spans[:, :capacity] = self._spans
            self._spans = spans
        return routes.make_routes(*splits, layout.placements, self._state.store.bins.values)
