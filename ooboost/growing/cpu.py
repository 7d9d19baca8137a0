"""The shard that sweeps a mapped store with OpenMP threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import gradients, routes
from ooboost._ext.collecting import Collector
from ooboost._ext.histograms import SCRATCH_BYTES, OrderedSweep
from ooboost._ext.margins import LeafFinder
from ooboost._ext.summing import Cells
from ooboost.blocks import FOLDS, MARKS, Block, Floats, Fold, Result
from ooboost.growing.fixed_point import FixedPoint, Spreads, merge_spreads
from ooboost.growing.shard import Ending, Histograms, Ids, Planes, Recipe, Sample, Splits
from ooboost.growing.spans import SpanTable
from ooboost.model.tree import Forest
from ooboost.resources import Resources
from ooboost.store.layout import BYTE_CODES, Layout
from ooboost.store.paging import MARGINS, ORDER, ROUNDED, PagedRows
from ooboost.store.row_state import RowState
from ooboost.store.store import CODES, LABELS, VALUES, WEIGHTS

_PROBED_PAGES = 4
# Finished trees are added in groups with about this much in look-up tables.
REPLAY_BYTES = 1 << 20


class Workspace(NamedTuple):
    """What a shard needs to grow trees. One sweep can sum up to `n_builds` nodes."""

    n_builds: int = 0
    n_planes: int = 1
    span_bytes: int = 0


class CpuShard:
    """Implements `Shard`. It keeps each page's rows in the order of their nodes."""

    def __init__(self, state: RowState, workspace: Workspace, resources: Resources) -> None:
        self._state, self._n_threads = state, resources.n_threads
        self.n_rows, self.is_masked = state.store.n_rows, False
        self.has_cheap_sweeps = state.is_all_resident and state.store.bins.implied is None
        self._spans = SpanTable(len(state.pages), workspace.span_bytes, resources)
        self._scratch = np.empty((self._n_threads, SCRATCH_BYTES), np.uint8)
        n_builds = workspace.n_builds
        layouts = dict.fromkeys(window.layout for window in state.windows if n_builds)
        most_cells = workspace.n_planes * max((layout.n_cells for layout in layouts), default=0)
        cells = np.zeros((self._n_threads, 2 * n_builds * most_cells), np.int64)
        self._cells = {layout: Cells(layout, cells, n_builds) for layout in layouts}
        self._sweeps = {
            layout: OrderedSweep(own, self._scratch) for layout, own in self._cells.items()
        }
        # The rows that the tree grows on.
        self._grown: PagedRows = state
        self._swept_spans: NDArray[Any] | None = None
        self._probed: NDArray[np.int64] | None = None

    def _probed_pages(self) -> NDArray[np.int64]:
        """Pages far apart, as the rows may be sorted, but only those that cost no reading."""
        rows, first = self._grown, self._grown.windows[0]
        if self._probed is None or rows is not self._state:
            stop = first.pages.stop
            for window in rows.windows[1:]:
                is_at_hand = rows.is_resident(window, CODES, ORDER, VALUES)
                if window.layout is not first.layout or not is_at_hand:
                    break
                stop = window.pages.stop
            self._probed = np.unique(np.linspace(0, stop - 1, _PROBED_PAGES).astype(np.int64))
        return self._probed

    def visit(
        self, work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        if apart:
            return self._state.each_block(work, *extras)
        return [work(self._state.blocks(*extras))]

    def turn_to(self, fold: Fold) -> None:
        self._state.turn_to(fold)
        self.is_masked = True

    def compute_gradients(self, recipe: Recipe, sample: Sample) -> Spreads:
        state = self._state
        rows = (state.n_outputs, state.margins, state.labels, state.weights, state.gradients)
        spreads = [
            gradients.compute_gradients(
                recipe,
                sample,
                state.pages[each.pages],
                *rows,
                self._n_threads,
                state.folds,
                state.fold,
                state.store.n_before,
            )
            for each in state.sweep(MARGINS, LABELS, WEIGHTS, FOLDS, MARKS)
        ]
        return merge_spreads(spreads[0] if len(spreads) == 1 else np.concatenate(spreads))

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None:
        self._planes, self._fixed = planes, fixed
        self._gradients_part = ROUNDED if fixed.shift else MARKS
        for layout, cells in self._cells.items():
            cells.start_tree(planes, fixed)
            self._sweeps[layout].start_tree(self._grown, planes, fixed)

    def estimate_sides(self, splits: Splits) -> Floats:
        rows, probed = self._grown, self._probed_pages()
        # The sweep that follows begins with the first window, and releases what this maps.
        found, _tables = self._routes(splits, rows.windows[0].layout)
        return routes.probe_sides(rows.pages, probed, found, rows.order, self._spans.spans)

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        self._spans.reserve(len(splits.nodes))
        parts: tuple[str, ...] = (CODES, ORDER, VALUES, self._gradients_part)
        if nodes[0] == 0:
            parts = (CODES, MARKS, self._gradients_part, *[ORDER] * self._planes.is_sampled)
        for index, (layout, runs) in enumerate(self._sweep(self._grown, parts)):
            cells, sweep = self._cells[layout], self._sweeps[layout]
            found, _tables = self._routes(splits, layout)
            cells.begin(nodes, histograms, slots, index == 0)
            for pages, spans in runs:
                sweep.add_pages(found, pages, spans)
            cells.finish()

    def sum_squares(self) -> int:
        return sum(sweep.take_squares() for sweep in self._sweeps.values())

    def count_values(self) -> NDArray[np.int64]:
        counts = np.zeros(self._state.store.bins.n_keys, np.int64)
        for page in self._state.page_values():
            counts[page.keys] += np.diff(page.bounds)
        return counts

    def collect(self, nodes: Ids, intervals: NDArray[Any], entries: NDArray[Any]) -> None:
        collector = Collector(nodes, intervals, entries, self._fixed, self._n_threads)
        for _, runs in self._sweep(self._state, (ORDER, self._gradients_part, VALUES)):
            for pages, spans in runs:
                collector.add_pages(pages, spans, self._state, self._planes)

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        state, planes = self._state, self._planes
        self._spans.reserve(len(ending.splits.nodes))
        splits, n_applied = ending.splits, ending.n_applied
        if not planes.is_sampled:
            splits = Splits(splits.nodes, splits.level_sets, splits.chosen[n_applied:])
        progress = (n_applied * planes.is_sampled, ending.settled, planes.is_sampled, planes.output)
        for layout, runs in self._sweep(state, (CODES, ORDER, VALUES, MARKS if marks else MARGINS)):
            found, _tables = self._routes(splits, layout)
            finder = LeafFinder(found, values, state, marks, self._scratch)
            for pages, spans in runs:
                finder.finish_tree(pages, spans, state.order, *progress)

    def add_trees(self, forest: Forest) -> None:
        state = self._state
        for splits, roots, outputs, values in self._tree_groups(forest):
            for layout, runs in self._sweep(state, (CODES, VALUES, MARGINS)):
                found, _tables = self._routes(splits, layout)
                finder = LeafFinder(found, values, state, False, self._scratch)
                for pages, _ in runs:
                    finder.add_trees(pages, roots, outputs)

    def _tree_groups(self, forest: Forest) -> Iterator[tuple[Splits, Any, Ids, Floats]]:
        """Each group's splits as one array, and its trees' roots, outputs and values."""
        table_bytes = max(BYTE_CODES, int(self._state.store.bins.counts.max()))
        for group in forest.groups(2 * REPLAY_BYTES // table_bytes):
            nodes, roots = group.nodes.copy(), group.trees["start"].copy()
            chosen = np.flatnonzero(nodes["left"]).astype(np.int32)
            nodes["left"] += np.repeat(roots, group.sizes)
            splits = Splits(nodes, group.level_sets, chosen)
            yield splits, roots, group.trees["output"].copy(), group.contributions

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        return self._spans.count_rows(nodes)

    def _sweep(
        self, rows: PagedRows, parts: tuple[str, ...]
    ) -> Iterable[tuple[Layout, Iterable[tuple[Any, Any]]]]:
        """For each stretch of one layout, its runs of pages and their spans."""
        if not (rows is self._state and rows.is_all_resident and self._spans.is_resident):
            return self._page_through(rows, parts)
        # On a small table, working this out again would be a good part of each sweep.
        if self._swept_spans is not self._spans.spans:
            self._swept_spans = self._spans.spans
            stretches = self._page_through(rows, parts)
            self._stretches = [(layout, list(runs)) for layout, runs in stretches]
        return self._stretches

    def _page_through(
        self, rows: PagedRows, parts: tuple[str, ...]
    ) -> Iterator[tuple[Layout, Iterator[Any]]]:
        for layout, windows in rows.stretches(*parts):
            runs = (run for window in windows for run in self._spans.runs(window.pages))
            yield layout, ((rows.pages[run], self._spans.spans[run]) for run in runs)

    def _routes(self, splits: Splits, layout: Layout) -> tuple[NDArray[Any], bytearray]:
        return routes.make_routes(*splits, layout.placements, self._state.store.bins)
