"""Bins rows into pages, and writes the pages as segments."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import IO

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.binning import Binner
from ooboost.store.bins import Bins
from ooboost.store.encoding import Rows
from ooboost.store.layout import Layout, page_capacity
from ooboost.store.listing import PageListing
from ooboost.store.store import CODES, LABELS, WEIGHTS, Segment

# Segments end where a source file does, but small files share one, so that pages stay full.
_LEAST_SEGMENT_ROWS = 1 << 20


class PageWriter:
    def __init__(
        self,
        bins: Bins,
        layout: Layout,
        is_sparse: NDArray[np.bool_],
        n_rows: int | None,
        create_file: Callable[[str], IO[bytes]],
        n_threads: int,
    ) -> None:
        self._layout, self._create_file, self._n_threads = layout, create_file, n_threads
        self._binner = Binner(layout.placements, bins, is_sparse)
        self._listing = PageListing(layout) if len(layout.listed) else None
        self._page_sizes: list[tuple[int, int]] = []
        self._page_rows = layout.page_rows(n_rows, n_threads)
        self._page = np.zeros((layout.row_bytes, page_capacity(self._page_rows)), np.uint8)
        self._filled = 0
        self._volume = secrets.token_hex(6)
        self._origins: dict[str, int] = {}
        self.segments: list[Segment] = []
        self.files: dict[str, IO[bytes]] = {}

    def add(self, rows: Rows) -> None:
        origin = rows.origin
        if origin not in self._origins and sum(self._origins.values()) >= _LEAST_SEGMENT_ROWS:
            self._end_segment()
        n_rows = len(rows.labels)
        self._origins[origin] = self._origins.get(origin, 0) + n_rows
        self._write(LABELS, rows.labels.data)
        if rows.weights is not None:
            self._write(WEIGHTS, rows.weights.data)
        if self._listing is not None:
            starts, entries = self._binner.list_entries(rows.columns, self._n_threads)
        start = 0
        while start < n_rows:
            size = offered = min(n_rows - start, self._page_rows - self._filled)
            if self._listing is not None:
                size = self._listing.take_rows(starts[start : start + size + 1], entries)
            part = rows.columns.slice(start, start + size)
            self._binner.fill(part, self._page, self._filled, self._n_threads)
            start += size
            self._filled += size
            if self._filled == self._page_rows or size < offered:
                self._end_page()

    def finish(self) -> None:
        self._end_segment()
        for file in self.files.values():
            file.flush()

    def _end_page(self) -> None:
        # A segment's last page is shorter, and so are its tiles.
        capacity = page_capacity(self._filled)
        tiles = self._layout.tiles[: len(self._layout.bundles_by_tile)].tolist()
        parts = [self._page[start:].ravel()[: width * capacity] for start, width, _, _ in tiles]
        if self._listing is not None:
            parts += self._listing.end_page()
            self._page_sizes.append((self._filled, sum(part.nbytes for part in parts)))
        for part in parts:
            self._write(CODES, part.data)
        self._page[:] = self._filled = 0

    def _end_segment(self) -> None:
        if self._filled:
            self._end_page()
        last = self.segments[-1] if self.segments else None
        first_row = last.first_row + last.n_rows if last else 0
        segment = Segment(
            volume=self._volume,
            codes_offset=last.codes_offset + last.codes_bytes if last else 0,
            volume_row=first_row,
            first_row=first_row,
            n_rows=sum(self._origins.values()),
            page_rows=self._page_rows,
            layout=self._layout,
            origins=list(self._origins.items()),
            page_sizes=self._page_sizes,
        )
        self.segments.append(segment)
        self._origins, self._page_sizes = {}, []

    def _write(self, part: str, data: bytes | memoryview) -> None:
        name = f"{self._volume}.{part}"
        if name not in self.files:
            self.files[name] = self._create_file(name)
        self.files[name].write(data)
