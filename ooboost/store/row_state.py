"""A store's pages and the state of its rows, mapped into memory."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext import holdouts
from ooboost._ext.threads import run_each
from ooboost.blocks import FOLDS, HELD, MARKS, Block, Fold, Result
from ooboost.errors import DataError
from ooboost.objectives import Objective
from ooboost.resources import MIB, Resources, require_disk
from ooboost.store.layout import MAX_PAGE_ROWS, PAGE, page_capacity
from ooboost.store.mapping import FAULT_SPAN, Mapping
from ooboost.store.paging import MARGINS, Extent, PagedRows, Window, tree_state_bytes
from ooboost.store.store import CODES, LABELS, VALUES, WEIGHTS, Segment, Store
from ooboost.store.values import PageValues, split_values

# Ctrl-C is heard between windows, so even resident data is swept in parts.
_WINDOW_BYTES_A_THREAD = 128 * MIB


class Footprint:
    """The bytes that a store and its row state take when mapped."""

    def __init__(
        self,
        segments: Sequence[Segment],
        is_weighted: bool,
        n_outputs: int,
        tree_width: int,
        n_folds: int = 0,
    ) -> None:
        """`tree_width` is 0 where no tree is grown on the rows."""
        self.n_outputs, self.n_rows = n_outputs, sum(each.n_rows for each in segments)
        # Those that a tree grows on, here or elsewhere.
        self.n_all_rows = self.n_rows
        self.n_cells = max(each.layout.n_cells for each in segments)
        self.code_bytes = max(each.layout.row_bytes for each in segments)
        self.n_tiles = max(len(each.layout.tiles) for each in segments)
        self.has_listing = any(len(each.layout.listed) for each in segments)
        row_bytes = tree_state_bytes(n_outputs, tree_width) if tree_width else {}
        row_bytes |= {MARGINS: 8 * n_outputs, LABELS: 8, WEIGHTS: 8 * is_weighted}
        row_bytes[FOLDS], self.n_folds = int(n_folds > 0), n_folds
        self.row_bytes = {part: size for part, size in row_bytes.items() if size}
        state = sum(self.row_bytes.values())
        pages = [page.n_bytes + state * page.n_rows for each in segments for page in each.pages()]
        if values := [size for each in segments for size in each.value_sizes]:
            pages = [page + size for page, size in zip(pages, values, strict=True)]
        self.total, self.page, self.n_pages = sum(pages), max(pages), len(pages)
        # The margins of the folds that wait for their turn.
        self.waiting = max(0, n_folds - 1) * row_bytes[MARGINS] * self.n_rows
        self.total += self.waiting
        self.overhang = 2 * FAULT_SPAN * (len(self.row_bytes) + bool(values))

    def without_rows(self) -> Footprint:
        """For a process that grows the same trees, while others hold the rows."""
        empty = copy.copy(self)
        empty.total = empty.page = empty.overhang = empty.n_pages = 0
        empty.n_cells = empty.code_bytes = 0
        return empty


class RowState(PagedRows):
    def __init__(
        self,
        store: Store,
        footprint: Footprint,
        resident_bytes: int,
        window_bytes: int,
        resources: Resources,
    ) -> None:
        self.store, self.footprint, self._n_threads = store, footprint, resources.n_threads
        self._spots = [(each, page.first_row) for each in store.segments for page in each.pages()]
        self.is_all_resident = resident_bytes >= footprint.total
        if self.is_all_resident:
            window_bytes = _WINDOW_BYTES_A_THREAD * resources.n_threads
        else:
            state_bytes = sum(footprint.row_bytes.values()) * store.n_rows + footprint.waiting
            require_disk(resources.work_dir, min(state_bytes, footprint.total - resident_bytes))
        state = (store.n_rows, footprint.n_outputs, footprint.row_bytes)
        super().__init__(*state, resident_bytes, resources)
        self.folds = self._map(FOLDS, np.uint8)
        self.fold: Fold | None = None
        self._files = {}
        for name in sorted(self.store.files, key=lambda name: name.endswith(VALUES)):
            if name.endswith((CODES, VALUES)):
                size = os.fstat(store.files[name].fileno()).st_size
                self._files[name] = Mapping.of_file(store.files[name], self._claim(size))
        # A tree reads these only once.
        self.labels, self.weights = self._map(LABELS, np.float64), self._map(WEIGHTS, np.float64)
        self._margins_by_fold = [(self.margins, self._mappings[MARGINS])]
        for _ in range(1, footprint.n_folds):
            self._margins_by_fold.append((self._map(MARGINS, np.float64), self._mappings[MARGINS]))
        self._mappings[MARGINS] = self._margins_by_fold[0][1]
        n_pages = max(1, window_bytes // footprint.page)
        if n_pages > resources.n_threads:
            n_pages -= n_pages % resources.n_threads
        self.pages, self.windows = _lay_out(self.store, self._files, n_pages)

        self._codes = [
            (self._files[f"{each.volume}.{CODES}"], page.offset, page.offset + page.n_bytes)
            for each in store.segments
            for page in each.pages()
        ]

    def turn_to(self, fold: Fold) -> None:
        self.fold, (self.margins, self._mappings[MARGINS]) = (
            fold,
            self._margins_by_fold[fold.number],
        )

    def extents(self, pages: slice, part: str) -> list[Extent]:
        """The bytes of any pages. Each has its own run of codes."""
        if part == CODES:
            return self._codes[pages]
        own, size = self.pages[pages], self._row_bytes.get(part)
        start, stop = int(own["first_row"][0]), int(own["first_row"][-1] + own["n_rows"][-1])
        return [(self._mappings[part], size * start, size * stop)] if size else []

    def blocks(self, *extras: str) -> Iterator[Block]:
        """Each page's rows, as views that last until the next is taken."""
        for pages in self._block_windows(extras):
            if extras == (HELD,) and self.fold is not None:
                yield from self._held_rows(self.pages[pages.start : pages.stop], self.fold.held)
                continue
            for page in pages:
                yield from self._masked(page, extras)

    def _held_rows(self, pages: NDArray[Any], held: int) -> Iterator[Block]:
        """As `_masked` gives them, but with few calls, since every round asks for these."""
        counts = holdouts.count_held(pages, self.folds, held)
        stops, first = np.cumsum(counts), 0
        while first < len(pages):
            run = slice(
                first, np.searchsorted(stops, stops[first] - counts[first] + MAX_PAGE_ROWS, "right")
            )
            if counts[run].any():
                state = (self.margins, self.labels, self.weights, self.n_outputs, self._n_threads)
                lines = holdouts.copy_held(pages[run], counts[run], self.folds, held, *state)
                labels, *weights = lines[self.n_outputs :]
                yield Block(lines[: self.n_outputs], labels, *(weights or [None]))
            first = run.stop

    def each_block(self, work: Callable[[list[Block]], Result], *extras: str) -> list[Result]:
        """Threads share the pages. One that has no row to show has no block."""
        return self._each_page(lambda page: work(self._masked(page, extras)), extras)

    def _each_page(self, work: Callable[[int], Result], extras: Sequence[str]) -> list[Result]:
        windows = self._block_windows(extras)
        return [each for pages in windows for each in run_each(work, pages, self._n_threads)]

    def _block_windows(self, extras: Sequence[str]) -> Iterator[range]:
        for window in self.sweep(MARGINS, LABELS, WEIGHTS, FOLDS, *extras):
            yield range(window.pages.start, window.pages.stop)

    def _masked(self, page: int, extras: Sequence[str]) -> list[Block]:
        block, fold = self._block(page, extras), self.fold
        if fold is None:
            return [block]
        if HELD in extras:
            rows = np.flatnonzero(block.folds == fold.held)
            return [block._replace(folds=None).take(rows)] if len(rows) else []
        weights: Any = 1.0 if block.weights is None else block.weights
        return [block._replace(weights=fold.trains_on(block.folds) * weights)]

    def _block(self, page: int, extras: Sequence[str]) -> Block:
        _, _, start, n_rows, _ = self.pages[page].item()
        rows, (segment, first) = slice(start, start + n_rows), self._spots[page]
        outputs = slice(start * self.n_outputs, rows.stop * self.n_outputs)
        own = {
            part: self.store.read_numbers(segment, part, first, n_rows)
            for part in extras
            if part in self.store.number_parts
        }
        if MARKS in extras:
            pairs = self.gradients.view(np.int32).reshape(-1, 2)
            own[MARKS] = pairs[outputs].reshape(-1, n_rows, 2)
        if self.folds is not None:
            own[FOLDS] = self.folds[rows]
        margins = self.margins[outputs].reshape(-1, n_rows)
        weights = None if self.weights is None else self.weights[rows]
        return Block(
            margins, self.labels[rows], weights, **own, first_row=self.store.n_before + start
        )

    def page_values(self) -> Iterator[PageValues]:
        for segment in self.store.segments:
            mapping = self._files[f"{segment.volume}.{VALUES}"]
            for start, stop in segment.value_extents():
                yield split_values(mapping.bytes[start:stop])
                mapping.release(start, stop)

    def load_labels(self, objective: Objective) -> None:
        store = self.store

        def load(page: int) -> None:
            block, (segment, start) = self._block(page, ()), self._spots[page]
            labels = objective.encode(store.read_numbers(segment, LABELS, start, len(block.labels)))
            # Kernels index by class.
            if objective.classes and not 0 <= labels.min() <= labels.max() < len(objective.classes):
                raise store.damaged(LABELS)
            is_unfit, needs = objective.loss.unfit_labels(labels)
            if is_unfit.any():
                row = int(is_unfit.argmax())
                raise DataError(
                    f"{store.path}, row {block.first_row + row + 1:,}: the target has "
                    f"{labels[row]:g}, and needs {needs}."
                )
            block.labels[:] = labels
            if block.weights is not None:
                block.weights[:] = store.read_numbers(segment, WEIGHTS, start, len(labels))

        self._each_page(load, ())


