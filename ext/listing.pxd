# A page's listed features, which store only the rows that are not in their usual bin.
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t
from pages cimport Page, Tile, codes_of


# The listing's first cell sums all rows. An entry is the number of a later cell.
cdef enum:
    TOTAL_CELL = 0


# Histograms go row by row, through `entries`. Routing goes by feature, through `rows`.
cdef struct Listing:
    const int32_t* starts  # of each row's entries
    const uint32_t* entries
    int64_t n_keys
    const uint32_t* keys  # the first cell of each feature that has an entry here, ascending
    const int32_t* bounds  # of each key's rows
    const uint16_t* rows


cdef inline Listing listing_of(const Page* page, const Tile* tile) noexcept nogil:
    cdef Listing listing
    listing.starts = <const int32_t*>codes_of(page, tile)
    listing.n_keys = listing.starts[page.n_rows + 1]
    listing.entries = <const uint32_t*>(listing.starts + page.capacity)
    listing.keys = listing.entries + listing.starts[page.n_rows]
    listing.bounds = <const int32_t*>(listing.keys + listing.n_keys)
    listing.rows = <const uint16_t*>(listing.bounds + listing.n_keys + 1)
    return listing


ctypedef fused Sorted:
    uint16_t
    uint32_t


cdef inline int64_t gallop(
    const Sorted* values, int64_t start, int64_t stop, uint32_t least
) noexcept nogil:
    """The first position from `start` on that holds at least `least`. It is quick when near."""
    cdef int64_t half, size = 1
    while start + size < stop and values[start + size] < least:
        start += size
        size *= 2
    size = min(size, stop - start)
    while size > 0:
        half = (size + 1) // 2
        start += half & -<int64_t>(values[start + half - 1] < least)
        size -= half
    return start
