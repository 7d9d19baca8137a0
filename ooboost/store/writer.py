"""Bins rows into pages, and writes the pages as segments."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import IO

import numpy as np

from ooboost._ext.binning import Binner
from ooboost.store.bins import Bins
from ooboost.store.encoding import Rows
from ooboost.store.layout import Layout, page_capacity
from ooboost.store.store import CODES, LABELS, WEIGHTS, Segment

# Segments end where a source file does, but small files share one, so that pages stay full.
_LEAST_SEGMENT_ROWS = 1 << 20


class PageWriter:
    def __init__(
        self,
        bins: Bins,
        layout: Layout,
        n_rows: int | None,
        create_file: Callable[[str], IO[bytes]],
        n_threads: int,
    ) -> None:
        self._layout, self._create_file, self._n_threads = layout, create_file, n_threads
        self._binner = Binner(layout.placements, bins.cuts)
        self._page_rows = layout.page_rows(n_rows)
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
        start = 0
        while start < n_rows:
            size = min(n_rows - start, self._page_rows - self._filled)
            columns = [column[start : start + size] for column in rows.columns]
            self._binner.fill(columns, size, self._page, self._filled, self._n_threads)
            start += size
            self._filled += size
            if self._filled == self._page_rows:
                self._end_page()

    def finish(self) -> None:
        self._end_segment()
        for file in self.files.values():
            file.flush()

    def _end_page(self) -> None:
        # A segment's last page is shorter, and so are its tiles.
        capacity = page_capacity(self._filled)
        for start, row_bytes, _, _ in self._layout.tiles.tolist():
            self._write(CODES, self._page[start:].ravel()[: row_bytes * capacity].data)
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
        )
        self.segments.append(segment)
        self._origins = {}

    def _write(self, part: str, data: bytes | memoryview) -> None:
        name = f"{self._volume}.{part}"
        if name not in self.files:
            self.files[name] = self._create_file(name)
        self.files[name].write(data)
