"""A copy of a store with shadows: features that are spread like its own, and mean nothing."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.survey import hash_rows
from ooboost.resources import Resources, require_disk, writing_to
from ooboost.store.bins import Bins
from ooboost.store.layout import BYTE_CODES, DIGITS, Bundle, Layout, page_capacity
from ooboost.store.packing import pack_tiles
from ooboost.store.store import CODES, VALUES, Segment, Store

_DRAWS = 1 << 16


class Shadows:
    """Each has the bins of one of the features, and about as many rows in each of them."""

    def __init__(self, store: Store, counts: NDArray[np.int64], sources: list[int]) -> None:
        """`counts` has the rows in each of the store's bins, and `sources` each one's feature."""
        bins = store.bins
        self._features = tuple(
            dataclasses.replace(store.schema.features[source], name=f"\0{number}")
            for number, source in enumerate(sources)
        )
        self._cuts = [bins.cuts_of(each) for each in sources if not bins.is_categorical[each]]
        self._digits = np.zeros(len(sources), DIGITS)
        self._digits["radix"] = radixes = bins.counts[sources]
        self._digits["missing"] = radixes - 1
        self._tiles = pack_tiles(dict(enumerate(radixes.tolist())))
        self._row_bytes = sum(map(len, self._tiles)) + int((radixes > BYTE_CODES).sum())
        self._below = [np.cumsum(counts[bins.starts[at] : bins.starts[at + 1]]) for at in sources]

    def beside(self, store: Store, key: int, resources: Resources) -> Store:
        """The shadows come after its features, and are drawn by `key`. It has no raw numbers."""
        features = store.schema.features + self._features
        cut_counts = np.r_[store.bins.cut_counts, list(map(len, self._cuts))].astype(np.int64)
        bins = Bins(features, np.concatenate([store.bins.cuts, *self._cuts]), cut_counts)
        layouts = {
            each: self._widen(each, bins, store.positions)
            for each in {segment.layout for segment in store.segments}
        }
        n_bytes = sum(each.codes_bytes for each in store.segments) + self._row_bytes * store.n_rows
        require_disk(resources.work_dir, n_bytes)
        codes = {f"{each.volume}.{CODES}" for each in store.segments}
        files = {name: resources.scratch_file() for name in codes}
        segments: list[Segment] = []
        with writing_to(resources.work_dir):
            for segment in store.segments:
                file = files[f"{segment.volume}.{CODES}"]
                wider = dataclasses.replace(segment, layout=layouts[segment.layout], value_sizes=())
                sizes = [
                    (n, own + self._row_bytes * page_capacity(n)) for n, own in segment.page_sizes
                ]
                segments.append(
                    dataclasses.replace(wider, codes_offset=file.tell(), page_sizes=sizes)
                )
                file.writelines(self._pages(store, segment, key))
                file.flush()
        schema = dataclasses.replace(store.schema, features=features)
        shadowed = Store(schema, bins, store.coverage, segments, files, store.settings)
        # Closing it must leave these open.
        shared = {
            name: each for name, each in store.files.items() if not name.endswith((CODES, VALUES))
        }
        shadowed.files, shadowed.path = shared | files, store.path
        return shadowed

    def _widen(self, layout: Layout, bins: Bins, kept: NDArray[np.intp]) -> Layout:
        """Their tiles go first, since a listing must be last."""
        first = len(layout.digits)
        tiles = [[[first + each for each in bundle] for bundle in tile] for tile in self._tiles]
        kept = np.r_[kept, first + np.arange(len(self._digits))]
        return Layout(
            [*tiles, *layout.bundles_by_tile], np.r_[layout.digits, self._digits], bins, kept
        )

    def _pages(self, store: Store, segment: Segment, key: int) -> Iterator[bytes]:
        file = store.files[f"{segment.volume}.{CODES}"].fileno()
        for page in segment.pages():
            for tile in self._tiles:
                yield self._draw_tile(tile, key, segment.first_row + page.first_row, page.n_rows)
            yield os.pread(file, page.n_bytes, page.offset)

    def _draw_tile(self, tile: Sequence[Bundle], key: int, first_row: int, n_rows: int) -> bytes:
        dtype = np.uint8 if len(self._below[tile[0][0]]) <= BYTE_CODES else np.uint16
        codes = np.zeros((len(tile), page_capacity(n_rows)), dtype)
        for own, bundle in zip(codes, tile, strict=True):
            divisor = 1
            for shadow in bundle:
                below = self._below[shadow]
                shares = np.diff(np.rint(below / below[-1] * _DRAWS).astype(np.intp), prepend=0)
                by_draw = np.repeat((np.arange(len(below)) * divisor).astype(dtype), shares)
                draws = hash_rows((key + shadow) % 2**64, first_row, n_rows).view(np.uint16)[::4]
                own[:n_rows] += by_draw.take(draws)
                divisor *= len(below)
        return codes.T.tobytes()
