"""Where each node's rows are in each page's order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import routes
from ooboost.resources import Resources
from ooboost.store.mapping import Mapping

# Mirrors Span in ext/partition.pxd.
SPAN = np.dtype([("start", "i4"), ("stop", "i4")])
# A table that outgrows its memory is gone through this many pages at a time.
PAGES_AT_ONCE = 16


class SpanTable:
    """`spans` is [page, node]. With many pages and a deep tree, it moves to a file."""

    def __init__(self, n_pages: int, resident_bytes: int, resources: Resources) -> None:
        self._resident_bytes, self._resources = resident_bytes, resources
        self._mapping = Mapping.scratch(n_pages * SPAN.itemsize, 1 << 62, resources)
        self.spans: NDArray[Any] = self._mapping.bytes.view(SPAN).reshape(n_pages, 1)
        self.is_resident = True

    def reserve(self, n_nodes: int) -> None:
        if n_nodes <= self.spans.shape[1]:
            return
        (n_pages, capacity), old, old_spans = self.spans.shape, self._mapping, self.spans
        n_bytes = n_pages * max(n_nodes, capacity * 3 // 2) * SPAN.itemsize
        self.is_resident = n_bytes + old_spans.nbytes <= self._resident_bytes
        self._mapping = Mapping.scratch(n_bytes, n_bytes * self.is_resident, self._resources)
        self.spans = self._mapping.bytes.view(SPAN).reshape(n_pages, -1)
        for pages in self.runs(slice(0, n_pages)):
            self.spans[pages, :capacity] = old_spans[pages]
            old.release(pages.start * old_spans.strides[0], pages.stop * old_spans.strides[0])

    def runs(self, pages: slice) -> Iterable[slice]:
        """The pages in turn, in runs that are released once they have been used."""
        return [pages] if self.is_resident else self._page_through(pages)

    def _page_through(self, pages: slice) -> Iterable[slice]:
        step, stride = PAGES_AT_ONCE * self._resources.n_threads, self.spans.strides[0]
        for start in range(pages.start, pages.stop, step):
            stop = min(pages.stop, start + step)
            yield slice(start, stop)
            self._mapping.release(start * stride, stop * stride)

    def count_rows(self, nodes: NDArray[np.int32]) -> NDArray[np.int64]:
        counts = np.zeros(len(nodes), np.int64)
        for pages in self.runs(slice(0, len(self.spans))):
            routes.count_rows(self.spans[pages], nodes, counts)
        return counts
