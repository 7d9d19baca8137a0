"""The shard that sweeps a mapped store with OpenMP threads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import gradients, routes
from ooboost._ext.collecting import Collector
from ooboost._ext.histograms import SCRATCH_BYTES, HistogramBuilder
from ooboost._ext.margins import LeafFinder
from ooboost.blocks import MARKS, Block, Floats, Result
from ooboost.growing.fixed_point import FixedPoint, Spreads, merge_spreads
from ooboost.growing.shard import Ending, Histograms, Ids, Planes, Recipe, Sample, Splits
from ooboost.growing.spans import SpanTable
from ooboost.model.tree import Forest
from ooboost.resources import Resources
from ooboost.store.layout import BYTE_CODES, Layout
from ooboost.store.row_state import MARGINS, ORDER, RowState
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
    """Implements `Shard`."""

    def __init__(self, state: RowState, workspace: Workspace, resources: Resources) -> None:
        self._state, self._n_threads = state, resources.n_threads
        self.n_rows = state.store.n_rows
        self._spans = SpanTable(len(state.pages), workspace.span_bytes, resources)
        self._scratch = np.empty((self._n_threads, SCRATCH_BYTES), np.uint8)
        n_builds = workspace.n_builds
        layouts = dict.fromkeys(window.layout for window in state.windows if n_builds)
        most_cells = workspace.n_planes * max((layout.n_cells for layout in layouts), default=0)
        cells = np.zeros((self._n_threads, 2 * n_builds * most_cells), np.int64)
        rows = (state.order, state.gradients, state.n_outputs)
        self._builders = {
            layout: HistogramBuilder(layout, cells, n_builds, self._scratch, *rows)
            for layout in layouts
        }
        self._swept_spans: NDArray[Any] | None = None
        self._probed = self._choose_probed_pages()

    def _choose_probed_pages(self) -> NDArray[np.int64]:
        """Pages far apart, as the rows may be sorted, but only those that cost no reading."""
        state, first = self._state, self._state.windows[0]
        stop = first.pages.stop
        for window in state.windows[1:]:
            if window.layout is not first.layout or not state.is_resident(
                window, CODES, ORDER, VALUES
            ):
                break
            stop = window.pages.stop
        return np.unique(np.linspace(0, stop - 1, _PROBED_PAGES).astype(np.int64))

    def visit(self, work: Callable[[Iterable[Block]], Result], *extras: str) -> list[Result]:
        return [work(self._state.blocks(*extras))]

    def compute_gradients(self, recipe: Recipe, sample: Sample) -> Spreads:
        state = self._state
        rows = (state.n_outputs, state.margins, state.labels, state.weights, state.gradients)
        spreads = [
            gradients.compute_gradients(
                recipe, sample, state.pages[each.pages], *rows, self._n_threads
            )
            for each in state.sweep(MARGINS, LABELS, WEIGHTS, MARKS)
        ]
        return merge_spreads(np.concatenate(spreads))

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None:
        self._planes, self._fixed = planes, fixed
        for builder in self._builders.values():
            builder.start_tree(planes, fixed)

    def estimate_sides(self, splits: Splits) -> Floats:
        state = self._state
        # The sweep that follows begins with the first window, and releases what this maps.
        found, _tables = self._routes(splits, state.windows[0].layout)
        return routes.probe_sides(state.pages, self._probed, found, state.order, self._spans.spans)

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        self._spans.reserve(len(splits.nodes))
        for index, (layout, runs) in enumerate(self._sweep(CODES, ORDER, MARKS, VALUES)):
            builder = self._builders[layout]
            found, _tables = self._routes(splits, layout)
            builder.begin(found, nodes, histograms, slots, index == 0)
            for pages, spans in runs:
                builder.add_pages(pages, spans)
            builder.finish()

    def sum_squares(self) -> int:
        return sum(builder.take_squares() for builder in self._builders.values())

    def count_values(self) -> NDArray[np.int64]:
        counts = np.zeros(self._state.store.bins.n_keys, np.int64)
        for page in self._state.page_values():
            counts[page.keys] += np.diff(page.bounds)
        return counts

    def collect(self, nodes: Ids, intervals: NDArray[Any], entries: NDArray[Any]) -> None:
        state, planes = self._state, self._planes
        collector = Collector(nodes, intervals, entries, self._fixed, self._n_threads)
        rows = (state.order, state.gradients, planes.output, state.n_outputs, planes.is_sampled)
        for _, runs in self._sweep(ORDER, MARKS, VALUES):
            for pages, spans in runs:
                collector.add_pages(pages, spans, *rows)

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        state, planes = self._state, self._planes
        self._spans.reserve(len(ending.splits.nodes))
        targets: tuple[Any, Any] = (
            (None, state.gradients.view(np.int32)) if marks else (state.margins, None)
        )
        progress = (ending.n_applied, ending.settled, planes.is_sampled, planes.output)
        for layout, runs in self._sweep(CODES, ORDER, VALUES, MARKS if marks else MARGINS):
            found, _tables = self._routes(ending.splits, layout)
            finder = LeafFinder(found, values, *targets, state.n_outputs, self._scratch)
            for pages, spans in runs:
                finder.finish_tree(pages, spans, state.order, *progress)

    def add_trees(self, forest: Forest) -> None:
        state = self._state
        for splits, roots, outputs, values in self._tree_groups(forest):
            for layout, runs in self._sweep(CODES, VALUES, MARGINS):
                found, _tables = self._routes(splits, layout)
                finder = LeafFinder(
                    found, values, state.margins, None, state.n_outputs, self._scratch
                )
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

    def _sweep(self, *parts: str) -> Iterable[tuple[Layout, Iterable[tuple[Any, Any]]]]:
        """For each stretch of one layout, its runs of pages and their spans."""
        if not (self._state.is_all_resident and self._spans.is_resident):
            return self._page_through(parts)
        # On a small table, working this out again would be a good part of each sweep.
        if self._swept_spans is not self._spans.spans:
            self._swept_spans = self._spans.spans
            self._stretches = [(layout, list(runs)) for layout, runs in self._page_through(parts)]
        return self._stretches

    def _page_through(self, parts: tuple[str, ...]) -> Iterator[tuple[Layout, Iterator[Any]]]:
        state, table = self._state, self._spans
        for layout, windows in itertools.groupby(state.sweep(*parts), lambda each: each.layout):
            runs = (run for window in windows for run in table.runs(window.pages))
            yield layout, ((state.pages[run], table.spans[run]) for run in runs)

    def _routes(self, splits: Splits, layout: Layout) -> tuple[NDArray[Any], bytearray]:
        return routes.make_routes(*splits, layout.placements, self._state.store.bins)
