"""Pages and the state of their rows, swept a window at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import MARKS
from ooboost.readers.runtime import one_ahead
from ooboost.resources import Resources
from ooboost.store.layout import Layout
from ooboost.store.mapping import Mapping
from ooboost.store.store import VALUES

# A row's gradients lie in its marks, until its leaves take their place.
ORDER, ROUNDED, MARGINS = "order", "rounded", "margins"

_WORD_BYTES = 8

Extent = tuple[Mapping, int, int]


@dataclass(frozen=True)
class Window:
    """Consecutive pages with one layout."""

    pages: slice
    rows: slice
    layout: Layout
    # The runs of bytes that its pages take, in the codes and in the values.
    extents: dict[str, list[Extent]]


def tree_state_bytes(n_outputs: int, tree_width: int) -> dict[str, int]:
    """For each row, beside its margins."""
    return {ORDER: 2, ROUNDED: 4 * tree_width, MARKS: 8 * n_outputs}


class PagedRows:
    """Row state lies page by page. Within a page, each output's rows follow one another."""

    pages: NDArray[Any]
    windows: Sequence[Window]
    is_all_resident: bool

    def __init__(
        self,
        n_rows: int,
        n_outputs: int,
        row_bytes: dict[str, int],
        resident_bytes: int,
        resources: Resources,
    ) -> None:
        self.n_outputs, self._row_bytes = n_outputs, row_bytes
        self._mappings: dict[str, Mapping] = {}
        self._n_rows, self._resources, self._unclaimed = n_rows, resources, resident_bytes
        self.order = self._map(ORDER, np.uint16)
        self.rounded = self._map(ROUNDED, np.int32)
        self.gradients = self._map(MARKS, np.float32)
        self.margins = self._map(MARGINS, np.float64)

    def _claim(self, n_bytes: int) -> int:
        """How many of them may stay in memory. Earlier claims come first."""
        claimed = min(n_bytes, self._unclaimed)
        self._unclaimed -= claimed
        return claimed

    def _map(self, part: str, dtype: type) -> Any:
        if part not in self._row_bytes:
            return None
        n_bytes = self._row_bytes[part] * self._n_rows
        # Kernels load a whole word at any row, the last included.
        sizes = (n_bytes + _WORD_BYTES, self._claim(n_bytes) + _WORD_BYTES)
        self._mappings[part] = Mapping.scratch(*sizes, self._resources)
        return self._mappings[part].bytes[:n_bytes].view(dtype)

    def sweep(self, *parts: str) -> Iterable[Window]:
        """The windows in turn, with `parts` fetched for the next and released for the last."""
        return self.windows if self.is_all_resident else self._page_through(parts)

    def stretches(self, *parts: str) -> Iterator[tuple[Layout, Iterator[Window]]]:
        """A sweep, with the windows of one layout taken together."""
        return itertools.groupby(self.sweep(*parts), lambda window: window.layout)

    def _page_through(self, parts: tuple[str, ...]) -> Iterator[Window]:
        # Little of the values is read in any one sweep.
        wanted = tuple(part for part in parts if part != VALUES)

        def fetch(window: Window) -> Window:
            for mapping, start, stop in self._extents(window, wanted):
                mapping.fetch(start, stop)
            return window

        with one_ahead(map(fetch, self.windows), len(self.windows) > 1) as fetched:
            for window in fetched:
                yield window
                self._release(window, parts)

    def _release(self, window: Window, parts: tuple[str, ...]) -> None:
        for mapping, start, stop in self._extents(window, parts):
            mapping.release(start, stop)

    def is_resident(self, window: Window, *parts: str) -> bool:
        return all(mapping.is_resident(stop) for mapping, _, stop in self._extents(window, parts))

    def _extents(self, window: Window, parts: tuple[str, ...]) -> Iterator[Extent]:
        for part in parts:
            if part in window.extents:
                yield from window.extents[part]
            elif size := self._row_bytes.get(part):
                yield self._mappings[part], size * window.rows.start, size * window.rows.stop
