"""Keeps rows on the GPU as far as its budget goes, and streams the rest through it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.copying import copy_runs
from ooboost.blocks import FOLDS, MARKS
from ooboost.errors import ResourceError
from ooboost.growing.cuda.device import Device
from ooboost.readers.runtime import one_ahead
from ooboost.resources import MIB, Resources, format_size
from ooboost.store.layout import MAX_PAGE_ROWS, Layout
from ooboost.store.paging import MARGINS, ORDER
from ooboost.store.row_state import RowState
from ooboost.store.store import CODES, LABELS, WEIGHTS

# These mirror kernels.cu. There, the rows' order holds their nodes instead.
PAGE = np.dtype(
    [
        *((name, "i8") for name in ("offset", "first_row", "start")),
        ("n_rows", "i4"),
        ("capacity", "i4"),
    ]
)
BLOCKS_A_PAGE = MAX_PAGE_ROWS // 4096
MOST_BUILDS = 2304
# A chunk's pages, its list of rows and the cursors into that, and the parts that the host has too.
PAGES, LIST, CURSORS = "pages", "list", "cursors"
PARTS = (CODES, ORDER, MARKS, MARGINS, LABELS, WEIGHTS, FOLDS)

# While the host fills one, the bus empties another, and the third's kernels run.
_N_LANES = 3
# A lane has room for the largest of each part, which need not be of one chunk.
_CHUNKS_OF_ROOM = 2 * _N_LANES
_LARGEST_CHUNK = 128 * MIB
_MOST_PAGES = 1 << 15


@dataclass(frozen=True)
class Chunk:
    """Consecutive pages with one layout, which each kernel takes in one launch."""

    pages: slice
    layout: Layout
    records: NDArray[Any]
    sizes: dict[str, int]

    @property
    def n_rows(self) -> int:
        return int(self.records["start"][-1] + self.records["n_rows"][-1])


def staging_memory(page_bytes: int, resources: Resources) -> int:
    """Of the host, for the chunks on their way."""
    return _CHUNKS_OF_ROOM * max(_chunk_limit(resources), page_bytes)


def _chunk_limit(resources: Resources) -> int:
    return min(_LARGEST_CHUNK, resources.memory // 8 // _CHUNKS_OF_ROOM)


class DeviceRows:
    """The host's state is current for the streamed chunks. For the others, see `fetch`."""

    def __init__(self, device: Device, state: RowState, budget: int, resources: Resources) -> None:
        self._device, self._state = device, state
        layouts = [window.layout for window in state.windows for _ in state.pages[window.pages]]
        sizes = [sum(self._sizes(slice(at, at + 1)).values()) for at in range(len(layouts))]
        step = max(*sizes, min(_chunk_limit(resources), budget // (_CHUNKS_OF_ROOM + 1)))
        room = budget if sum(sizes) <= budget else budget - _CHUNKS_OF_ROOM * step
        if room < 0:
            raise ResourceError(
                f"The GPU's budget is {format_size(-room)} too small for these rows. Raise "
                "device_memory, or lower max_depth or max_leaves."
            )
        n_resident = int(np.searchsorted(np.cumsum(sizes), room, "right"))
        resident = self._cut(range(n_resident), layouts, sizes, room)
        self._streamed = self._cut(range(n_resident, len(layouts)), layouts, sizes, step)
        self._resident = [(chunk, _allocate(device, chunk.sizes)) for chunk in resident]
        for chunk, buffers in self._resident:
            buffers[PAGES].set(chunk.records.view(np.uint8))
        self._copy(PARTS, to_device=True)
        self._lanes = [
            _Lane(device, state, self._streamed, resources.n_threads)
            for _ in self._streamed[:_N_LANES]
        ]
        self.layouts = list(dict.fromkeys(layouts))
        # The parts in which one side is ahead of the other.
        self._newer_on_device: set[str] = set()
        self._newer_on_host: set[str] = set()

    def _sizes(self, pages: slice) -> dict[str, int]:
        state = self._state
        sizes = {part: sum(b - a for _, a, b in state.extents(pages, part)) for part in PARTS}
        own = state.pages[pages]
        return sizes | {
            PAGES: PAGE.itemsize * len(own),
            LIST: 4 * int(own["n_rows"].sum()),
            CURSORS: 4 * MOST_BUILDS,
        }

    def _cut(
        self, pages: range, layouts: Sequence[Layout], sizes: Sequence[int], most: int
    ) -> list[Chunk]:
        firsts: list[int] = []
        size = 0
        for page in pages:
            is_full = not firsts or size + sizes[page] > most or page - firsts[-1] == _MOST_PAGES
            if is_full or layouts[page] is not layouts[page - 1]:
                firsts.append(page)
                size = 0
            size += sizes[page]
        bounds = itertools.pairwise([*firsts, pages.stop])
        return [self._chunk(slice(first, stop), layouts[first]) for first, stop in bounds]

    def _chunk(self, pages: slice, layout: Layout) -> Chunk:
        own = self._state.pages[pages]
        records = np.zeros(len(own), PAGE)
        for name in ("first_row", "n_rows", "capacity"):
            records[name] = own[name]
        records["start"] = own["first_row"] - own["first_row"][0]
        sizes = [stop - start for _, start, stop in self._state.extents(pages, CODES)]
        records["offset"] = np.cumsum(sizes) - sizes
        return Chunk(pages, layout, records, self._sizes(pages))

    def fetch(self, parts: Collection[str]) -> None:
        """Brings the host's state up to date, for work there that may change those parts."""
        self._copy(self._newer_on_device.intersection(parts), to_device=False)
        self._newer_on_device.difference_update(parts)
        self._newer_on_host.update(parts)

    def _copy(self, parts: Collection[str], to_device: bool) -> None:
        """A page at a time, so that the host's budget holds."""
        for (chunk, buffers), part in itertools.product(self._resident, parts):
            done = 0
            for page in range(chunk.pages.start, chunk.pages.stop):
                for mapping, start, stop in self._state.extents(slice(page, page + 1), part):
                    own, host = buffers[part][done : done + stop - start], mapping.bytes[start:stop]
                    own.set(host) if to_device else own.get(out=host)
                    mapping.release(start, stop)
                    done += stop - start

    def sweep(
        self, layout: Layout | None, reads: Collection[str], writes: Collection[str]
    ) -> Iterator[tuple[Chunk, dict[str, Any]]]:
        """Yields the chunks of one layout or of all, each while its kernels' stream is current."""
        self._copy(self._newer_on_host.intersection(reads), to_device=True)
        self._newer_on_host.difference_update(reads, writes)
        self._newer_on_device.update(writes)
        yield from (
            (chunk, buffers) for chunk, buffers in self._resident if layout in (None, chunk.layout)
        )
        if chunks := [chunk for chunk in self._streamed if layout in (None, chunk.layout)]:
            yield from self._stream(chunks, reads, writes)

    def _stream(
        self, chunks: Sequence[Chunk], reads: Collection[str], writes: Collection[str]
    ) -> Iterator[tuple[Chunk, dict[str, Any]]]:
        def fetch(chunk: Chunk) -> Chunk:
            for part in reads:
                for mapping, start, stop in self._state.extents(chunk.pages, part):
                    mapping.fetch(start, stop)
            return chunk

        # The lanes' streams do not wait for what the caller has set up on this one.
        self._device.synchronize()
        with one_ahead(map(fetch, chunks), not self._state.is_all_resident) as fetched:
            for lane, chunk in zip(itertools.cycle(self._lanes), fetched, strict=False):
                lane.send(chunk, reads)
                previous = self._device.use(lane.stream)
                try:
                    yield chunk, lane.buffers
                finally:
                    self._device.use(previous)
                lane.ask_back(chunk, writes)
        for lane in self._lanes:
            lane.finish()


class _Lane:
    """One chunk's way to the GPU and back."""

    def __init__(
        self, device: Device, state: RowState, chunks: Sequence[Chunk], n_threads: int
    ) -> None:
        self._state, self._n_threads, self.stream = state, n_threads, device.stream()
        sizes = {part: max(chunk.sizes[part] for chunk in chunks) for part in chunks[0].sizes}
        self.buffers = _allocate(device, sizes)
        self._pinned = {part: device.pinned(sizes[part]) for part in (PAGES, *PARTS) if sizes[part]}
        self._expected: tuple[Chunk, Collection[str]] | None = None

    def send(self, chunk: Chunk, parts: Collection[str]) -> None:
        self.finish()
        self._pinned[PAGES][: chunk.sizes[PAGES]] = chunk.records.view(np.uint8)
        self._stage(chunk, parts, to_host=False)
        for part in (PAGES, *parts):
            if size := chunk.sizes[part]:
                self.buffers[part][:size].set(self._pinned[part][:size], stream=self.stream)

    def ask_back(self, chunk: Chunk, parts: Collection[str]) -> None:
        self._expected = (chunk, parts)
        for part in parts:
            size = chunk.sizes[part]
            self.buffers[part][:size].get(
                self.stream, out=self._pinned[part][:size], blocking=False
            )

    def finish(self) -> None:
        self.stream.synchronize()
        if expected := self._expected:
            self._expected = None
            self._stage(*expected, to_host=True)

    def _stage(self, chunk: Chunk, parts: Collection[str], to_host: bool) -> None:
        extents, runs = [], []
        for part in (each for each in parts if chunk.sizes[each]):
            pinned = self._pinned[part].ctypes.data
            for mapping, start, stop in self._state.extents(chunk.pages, part):
                host = mapping.address + start
                runs.append(
                    (host, pinned, stop - start) if to_host else (pinned, host, stop - start)
                )
                extents.append((mapping, start, stop))
                pinned += stop - start
        copy_runs(np.array(runs, np.int64), self._n_threads)
        for mapping, start, stop in extents:
            mapping.release(start, stop)


def _allocate(device: Device, sizes: dict[str, int]) -> dict[str, Any]:
    return {part: device.zeros(size) for part, size in sizes.items()}
