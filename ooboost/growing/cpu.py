"""The shard that sweeps a mapped store with OpenMP threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import gradients, routes
from ooboost._ext.histograms import SCRATCH_BYTES, HistogramBuilder
from ooboost._ext.margins import LeafFinder
from ooboost._ext.survey import hash_rows
from ooboost.growing.fixed_point import FixedPoint, Spreads, merge_spreads
from ooboost.growing.shard import Ending, Histograms, Ids, Sample, Splits
from ooboost.model.tree import Forest
from ooboost.objectives import Block, Floats, Objective
from ooboost.store.layout import BYTE_CODES, Layout
from ooboost.store.row_state import GRADIENTS, MARGINS, ORDER, RowState
from ooboost.store.store import CODES, LABELS, WEIGHTS

# Mirrors Span in ext/partition.pxd.
SPAN = np.dtype([("start", "i4"), ("stop", "i4")])

_PROBED_PAGES = 4
# Finished trees are added in groups with about this much in look-up tables.
REPLAY_BYTES = 1 << 20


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

    def load_margins(self, read: Callable[[int, int], Floats]) -> None:
        for block, first_row in zip(self.blocks(), self._state.pages["first_row"], strict=True):
            block.margins[:] = read(int(first_row), len(block.labels))

    def compute_gradients(self, sample: Sample) -> Spreads:
        state, self._is_sampled = self._state, sample.is_partial
        spreads = [
            gradients.compute_gradients(
                *(self._loss, state.pages[window.pages], state.n_outputs, state.margins),
                *(state.labels, state.weights, state.gradients),
                sample=sample,
                n_threads=self._n_threads,
            )
            for window in state.sweep(MARGINS, LABELS, WEIGHTS, GRADIENTS)
        ]
        return merge_spreads(np.concatenate(spreads))

    def set_unit_gradients(self, are_signed: bool) -> None:
        state, width, self._is_sampled = self._state, 2 * self._state.n_outputs, False
        for window in state.sweep(GRADIENTS):
            for _, start, n_rows, _ in state.pages[window.pages].tolist():
                pairs = state.gradients[width * start :][: 2 * n_rows].view(np.complex64)
                pairs[:] = 1j
                if are_signed:
                    pairs.real = hash_rows(0, start, n_rows).view(np.int16)[::4]

    def start_tree(self, output: int, fixed: FixedPoint) -> None:
        for builder in self._builders.values():
            builder.start_tree(output, fixed, self._is_sampled)

    def estimate_sides(self, splits: Splits) -> Floats:
        state = self._state
        # The sweep that follows begins with the first window, and releases what this maps.
        found, _tables = self._routes(splits, state.windows[0].layout)
        return routes.probe_sides(state.pages, self._probed, found, state.order, self._spans)

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        state = self._state
        self._reserve_spans(len(splits.nodes))
        windows = state.sweep(CODES, ORDER, GRADIENTS)
        for run, (layout, own) in enumerate(itertools.groupby(windows, lambda each: each.layout)):
            builder = self._builders[layout]
            found, _tables = self._routes(splits, layout)
            builder.begin(found, nodes, histograms, slots, run == 0)
            for window in own:
                builder.add_pages(state.pages[window.pages], self._spans[window.pages])
            builder.finish()

    def sum_squares(self) -> int:
        return sum(builder.take_squares() for builder in self._builders.values())

    def finish_tree(self, ending: Ending, values: Floats, output: int) -> None:
        state, splits = self._state, ending.splits
        self._reserve_spans(len(splits.nodes))
        for finder, pages in self._leaf_finders(splits, values, ORDER):
            own = (state.pages[pages], self._spans[pages], state.order)
            finder.finish_tree(*own, ending.n_applied, ending.settled, self._is_sampled, output)

    def add_trees(self, forest: Forest) -> None:
        table_bytes = max(BYTE_CODES, int(self._state.store.bins.counts.max()))
        for group in forest.groups(2 * REPLAY_BYTES // table_bytes):
            nodes, roots = group.nodes.copy(), group.trees["start"].copy()
            chosen = np.flatnonzero(nodes["left"]).astype(np.int32)
            nodes["left"] += np.repeat(roots, group.sizes)
            splits, outputs = Splits(nodes, group.level_sets, chosen), group.trees["output"].copy()
            for finder, pages in self._leaf_finders(splits, group.contributions):
                finder.add_trees(self._state.pages[pages], roots, outputs)

    def _leaf_finders(
        self, splits: Splits, values: Floats, *parts: str
    ) -> Iterator[tuple[LeafFinder, slice]]:
        state = self._state
        windows = state.sweep(CODES, MARGINS, *parts)
        for layout, own in itertools.groupby(windows, lambda each: each.layout):
            found, _tables = self._routes(splits, layout)
            finder = LeafFinder(found, values, state.margins, state.n_outputs, self._scratch)
            yield from ((finder, window.pages) for window in own)

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        return routes.count_rows(self._spans, nodes)

    def _reserve_spans(self, n_nodes: int) -> None:
        n_pages, capacity = self._spans.shape
        if n_nodes > capacity:
            spans = np.zeros((n_pages, max(n_nodes, capacity * 3 // 2)), SPAN)
            spans[:, :capacity] = self._spans
            self._spans = spans

    def _routes(self, splits: Splits, layout: Layout) -> tuple[NDArray[Any], bytearray]:
        return routes.make_routes(*splits, layout.placements, self._state.store.bins.values)
