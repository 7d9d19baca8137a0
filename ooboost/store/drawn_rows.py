"""A compact copy of the rows that a tree's sample has drawn."""

from __future__ import annotations

import math

import numpy as np

from ooboost._ext import drawing
from ooboost.blocks import MARKS
from ooboost.resources import Resources, require_disk
from ooboost.store.layout import page_capacity
from ooboost.store.mapping import Mapping
from ooboost.store.paging import PagedRows, Window, tree_state_bytes
from ooboost.store.row_state import Footprint, RowState
from ooboost.store.store import CODES

_STATE_BYTES = tree_state_bytes(1, 1)
# A sample may come out this much larger than its share. A still larger one is not copied.
_SLACK = 1.1


def drawn_bytes(footprint: Footprint, share: float) -> int:
    n_rows = _most_rows(footprint, share)
    return n_rows * sum(_STATE_BYTES.values()) + _code_bytes(footprint, n_rows)


def _most_rows(footprint: Footprint, share: float) -> int:
    return math.ceil(_SLACK * share * footprint.n_rows) + 1024


def _code_bytes(footprint: Footprint, n_rows: int) -> int:
    return footprint.code_bytes * (n_rows + footprint.n_pages * 2 * page_capacity(0))


class DrawnRows(PagedRows):
    """It has a short page for each of the store's, with the gradients of one output."""

    def __init__(
        self, source: RowState, share: float, resident_bytes: int, resources: Resources
    ) -> None:
        self._source, self._n_threads = source, resources.n_threads
        self._most_rows = _most_rows(source.footprint, share)
        n_spilled = drawn_bytes(source.footprint, share) - resident_bytes
        self.is_all_resident = n_spilled <= 0
        if n_spilled > 0:
            require_disk(resources.work_dir, n_spilled)
        super().__init__(self._most_rows, 1, _STATE_BYTES, resident_bytes, resources)
        n_bytes = _code_bytes(source.footprint, self._most_rows)
        self._codes = Mapping.scratch(n_bytes, self._claim(n_bytes), resources)
        self.pages, self.windows = np.zeros_like(source.pages), []

    def copy(self, planes: object) -> bool:
        """Takes the drawn rows of that tree, and says whether there was room for them."""
        source, windows, n_rows, n_bytes = self._source, [], 0, 0
        has_room = True
        for window in source.sweep(CODES, MARKS):
            pages, own = source.pages[window.pages], self.pages[window.pages]
            counts = np.empty(len(pages), np.int64)
            drawing.count_drawn(pages, source, planes, counts, self._n_threads)
            rows = slice(n_rows, n_rows := n_rows + int(counts.sum()))
            if not (has_room := n_rows <= self._most_rows):
                continue  # To the end, so that the sweep releases all that it has mapped.
            own["n_rows"], own["capacity"] = counts, page_capacity(counts)
            sizes = window.layout.row_bytes * page_capacity(counts)
            own["first_row"] = rows.start + np.cumsum(counts) - counts
            own["address"] = self._codes.address + n_bytes + np.cumsum(sizes) - sizes
            extent = (self._codes, n_bytes, n_bytes := n_bytes + int(sizes.sum()))
            tiles = window.layout.tiles
            drawing.copy_drawn(pages, source, planes, tiles, own, self.gradients, self._n_threads)
            windows.append(Window(window.pages, rows, window.layout, {CODES: [extent]}))
            self._release(windows[-1], (CODES, MARKS))
        self.windows = windows
        return has_room
