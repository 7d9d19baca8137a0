"""How a segment's bins lie in its pages: one tile of codes after another, and then a listing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.routes import LISTED_TILE, MOST_TILE_BYTES, TILE
from ooboost.store.bins import Bins

MAX_PAGE_ROWS = 65536
BYTE_CODES = 256
# Wide tables get shorter pages, since a whole page must fit the memory budget.
MAX_PAGE_BYTES = 16 << 20
# With fewer rows each, threads do better to share one page by its columns.
_LEAST_SHARED_ROWS = 8192

# These mirror the structs in ext/pages.pxd.
PAGE = np.dtype(
    [("address", "u8"), ("values", "u8"), ("first_row", "i8"), ("n_rows", "i4"), ("capacity", "i4")]
)
_PLACEMENT_NUMBERS = (
    *("offset", "divisor", "radix", "n_codes", "first_cell", "first_bin", "n_bins", "missing"),
    "usual",
)
PLACEMENT = np.dtype([("tile", TILE), *((name, "i4") for name in _PLACEMENT_NUMBERS)])

# What a layout says of each feature, beside which tile it is in. See `Placement` in pages.pxd.
DIGITS = np.dtype([("radix", "<i4"), ("missing", "<i4"), ("usual", "<i4")])

# The features that share a code, from the lowest digit up.
Bundle = Sequence[int]


class Layout:
    """A tile holds up to eight one-byte codes of each row, or one two-byte code.

    The features that are in no tile are listed.
    """

    def __init__(
        self,
        tiles: Sequence[Sequence[Bundle]],
        digits: NDArray[np.void],
        bins: Bins,
        kept: NDArray[np.intp] | slice = slice(None),
    ) -> None:
        """`bins` may be those of only the `kept` features. The others then have no bins."""
        self.bundles_by_tile, self.digits = tiles, digits
        self._places = places = np.zeros(len(digits), PLACEMENT)
        for name in ("radix", "missing", "usual"):
            places[name] = digits[name]
        places["first_bin"][kept], places["n_bins"][kept] = bins.starts[:-1], bins.counts
        self.row_bytes = self.n_cells = 0
        self._tiles: list[tuple[int, int, int, int]] = []
        for bundles in tiles:
            self._place_tile(bundles)
        self.listed = np.flatnonzero(places["divisor"] == 0)
        if len(self.listed):
            self._place_listing()
        self.tiles, self.placements = np.array(self._tiles, TILE), places[kept]

    def _add_tile(self, n_codes: int, code_bytes: int) -> tuple[int, int, int, int]:
        self._tiles.append((self.row_bytes, n_codes * code_bytes, code_bytes, self.n_cells))
        self.row_bytes += n_codes * code_bytes
        return self._tiles[-1]

    def _place_tile(self, bundles: Sequence[Bundle]) -> None:
        radixes = [self.digits["radix"][list(bundle)].tolist() for bundle in bundles]
        tile = self._add_tile(len(bundles), 1 if math.prod(radixes[0]) <= BYTE_CODES else 2)
        places = self._places[["tile", "offset", "divisor", "n_codes", "first_cell"]]
        for offset, (bundle, own) in enumerate(zip(bundles, radixes, strict=True)):
            divisor, n_codes = 1, math.prod(own)
            for feature, radix in zip(bundle, own, strict=True):
                places[feature] = (tile, offset, divisor, n_codes, self.n_cells)
                divisor *= radix
            self.n_cells += max(BYTE_CODES, n_codes)

    def _place_listing(self) -> None:
        places, listed = self._places, self.listed
        places["tile"][listed] = self._add_tile(1, LISTED_TILE)
        radixes = places["radix"][listed]
        # The listing's first cell is for its total.
        places["offset"][listed] = offsets = 1 + np.cumsum(radixes) - radixes
        places["divisor"][listed], places["n_codes"][listed] = 1, radixes
        places["first_cell"][listed] = self.n_cells + offsets
        self.n_cells += 1 + int(radixes.sum())

    @functools.cached_property
    def by_digit(self) -> NDArray[np.void]:
        """The placements code by code, each from its highest digit down, as it is unpacked."""
        places = self._places
        return places[np.lexsort((-places["radix"], -places["divisor"], places["first_cell"]))]

    def page_rows(self, n_rows: int | None, n_threads: int = 1) -> int:
        """Where the row count is known, the threads get equally many pages of equal size."""
        most = max(1024, min(MAX_PAGE_ROWS, MAX_PAGE_BYTES // self.row_bytes))
        if n_rows is None:
            return most
        n_pages = -(-n_rows // most)
        if n_rows >= n_threads * _LEAST_SHARED_ROWS:
            n_pages += -n_pages % n_threads
        return -(-n_rows // n_pages)

    def tile_bytes(self, n_rows: int) -> int:
        """What a page takes, apart from its listed entries."""
        return self.row_bytes * page_capacity(n_rows)


def page_capacity(n_rows: Any) -> Any:
    """Tiles start on a cache line, and have room after them to load a whole word at any row."""
    return -(-(n_rows + MOST_TILE_BYTES) // 64) * 64
