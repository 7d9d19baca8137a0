"""A store's pages and the state of its rows, mapped in and swept a window at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.objectives import Block, Objective
from ooboost.resources import MIB, Resources, require_disk
from ooboost.store.layout import PAGE, Layout, page_capacity
from ooboost.store.mapping import FAULT_SPAN, Mapping
from ooboost.store.store import CODES, LABELS, WEIGHTS, Segment, Store

ORDER, GRADIENTS, MARGINS = "order", "gradients", "margins"

# Ctrl-C is heard between windows, so even resident data is swept in parts.
_WINDOW_BYTES_A_THREAD = 128 * MIB


@dataclass(frozen=True)
class Window:
    """Consecutive pages with one layout."""

    pages: slice
    rows: slice
    layout: Layout
    # The runs of bytes that its pages take.
    codes: list[tuple[Mapping, int, int]]


class Footprint:
    """The bytes that a store and its row state take when mapped."""

    def __init__(
        self, segments: Sequence[Segment], is_weighted: bool, n_outputs: int, grows_trees: bool
    ) -> None:
        self.n_outputs, self.n_rows = n_outputs, sum(each.n_rows for each in segments)
        self.n_cells = max(each.layout.n_cells for each in segments)
        # What is written most comes first, and has the first claim on memory.
        row_bytes = {
            ORDER: 2 * grows_trees,
            GRADIENTS: 8 * n_outputs * grows_trees,
            MARGINS: 8 * n_outputs,
            LABELS: 8,
            WEIGHTS: 8 * is_weighted,
        }
        self.row_bytes = {part: size for part, size in row_bytes.items() if size}
        state = sum(self.row_bytes.values())
        pages = [page.n_bytes + state * page.n_rows for each in segments for page in each.pages()]
        self.total, self.page, self.n_pages = sum(pages), max(pages), len(pages)
        self.overhang = 2 * FAULT_SPAN * len(self.row_bytes)


class RowState:
    """Row state lies page by page. Within a page, each output's rows follow one another."""

    def __init__(
        self,
        store: Store,
        footprint: Footprint,
        resident_bytes: int,
        window_bytes: int,
        resources: Resources,
    ) -> None:
        self.store, self.n_outputs = store, footprint.n_outputs
        self._row_bytes = footprint.row_bytes
        self._mappings: dict[str, Mapping] = {}
        self._is_all_resident = resident_bytes >= footprint.total
        if self._is_all_resident:
            window_bytes = _WINDOW_BYTES_A_THREAD * resources.n_threads
        else:
            state_bytes = sum(self._row_bytes.values()) * self.store.n_rows
            require_disk(resources.work_dir, state_bytes - resident_bytes)
        for part, size in self._row_bytes.items():
            n_bytes = size * self.store.n_rows
            self._mappings[part] = Mapping.scratch(n_bytes, resident_bytes, resources)
            resident_bytes = max(0, resident_bytes - n_bytes)
        volumes = {}
        for volume in dict.fromkeys(segment.volume for segment in self.store.segments):
            volumes[volume] = Mapping.of_file(self.store.files[f"{volume}.{CODES}"], resident_bytes)
            resident_bytes = max(0, resident_bytes - len(volumes[volume].bytes))
        n_pages = max(1, window_bytes // footprint.page)
        if n_pages > resources.n_threads:
            n_pages -= n_pages % resources.n_threads
        self.pages, self.windows = _lay_out(self.store, volumes, n_pages)

        self.order = self._view(ORDER, np.uint16)
        self.gradients = self._view(GRADIENTS, np.float32)
        self.margins = self._view(MARGINS, np.float64)
        self.labels = self._view(LABELS, np.float64)
        self.weights = self._view(WEIGHTS, np.float64)

    def _view(self, part: str, dtype: type) -> Any:
        return self._mappings[part].bytes.view(dtype) if part in self._mappings else None

    def sweep(self, *parts: str) -> Iterable[Window]:
        """The windows in turn, with `parts` prefetched for the next and released for the last."""
        return self.windows if self._is_all_resident else self._page_through(parts)

    def _page_through(self, parts: tuple[str, ...]) -> Iterator[Window]:
        for window, following in itertools.zip_longest(self.windows, self.windows[1:]):
            for mapping, start, stop in self._extents(following, parts) if following else ():
                mapping.prefetch(start, stop)
            yield window
            for mapping, start, stop in self._extents(window, parts):
                mapping.release(start, stop)

    def is_resident(self, window: Window, *parts: str) -> bool:
        return all(mapping.is_resident(stop) for mapping, _, stop in self._extents(window, parts))

    def _extents(
        self, window: Window, parts: tuple[str, ...]
    ) -> Iterator[tuple[Mapping, int, int]]:
        for part in parts:
            if part == CODES:
                yield from window.codes
            elif size := self._row_bytes.get(part):
                yield self._mappings[part], size * window.rows.start, size * window.rows.stop

    def blocks(self) -> Iterator[Block]:
        """Each page's margins, labels and weights, as views that last until the next is taken."""
        for window in self.sweep(MARGINS, LABELS, WEIGHTS):
            for _, start, n_rows, _ in self.pages[window.pages].tolist():
                stop = start + n_rows
                margins = self.margins[start * self.n_outputs : stop * self.n_outputs]
                weights = None if self.weights is None else self.weights[start:stop]
                yield Block(margins.reshape(-1, n_rows), self.labels[start:stop], weights)

    def load_labels(self, objective: Objective) -> None:
        pages = ((each, *page[2:]) for each in self.store.segments for page in each.pages())
        for block, (segment, start, n_rows) in zip(self.blocks(), pages, strict=True):
            labels = objective.encode(self.store.read_numbers(segment, LABELS, start, n_rows))
            # Kernels index by class.
            if objective.classes and not 0 <= labels.min() <= labels.max() < len(objective.classes):
                raise self.store.damaged(LABELS)
            block.labels[:] = labels
            if block.weights is not None:
                block.weights[:] = self.store.read_numbers(segment, WEIGHTS, start, n_rows)


def _lay_out(
    store: Store, volumes: dict[str, Mapping], window_pages: int
) -> tuple[NDArray[Any], list[Window]]:
    pages: list[tuple[int, int, int, int]] = []
    windows = []
    for layout, run in itertools.groupby(store.segments, lambda segment: segment.layout):
        spots = [(segment, spot) for segment in run for spot in segment.pages()]
        for start in range(0, len(spots), window_pages):
            first = len(pages)
            extents: list[tuple[Mapping, int, int]] = []
            for segment, (offset, n_bytes, first_row, n_rows) in spots[
                start : start + window_pages
            ]:
                codes, stop = volumes[segment.volume], offset + n_bytes
                row = segment.first_row + first_row
                pages.append((codes.address + offset, row, n_rows, page_capacity(n_rows)))
                if extents and extents[-1][::2] == (codes, offset):
                    offset = extents.pop()[1]
                extents.append((codes, offset, stop))
            rows = slice(pages[first][1], row + n_rows)
            windows.append(Window(slice(first, len(pages)), rows, layout, extents))
    return np.array(pages, PAGE), windows
