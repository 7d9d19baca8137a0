"""Gathers a page's listed entries, and lays them out as ext/listing.pxd reads them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.listings import index_entries
from ooboost.store.layout import Layout, page_capacity

# A page ends early at this many entries, so that it fits the budget however uneven the rows are.
MAX_PAGE_ENTRIES = 1 << 21
# The entries as they are gathered and then joined, and their index.
LISTING_MEMORY = 12 * MAX_PAGE_ENTRIES


class PageListing:
    def __init__(self, layout: Layout) -> None:
        places = layout.placements[layout.listed]
        self._keys = places["offset"].astype(np.uint32)
        owners = np.repeat(np.arange(len(places), dtype=np.int32), places["n_codes"])
        self._owners = np.r_[np.int32(0), owners]
        self._stops: list[NDArray[np.int64]] = []
        self._entries: list[NDArray[np.uint32]] = []
        self._size = 0

    def take_rows(self, starts: NDArray[np.int64], entries: NDArray[np.uint32]) -> int:
        """Takes as many of the rows as fit, and at least one if the page is empty."""
        stops = starts[1:] - starts[0] + self._size
        n_rows = max(int(np.searchsorted(stops, MAX_PAGE_ENTRIES, "right")), int(not self._stops))
        if n_rows:
            self._stops.append(stops[:n_rows])
            self._entries.append(entries[starts[0] : starts[n_rows]])
            self._size = int(stops[n_rows - 1])
        return n_rows

    def end_page(self) -> list[NDArray[Any]]:
        """The listing's tile, and what follows it."""
        n_rows, entries = sum(map(len, self._stops)), np.concatenate(self._entries)
        starts = np.zeros(page_capacity(n_rows), np.int32)
        starts[1 : n_rows + 1] = np.concatenate(self._stops)
        self._stops, self._entries, self._size = [], [], 0
        counts, rows = index_entries(starts[: n_rows + 1], entries, self._owners, len(self._keys))
        present = np.flatnonzero(counts)
        starts[n_rows + 1] = len(present)
        bounds = np.r_[0, np.cumsum(counts[present])].astype(np.int32)
        parts = [starts, entries, self._keys[present], bounds, rows]
        return [*parts, np.zeros(-sum(part.nbytes for part in parts) % 64, np.uint8)]
