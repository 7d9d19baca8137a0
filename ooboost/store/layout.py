"""How a segment's bins lie in its pages: one tile of codes after another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ooboost._ext.routes import MOST_TILE_BYTES, TILE
from ooboost.store.bins import Bins

MAX_PAGE_ROWS = 65536
BYTE_CODES = 256
# Wide tables get shorter pages, since a whole page must fit the memory budget.
MAX_PAGE_BYTES = 16 << 20

# These mirror the structs in ext/pages.pxd.
PAGE = np.dtype([("address", "u8"), ("first_row", "i8"), ("n_rows", "i4"), ("capacity", "i4")])
_PLACEMENT_NUMBERS = ("offset", "divisor", "radix", "n_codes", "first_cell", "first_bin", "n_bins")
PLACEMENT = np.dtype([("tile", TILE), *((name, "i4") for name in _PLACEMENT_NUMBERS)])

# The features that share a code, each with its radix, from the lowest digit up.
Bundle = Sequence[tuple[int, int]]


class Layout:
    """A tile holds up to eight one-byte codes of each row, or one two-byte code."""

    def __init__(self, tiles: Sequence[Sequence[Bundle]], bins: Bins) -> None:
        self.bundles_by_tile = tiles
        self.tiles = np.zeros(len(tiles), TILE)
        self.placements = np.zeros(len(bins.counts), PLACEMENT)
        self.row_bytes = self.n_cells = 0
        for index, bundles in enumerate(tiles):
            code_bytes = 1 if count_codes(bundles[0]) <= BYTE_CODES else 2
            self.tiles[index] = (
                self.row_bytes,
                code_bytes * len(bundles),
                code_bytes,
                self.n_cells,
            )
            self.row_bytes += code_bytes * len(bundles)
            for offset, bundle in enumerate(bundles):
                divisor, n_codes = 1, count_codes(bundle)
                for feature, radix in bundle:
                    self.placements[feature] = (
                        *(self.tiles[index], offset, divisor, radix, n_codes),
                        *(self.n_cells, bins.starts[feature], bins.counts[feature]),
                    )
                    divisor *= radix
                self.n_cells += max(BYTE_CODES, n_codes)

    def page_rows(self, n_rows: int | None) -> int:
        """Pages of equal size, where the row count is known, keep the threads equally busy."""
        most = max(1024, min(MAX_PAGE_ROWS, MAX_PAGE_BYTES // self.row_bytes))
        return most if n_rows is None else -(-n_rows // -(-n_rows // most))

    def page_bytes(self, n_rows: int) -> int:
        return self.row_bytes * page_capacity(n_rows)


def page_capacity(n_rows: int) -> int:
    """Tiles start on a cache line, and have room after them to load a whole word at any row."""
    return -(-(n_rows + MOST_TILE_BYTES) // 64) * 64


def pack_layout(bins: Bins, has_missing: Sequence[bool]) -> Layout:
    """Lets features with few bins share a byte, so that one addition serves them all."""
    radixes = [
        max(1, int(count) - (not missing))
        for count, missing in zip(bins.counts, has_missing, strict=True)
    ]
    bundles: list[list[tuple[int, int]]] = []
    # Indexed by the largest radix that a bundle can still take.
    by_room: list[list[list[tuple[int, int]]]] = [[] for _ in range(BYTE_CODES + 1)]
    for feature in sorted(range(len(radixes)), key=lambda feature: -radixes[feature]):
        radix = radixes[feature]
        room = next((room for room in range(radix, BYTE_CODES + 1) if by_room[room]), None)
        bundle = [] if room is None else by_room[room].pop()
        if not bundle:
            bundles.append(bundle)
        bundle.append((feature, radix))
        by_room[BYTE_CODES // count_codes(bundle)].append(bundle)
    short = [bundle for bundle in bundles if count_codes(bundle) <= BYTE_CODES]
    n_tiles = -(-len(short) // MOST_TILE_BYTES)
    tiles = [short[index::n_tiles] for index in range(n_tiles)]
    return Layout(tiles + [[each] for each in bundles if count_codes(each) > BYTE_CODES], bins)


def count_codes(bundle: Bundle) -> int:
    n_codes = 1
    for _, radix in bundle:
        n_codes *= radix
    return n_codes
