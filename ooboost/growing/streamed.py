"""The shard for many long rows, whose deep levels would otherwise wait on memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.streaming import THREAD_BYTES, StreamedSweep, staging_bytes
from ooboost.blocks import MARKS, Floats
from ooboost.growing.cpu import CpuShard, Workspace
from ooboost.growing.fixed_point import FixedPoint
from ooboost.growing.shard import Ending, Histograms, Ids, Planes, RowCounts, Splits
from ooboost.resources import Resources
from ooboost.store.drawn_rows import DrawnRows
from ooboost.store.layout import Layout
from ooboost.store.paging import MARGINS, ORDER, PagedRows
from ooboost.store.row_state import RowState
from ooboost.store.store import CODES

# At least 2, since the root is never streamed.
LEAST_STREAMED_NODES = 8
_PROBED_ROWS_A_SPLIT = 32
_FEW_ROWS = 0.3


class StreamedShard(CpuShard):
    """From a tree's first sweep of many nodes on, it keeps each row's place instead of an order.

    With `drawn`, a tree grows on a copy of its sample, and meets the other rows only at its end.
    """

    def __init__(
        self, state: RowState, drawn: DrawnRows | None, workspace: Workspace, resources: Resources
    ) -> None:
        super().__init__(state, workspace, resources)
        self._drawn, self._counts = drawn, RowCounts()
        self.has_cheap_sweeps = False
        n_bytes = THREAD_BYTES + workspace.n_builds * staging_bytes(state.footprint.n_tiles)
        memory = np.zeros((self._n_threads, n_bytes), np.uint8)
        self._streams = {layout: StreamedSweep(own, memory) for layout, own in self._cells.items()}

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None:
        self._asked, self._grown = planes, self._state
        # The nodes that hold the rows, for as long as those are in order.
        self._ordered: set[int] | None = {0}
        if planes.is_sampled and self._drawn is not None and self._drawn.copy(planes):
            self._grown, planes = self._drawn, Planes(has_tally=planes.has_tally)
        super().start_tree(planes, fixed)

    def estimate_sides(self, splits: Splits) -> Floats:
        if self._ordered is not None:
            return super().estimate_sides(splits)
        pages = self._grown.pages[self._probed_pages()]
        pages["n_rows"] = pages["n_rows"].clip(max=1024 + _PROBED_ROWS_A_SPLIT * len(splits.chosen))
        stream = self._begin(splits, self._grown.windows[0].layout, self._grown)
        stream.count_pages(pages, self._spans.spans)
        lefts = splits.nodes["left"][splits.chosen]
        return stream.take_counts()[lefts[:, None] + [0, 1]].astype(float)

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        if self._ordered is not None and len(nodes) < LEAST_STREAMED_NODES:
            super().sum_nodes(splits, nodes, histograms, slots)
            self._counts.record(splits, nodes, super().count_rows(nodes))
            lefts = splits.nodes["left"][splits.chosen]
            self._ordered ^= {*splits.chosen.tolist(), *lefts.tolist(), *(lefts + 1).tolist()}
            return
        are_few = bool(self._counts[splits.chosen].sum() < _FEW_ROWS * self._counts[0])
        parts = (CODES, ORDER, self._gradients_part)
        for index, (layout, runs) in enumerate(self._sweep(self._grown, parts)):
            self._cells[layout].begin(nodes, histograms, slots, index == 0)
            stream = self._begin(splits, layout, self._grown)
            for pages, spans in runs:
                stream.add_pages(pages, spans, are_few)
            stream.finish()
            self._cells[layout].finish()
        self._ordered = None
        self._counts.record(splits, nodes, stream.take_counts()[nodes])

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        splits, target = ending.splits, MARKS if marks else MARGINS
        last = splits._replace(chosen=splits.chosen[ending.n_applied :])
        lefts = last.nodes["left"][last.chosen]
        if self._grown is not self._state:
            for stream, pages, spans in self._runs(last, self._grown, (CODES, ORDER)):
                stream.count_pages(pages, spans)
            counts = stream.take_counts()[lefts]
            for stream, pages, _ in self._runs(splits, self._state, (CODES, target)):
                stream.settle_pages(pages, None, splits.nodes, values, marks)
        elif self._ordered is None:
            for stream, pages, spans in self._runs(splits, self._state, (CODES, ORDER, target)):
                stream.settle_pages(pages, spans, splits.nodes, values, marks)
            counts = stream.take_counts()[lefts]
        else:
            super().finish_tree(ending, values, marks)
            counts = super().count_rows(lefts)
        self._counts.record(last, lefts, counts)

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        return self._counts[nodes]

    def _runs(
        self, splits: Splits, rows: PagedRows, parts: tuple[str, ...]
    ) -> Iterator[tuple[StreamedSweep, Any, Any]]:
        for layout, runs in self._sweep(rows, parts):
            stream = self._begin(splits, layout, rows)
            yield from ((stream, *run) for run in runs)

    def _begin(self, splits: Splits, layout: Layout, rows: PagedRows) -> StreamedSweep:
        found, self._tables = self._routes(splits, layout)
        planes = self._asked if rows is self._state else self._planes
        ordered = None if self._ordered is None else np.array(sorted(self._ordered), np.int32)
        self._streams[layout].begin(rows, planes, found, len(splits.nodes), ordered)
        return self._streams[layout]
