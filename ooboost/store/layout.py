"""How a segment's bins lie in its pages: one plane of codes after another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ooboost._ext.histograms import GROUP_PLANES
from ooboost.store.bins import Bins

MAX_PAGE_ROWS = 65536
BYTE_CODES = 256
# Wide tables get shorter pages, since a whole page must fit the memory budget.
MAX_PAGE_BYTES = 16 << 20

# These mirror the structs in ext/pages.pxd and ext/histograms.pyx.
PAGE = np.dtype([("address", "u8"), ("first_row", "i8"), ("n_rows", "i4"), ("stride", "i4")])
PLACEMENT = np.dtype(
    [
        (name, "i4")
        for name in (
            *("plane", "width", "divisor", "radix", "n_codes"),
            *("first_cell", "first_bin", "n_bins"),
        )
    ]
)
PLANE_GROUP = np.dtype([(name, "i4") for name in ("plane", "n_planes", "width", "first_cell")])

# The features that share a code, each with its radix, from the lowest digit up.
Bundle = Sequence[tuple[int, int]]


class Layout:
    """Bundles of at most 256 codes take one plane each, and come first. Larger ones take two."""

    def __init__(self, bundles: Sequence[Bundle], bins: Bins) -> None:
        self.bundles = bundles
        self.placements = np.zeros(len(bins.counts), PLACEMENT)
        # The first plane and the width of each bundle.
        self.extents: list[tuple[int, int]] = []
        self.n_planes = self.n_cells = 0
        groups: list[list[int]] = []
        for bundle in bundles:
            n_codes = _count_codes(bundle)
            width = 1 if n_codes <= BYTE_CODES else 2
            divisor = 1
            for feature, radix in bundle:
                self.placements[feature] = (
                    *(self.n_planes, width, divisor, radix, n_codes),
                    *(self.n_cells, bins.starts[feature], bins.counts[feature]),
                )
                divisor *= radix
            if groups and width == groups[-1][2] == 1 and groups[-1][1] < GROUP_PLANES:
                groups[-1][1] += 1
            else:
                groups.append([self.n_planes, 1, width, self.n_cells])
            self.extents.append((self.n_planes, width))
            self.n_planes += width
            self.n_cells += max(BYTE_CODES, n_codes)
        self.groups = np.array([tuple(group) for group in groups], PLANE_GROUP)

    def page_rows(self, n_rows: int | None) -> int:
        """Pages of equal size, where the row count is known, keep the threads equally busy."""
        most = max(1024, min(MAX_PAGE_ROWS, MAX_PAGE_BYTES // self.n_planes // 64 * 64))
        return most if n_rows is None else -(-n_rows // -(-n_rows // most))

    def page_bytes(self, n_rows: int) -> int:
        return self.n_planes * plane_stride(n_rows)


def plane_stride(n_rows: int) -> int:
    """Whole cache lines, and no multiple of 4096, at which planes would evict each other."""
    stride = -(-n_rows // 64) * 64
    return stride if stride % 4096 else stride + 1088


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
        by_room[BYTE_CODES // _count_codes(bundle)].append(bundle)
    bundles.sort(key=lambda bundle: _count_codes(bundle) > BYTE_CODES)
    return Layout(bundles, bins)


def _count_codes(bundle: Bundle) -> int:
    n_codes = 1
    for _, radix in bundle:
        n_codes *= radix
    return n_codes
