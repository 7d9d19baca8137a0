"""Checks that no index in a stored page would lead a kernel outside the page or its cells."""
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from listing cimport Listing, listing_of
from pages cimport LISTED, Page, Tile, codes_of


ctypedef fused Index:
    uint16_t
    uint32_t


def is_sound_page(
    const uint8_t[::1] content, int32_t n_rows, int32_t capacity, const Tile[::1] tiles,
    int64_t n_cells,
):
    """The content must be long enough for its tiles."""
    cdef Page page = Page(<uint64_t>&content[0], 0, 0, n_rows, capacity)
    cdef int64_t index, own_cells
    for index in range(tiles.shape[0]):
        own_cells = tiles[index + 1].first_cell if index + 1 < tiles.shape[0] else n_cells
        own_cells -= tiles[index].first_cell
        if tiles[index].code_bytes == LISTED:
            if not is_sound_listing(&page, &tiles[index], content.shape[0], own_cells):
                return False
        elif tiles[index].code_bytes == 2:
            if not are_below(<const uint16_t*>codes_of(&page, &tiles[index]), n_rows, own_cells):
                return False
    return True


cdef bint is_sound_listing(
    const Page* page, const Tile* tile, int64_t n_bytes, int64_t n_cells
) noexcept:
    cdef const int32_t* starts = <const int32_t*>codes_of(page, tile)
    cdef int64_t n_entries = starts[page.n_rows], n_keys = starts[page.n_rows + 1]
    if n_keys < 0 or not ascend(starts, page.n_rows, n_entries):
        return False
    cdef Listing listing = listing_of(page, tile)
    return (
        <uint64_t>(listing.rows + n_entries) <= page.address + n_bytes
        and are_below(listing.entries, n_entries, n_cells)
        and ascend(listing.bounds, n_keys, n_entries)
        and are_below(listing.rows, n_entries, page.n_rows)
    )


cdef bint ascend(const int32_t* bounds, int64_t n_parts, int64_t total) noexcept:
    cdef int64_t index
    cdef bint is_sound = bounds[0] == 0 and bounds[n_parts] == total
    for index in range(n_parts):
        is_sound &= bounds[index] <= bounds[index + 1]
    return is_sound


cdef bint are_below(const Index* indices, int64_t size, int64_t limit) noexcept:
    cdef Index highest = 0
    cdef int64_t index
    for index in range(size):
        highest = max(highest, indices[index])
    return highest < limit
