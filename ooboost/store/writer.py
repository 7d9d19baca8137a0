"""Bins rows into pages, and writes the pages as segments."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.binning import Binner
from ooboost.store.bins import Bins
from ooboost.store.encoding import Rows
from ooboost.store.layout import MAX_PAGE_ROWS, Layout, page_capacity
from ooboost.store.listing import PageListing
from ooboost.store.sources import origin_name
from ooboost.store.store import CODES, VALUES, Segment
from ooboost.store.values import ValueWriter

# A file has a segment of its own, so that it can be replaced alone. But small pages slow every
# sweep down, so where small files are many, they share segments of about a page.
_SMALL_FILE_ROWS = 4096
_MANY_FILES = 64


def plan_segments(file_rows: Iterable[int]) -> list[int]:
    """The rows of each segment."""
    counts = list(file_rows)
    shares = sum(count < _SMALL_FILE_ROWS for count in counts) > _MANY_FILES
    sizes: list[int] = []
    is_open = False
    for count in counts:
        is_small = shares and count < _SMALL_FILE_ROWS
        if is_small and is_open and sizes[-1] + count <= MAX_PAGE_ROWS:
            sizes[-1] += count
        else:
            sizes.append(count)
        is_open = is_small
    return sizes


class PageWriter:
    """Without `segment_rows`, it writes one segment of however many rows come."""

    def __init__(
        self,
        bins: Bins,
        layout: Layout,
        is_sparse: NDArray[np.bool_],
        segment_rows: Sequence[int],
        create_file: Callable[[str], IO[bytes]],
        n_threads: int,
    ) -> None:
        self._layout, self._create_file, self._n_threads = layout, create_file, n_threads
        self._segment_rows = segment_rows
        self._binner = Binner(layout.placements, bins, is_sparse)
        self._listing = PageListing(layout) if len(layout.listed) else None
        self._page_sizes: list[tuple[int, int]] = []
        self._values = None if bins.implied is None else ValueWriter(bins, is_sparse)
        self._value_sizes: list[int] = []
        self._filled = 0
        self._volume = secrets.token_hex(6)
        self._origins: dict[str, int] = {}
        self.segments: list[Segment] = []
        self.files: dict[str, IO[bytes]] = {}
        self._page = np.zeros((layout.row_bytes, 0), np.uint8)
        self._start_segment()

    def add(self, rows: Rows) -> None:
        origin = origin_name(rows.origin)
        if self._n_rows_left <= 0:
            self._end_segment()
            self._start_segment()
        n_rows = rows.columns.n_rows
        self._n_rows_left -= n_rows
        self._origins[origin] = self._origins.get(origin, 0) + n_rows
        for name, numbers in rows.numbers.items():
            self._write(name, numbers.data)
        if self._listing is not None:
            starts, entries = self._binner.list_entries(rows.columns, self._n_threads)
        start = 0
        while start < n_rows:
            size = offered = min(n_rows - start, self._page_rows - self._filled)
            if self._values is not None:
                size = offered = self._values.room_for(rows.columns, start, size)
            if self._listing is not None and size:
                size = self._listing.take_rows(starts[start : start + size + 1], entries)
            part = rows.columns[start : start + size]
            self._binner.fill(part, self._page, self._filled, self._n_threads)
            if self._values is not None:
                self._values.add(part, self._filled)
            start += size
            self._filled += size
            if self._filled == self._page_rows or size < max(1, offered):
                self._end_page()

    def finish(self) -> None:
        self._end_segment()
        for file in self.files.values():
            file.flush()

    def _start_segment(self) -> None:
        planned = self._segment_rows[len(self.segments) : len(self.segments) + 1]
        self._n_rows_left = planned[0] if planned else sys.maxsize
        n_sharing = self._n_threads if len(self._segment_rows) == 1 else 1
        self._page_rows = self._layout.page_rows(planned[0] if planned else None, n_sharing)
        if page_capacity(self._page_rows) > self._page.shape[1]:
            self._page = np.zeros((len(self._page), page_capacity(self._page_rows)), np.uint8)

    def _end_page(self) -> None:
        # A segment's last page is shorter, and so are its tiles.
        capacity = page_capacity(self._filled)
        tiles = self._layout.tiles[: len(self._layout.bundles_by_tile)].tolist()
        parts = [self._page[start:].ravel()[: width * capacity] for start, width, _, _ in tiles]
        if self._listing is not None:
            parts += self._listing.end_page()
        if self._listing is not None or self._values is not None:
            self._page_sizes.append((self._filled, sum(part.nbytes for part in parts)))
        if self._values is not None:
            values = self._values.end_page()
            self._value_sizes.append(sum(part.nbytes for part in values))
            for part in values:
                self._write(VALUES, part.data)
        for part in parts:
            self._write(CODES, part.data)
        for part in parts[: len(tiles)]:
            part[:] = 0
        self._filled = 0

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
            values_offset=last.values_offset + sum(last.value_sizes) if last else 0,
            value_sizes=self._value_sizes,
        )
        self.segments.append(segment)
        self._origins, self._page_sizes, self._value_sizes = {}, [], []

    def _write(self, part: str, data: bytes | memoryview) -> None:
        name = f"{self._volume}.{part}"
        if name not in self.files:
            self.files[name] = self._create_file(name)
        self.files[name].write(data)
