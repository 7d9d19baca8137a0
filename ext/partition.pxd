# Keeps each node's rows together in a page's row order.
from cpu cimport deal_eights, prefetch
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from listing cimport Listing, gallop, listing_of
from pages cimport AHEAD, LISTED, MAX_PAGE_ROWS, Page, Tile, codes_of


cdef struct Span:
    int32_t start
    int32_t stop


# A split, as it applies to stored codes. Mirrors ROUTE in routes.pyx.
cdef struct Route:
    uint64_t table  # the address of one byte a code: whether it goes left
    int32_t node
    int32_t left
    Tile tile
    int32_t offset
    int32_t n_codes
    int64_t usual


cdef struct PartitionScratch:
    uint16_t[MAX_PAGE_ROWS] right
    uint8_t[MAX_PAGE_ROWS] goes_left


cdef inline void reset_order(const Page* page, uint16_t* order, Span* spans) noexcept nogil:
    cdef int32_t row
    for row in range(page.n_rows):
        order[row] = <uint16_t>row
    spans[0] = Span(0, page.n_rows)


cdef inline void look_up_listed(
    const Page* page, const Route* route, const uint16_t* rows, int64_t n_rows, uint8_t* goes_left
) noexcept nogil:
    """Both the node's rows and the feature's ascend, so each list can leap along the other."""
    cdef const uint8_t* table = <const uint8_t*>route.table
    cdef Listing listing = listing_of(page, &route.tile)
    cdef int64_t key = gallop(listing.keys, 0, listing.n_keys, route.offset)
    cdef int64_t entry, listed, stop, index = 0
    cdef uint32_t code
    memset(goes_left, table[route.usual], n_rows)
    if key == listing.n_keys or listing.keys[key] != <uint32_t>route.offset:
        return
    listed, stop = listing.bounds[key], listing.bounds[key + 1]
    while listed < stop and index < n_rows:
        if rows[index] < listing.rows[listed]:
            index = gallop(rows, index, n_rows, listing.rows[listed])
        elif rows[index] > listing.rows[listed]:
            listed = gallop(listing.rows, listed, stop, rows[index])
        else:
            for entry in range(listing.starts[rows[index]], listing.starts[rows[index] + 1]):
                code = listing.entries[entry] - route.offset
                if code < <uint32_t>route.n_codes:
                    goes_left[index] = table[code]
                    break
            index += 1
            listed += 1


cdef inline void look_up_sides(
    const Page* page, const Route* route, const uint16_t* rows, int64_t n_rows, uint8_t* goes_left
) noexcept nogil:
    cdef const uint8_t* codes = codes_of(page, &route.tile) + route.offset
    cdef const uint8_t* table = <const uint8_t*>route.table
    cdef int64_t index, step = route.tile.row_bytes, n_early = max(0, n_rows - AHEAD)
    if route.tile.code_bytes == LISTED:
        look_up_listed(page, route, rows, n_rows, goes_left)
        return
    if route.tile.code_bytes == 2:
        for index in range(n_rows):
            goes_left[index] = table[(<const uint16_t*>codes)[rows[index]]]
        return
    for index in range(n_early):
        prefetch(codes + step * rows[index + AHEAD])
        goes_left[index] = table[codes[step * rows[index]]]
    for index in range(n_early, n_rows):
        goes_left[index] = table[codes[step * rows[index]]]


cdef inline void divide_span(const Route* route, Span* spans, int64_t n_left) noexcept nogil:
    cdef Span whole = spans[route.node]
    spans[route.left] = Span(whole.start, whole.start + n_left)
    spans[route.left + 1] = Span(whole.start + n_left, whole.stop)


cdef inline void partition(
    const Page* page, const Route* route, uint16_t* order, Span* spans, PartitionScratch* scratch
) noexcept nogil:
    """Stable, so that a node's rows stay in ascending order and are read front to back."""
    cdef uint16_t* rows = order + spans[route.node].start
    cdef int64_t n_rows = spans[route.node].stop - spans[route.node].start
    cdef int64_t index, n_left, n_dealt
    cdef uint16_t row
    look_up_sides(page, route, rows, n_rows, scratch.goes_left)
    n_dealt = deal_eights(rows, scratch.goes_left, n_rows, scratch.right, &n_left)
    for index in range(n_dealt, n_rows):
        # Writing to both sides is cheaper than a branch that cannot be predicted.
        row = rows[index]
        rows[n_left] = row
        scratch.right[index - n_left] = row
        n_left += scratch.goes_left[index]
    memcpy(rows + n_left, scratch.right, 2 * (n_rows - n_left))
    divide_span(route, spans, n_left)