def _lay_out(
    store: Store, files: dict[str, Mapping], window_pages: int
) -> tuple[NDArray[Any], list[Window]]:
    pages: list[tuple[int, ...]] = []
    windows = []
    for layout, run in itertools.groupby(store.segments, lambda segment: segment.layout):
        spots = [
            (segment, *pair)
            for segment in run
            for pair in itertools.zip_longest(segment.pages(), segment.value_extents())
        ]
        for start in range(0, len(spots), window_pages):
            first = len(pages)
            extents: dict[str, list[Extent]] = {CODES: [], VALUES: []}
            for segment, page, values in spots[start : start + window_pages]:
                codes = (page.offset, page.offset + page.n_bytes)
                addresses = [
                    _extend(extents[part], files[f"{segment.volume}.{part}"], *own) if own else 0
                    for part, own in ((CODES, codes), (VALUES, values))
                ]
                row = segment.first_row + page.first_row
                pages.append((*addresses, row, page.n_rows, page_capacity(page.n_rows)))
            rows = slice(pages[first][2], row + page.n_rows)
            windows.append(Window(slice(first, len(pages)), rows, layout, extents))
    return np.array(pages, PAGE), windows


def _extend(extents: list[Extent], mapping: Mapping, start: int, stop: int) -> int:
    """Adds a run of bytes, and returns its address."""
    follows = extents and extents[-1][::2] == (mapping, start)
    extents.append((mapping, extents.pop()[1] if follows else start, stop))
    return mapping.address + start
