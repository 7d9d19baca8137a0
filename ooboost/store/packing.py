"""Chooses a layout: which features are listed, and which share a byte."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.readers import Sparsity
from ooboost.store.bins import Bins
from ooboost.store.layout import BYTE_CODES, DIGITS, LISTED_TILE, MOST_TILE_BYTES, Layout
from ooboost.store.listing import MAX_PAGE_ENTRIES
from ooboost.store.store import Segment
from ooboost.store.values import VALUE_BYTES

ENTRY_BYTES = 6
_KEY_BYTES = 8
# A listing costs time for every row, so it must save this many bytes a row, or be very wide.
_LEAST_SAVED_BYTES = 16
_MANY_FEATURES = 1024


class Occupancy(NamedTuple):
    """How each feature's rows are spread over its bins."""

    has_missing: NDArray[np.bool_]
    # The bin of its zeros or of its missing values, and at most what share of rows is in another.
    usual_bins: NDArray[np.integer]
    unusual_shares: Floats

    @classmethod
    def like(cls, known: Layout, bins: Bins, sparsity: Sparsity) -> Occupancy:
        """For rows that are yet to be read, so that every feature may have missing values."""
        places = known.placements
        is_listed = places["tile"]["code_bytes"] == LISTED_TILE
        is_mostly_zero = np.where(
            sparsity.is_sparse, sparsity.absent == 0, places["usual"] != places["missing"]
        )
        return cls(
            np.ones_like(is_listed), bins.blank_bins(is_mostly_zero), 1 - is_listed.astype(float)
        )


def pack_layout(bins: Bins, occupancy: Occupancy) -> Layout:
    digits = np.zeros(len(bins.counts), DIGITS)
    digits["radix"] = radixes = np.maximum(1, bins.counts - ~occupancy.has_missing)
    digits["missing"], digits["usual"] = bins.counts - 1, occupancy.usual_bins
    tiled_bytes = np.where(radixes > BYTE_CODES, 2, np.log2(radixes) / 8)
    saved_bytes = tiled_bytes - ENTRY_BYTES * occupancy.unusual_shares
    is_listed = saved_bytes >= 0
    if saved_bytes[is_listed].sum() < _LEAST_SAVED_BYTES and is_listed.sum() < _MANY_FEATURES:
        is_listed[:] = False
    tiled = np.flatnonzero(~is_listed)
    return Layout(
        pack_tiles(dict(zip(tiled.tolist(), radixes[tiled].tolist(), strict=True))), digits, bins
    )


def typical_row_bytes(sparsity: Sparsity) -> int:
    """A row's share of a page, as far as can be told before any is read."""
    return int((~sparsity.is_sparse).sum() + ENTRY_BYTES * sparsity.entries_a_row)


def planned_segment(layout: Layout, occupancy: Occupancy, n_rows: int) -> Segment:
    """About what writing the rows would give."""
    page_rows, sizes = layout.page_rows(n_rows), []
    if len(layout.listed):
        entries_a_row = occupancy.unusual_shares[layout.listed].sum()
        page_rows = max(1, min(page_rows, int(MAX_PAGE_ENTRIES / max(1, entries_a_row))))
        n_entries = page_rows * entries_a_row
        n_bytes = ENTRY_BYTES * n_entries + _KEY_BYTES * min(n_entries, len(layout.listed))
        sizes = [(page_rows, layout.tile_bytes(page_rows) + int(n_bytes))] * (n_rows // page_rows)
        if rest := n_rows % page_rows:
            sizes.append((rest, sizes[0][1] * rest // page_rows))
    return Segment("", 0, 0, 0, n_rows, page_rows, layout, [], sizes)


def with_planned_values(
    segment: Segment, bins: Bins, occupancy: Occupancy, max_bins: int
) -> Segment:
    """A feature that takes nearly all the bins that it may is likely to have more values."""
    is_full = (bins.first_keys >= 0) & (bins.counts > 0.9 * max_bins)
    row_bytes = VALUE_BYTES * occupancy.unusual_shares[is_full].sum()
    sizes = [int(row_bytes * page.n_rows) for page in segment.pages()]
    return dataclasses.replace(segment, value_sizes=sizes)


def pack_tiles(radixes: dict[int, int]) -> list[list[list[int]]]:
    """Lets features with few bins share a byte, so that one addition serves them all."""
    short: list[list[int]] = []
    # Indexed by the largest radix that a bundle can still take.
    by_room: list[list[list[int]]] = [[] for _ in range(BYTE_CODES + 1)]
    long = [feature for feature in radixes if radixes[feature] > BYTE_CODES]
    for feature in sorted(radixes, key=lambda feature: -radixes[feature])[len(long) :]:
        rooms = range(radixes[feature], BYTE_CODES + 1)
        room = next((room for room in rooms if by_room[room]), None)
        bundle = [] if room is None else by_room[room].pop()
        if not bundle:
            short.append(bundle)
        bundle.append(feature)
        by_room[BYTE_CODES // math.prod(radixes[each] for each in bundle)].append(bundle)
    # Neighbours share a tile, so that a thread can search the bins that it has just summed.
    short.sort(key=min)
    n_tiles = -(-len(short) // MOST_TILE_BYTES)
    stops = [len(short) * (index + 1) // n_tiles for index in range(n_tiles)]
    tiles = [short[start:stop] for start, stop in itertools.pairwise([0, *stops])]
    return tiles + [[[each]] for each in long]
