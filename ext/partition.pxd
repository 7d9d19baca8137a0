# Keeps each node's rows together in a page's row order.
from cpu cimport deal_eight, dispatched, inlined, prefetch
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from listing cimport Listing, gallop, listing_of
from pages cimport AHEAD, LISTED, MAX_PAGE_ROWS, Page, Tile, codes_of
from values cimport Values, values_in_bin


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
    # Where the threshold lies inside a bin: that bin's key, or else -1, and where it goes.
    double threshold
    int32_t key
    int32_t implied_left


cdef struct PartitionScratch:
    uint16_t[MAX_PAGE_ROWS] right
    uint8_t[MAX_PAGE_ROWS >> 3] goes_left  # a bit a row, lowest first


cdef inline int32_t bit_at(const uint8_t* bits, int64_t index) noexcept nogil:
    return (bits[index >> 3] >> (index & 7)) & 1


cdef inline dispatched reset_order(const Page* page, uint16_t* order, Span* spans) noexcept nogil:
    cdef int32_t row, n_rows = page.n_rows
    for row in range(n_rows):
        order[row] = <uint16_t>row
    spans[0] = Span(0, page.n_rows)


cdef inline dispatched order_drawn_first(
    const Page* page, const float* pairs, uint16_t* order, Span* spans, PartitionScratch* scratch
) noexcept nogil:
    """The root gets the rows that were drawn, which are those with a hessian."""
    cdef int64_t row, eight, n_drawn = 0, n_rows = page.n_rows
    cdef uint32_t bits
    reset_order(page, order, spans)
    for eight in range(n_rows >> 3):
        bits = 0
        for row in range(8):
            bits |= (pairs[16 * eight + 2 * row + 1] != 0) << row
        n_drawn += deal_eight(
            order + 8 * eight, bits, order + n_drawn, scratch.right + 8 * eight - n_drawn
        )
    for row in range(n_rows & ~7, n_rows):
        order[n_drawn] = scratch.right[row - n_drawn] = row
        n_drawn += pairs[2 * row + 1] != 0
    memcpy(order + n_drawn, scratch.right, 2 * (n_rows - n_drawn))
    spans[0] = Span(0, n_drawn)


cdef inline void look_up_listed(
    const Page* page, const Route* route, const uint16_t* rows, int64_t n_rows, uint8_t* goes_left
) noexcept nogil:
    """Both the node's rows and the feature's ascend, so each list can leap along the other."""
    cdef const uint8_t* table = <const uint8_t*>route.table
    cdef Listing listing = listing_of(page, &route.tile)
    cdef int64_t key = gallop(listing.keys, 0, listing.n_keys, route.offset)
    cdef int64_t entry, listed, stop, index = 0
    cdef uint32_t code
    memset(goes_left, 255 * table[route.usual], (n_rows + 7) // 8)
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
                    goes_left[index >> 3] ^= (table[code] ^ table[route.usual]) << (index & 7)
                    break
            index += 1
            listed += 1


cdef inline void look_up_values(
    const Page* page, const Route* route, const uint16_t* rows, int64_t n_rows, uint8_t* goes_left
) noexcept nogil:
    """Turns round the rows whose number is on the other side from their bin's implied one."""
    cdef Values listed = values_in_bin(page, route.key)
    cdef int64_t entry, index = 0
    for entry in range(listed.size):
        if (listed.values[entry] < route.threshold) != route.implied_left:
            index = gallop(rows, index, n_rows, listed.rows[entry])
            if index < n_rows and rows[index] == listed.rows[entry]:
                goes_left[index >> 3] ^= 1 << (index & 7)


cdef inline uint32_t look_up_few(
    const uint8_t* codes, int64_t step, bint is_long, const uint8_t* table, const uint16_t* rows,
    int64_t n_rows,
) noexcept nogil:
    cdef uint32_t bits = 0
    cdef int64_t index
    for index in reversed(range(n_rows)):
        bits = 2 * bits + table[
            (<const uint16_t*>codes)[rows[index]] if is_long else codes[step * rows[index]]
        ]
    return bits


cdef inline inlined look_up_tiled(
    const Page* page, const Route* route, bint is_long, uint16_t* rows, int64_t n_rows,
    uint8_t* goes_left, uint16_t* right, int64_t* n_left,
) noexcept nogil:
    cdef const uint8_t* codes = codes_of(page, &route.tile) + route.offset
    cdef const uint8_t* table = <const uint8_t*>route.table
    cdef int64_t later, step = route.tile.row_bytes, index = 0, left = 0
    # Where rows share cache lines, the CPU sees for itself what comes next.
    cdef int64_t n_early = n_rows - AHEAD - 8 if 48 * n_rows < step * page.n_rows else 0
    cdef uint32_t bits
    while index + 8 <= n_rows:
        if index < n_early:
            for later in range(AHEAD, AHEAD + 8):
                prefetch(codes + step * rows[index + later])
        bits = look_up_few(codes, step, is_long, table, rows + index, 8)
        if n_left == NULL:
            goes_left[index >> 3] = bits
        else:
            left += deal_eight(rows + index, bits, rows + left, right + index - left)
        index += 8
    if index < n_rows:
        goes_left[index >> 3] = look_up_few(
            codes, step, is_long, table, rows + index, n_rows - index
        )
    if n_left != NULL:
        n_left[0] = left


cdef inline inlined look_up_and_deal(
    const Page* page, const Route* route, uint16_t* rows, int64_t n_rows, uint8_t* goes_left,
    uint16_t* right, int64_t* n_left,
) noexcept nogil:
    """Unless `n_left` is NULL, it deals whole eights, and leaves bits for the other rows only."""
    cdef int64_t eight
    if route.tile.code_bytes == LISTED or route.key >= 0:
        if route.tile.code_bytes == LISTED:
            look_up_listed(page, route, rows, n_rows, goes_left)
        else:
            look_up_tiled(
                page, route, route.tile.code_bytes == 2, rows, n_rows, goes_left, NULL, NULL
            )
        if route.key >= 0:
            look_up_values(page, route, rows, n_rows, goes_left)
        for eight in range(0 if n_left == NULL else n_rows >> 3):
            n_left[0] += deal_eight(
                rows + 8 * eight, goes_left[eight], rows + n_left[0], right + 8 * eight - n_left[0]
            )
    elif route.tile.code_bytes == 2:
        look_up_tiled(page, route, True, rows, n_rows, goes_left, right, n_left)
    else:
        look_up_tiled(page, route, False, rows, n_rows, goes_left, right, n_left)


cdef inline void look_up_sides(
    const Page* page, const Route* route, const uint16_t* rows, int64_t n_rows, uint8_t* goes_left
) noexcept nogil:
    look_up_and_deal(page, route, <uint16_t*>rows, n_rows, goes_left, NULL, NULL)


cdef inline void divide_span(const Route* route, Span* spans, int64_t n_left) noexcept nogil:
    cdef Span whole = spans[route.node]
    spans[route.left] = Span(whole.start, whole.start + n_left)
    spans[route.left + 1] = Span(whole.start + n_left, whole.stop)


cdef inline dispatched partition(
    const Page* page, const Route* route, uint16_t* order, Span* spans, PartitionScratch* scratch
) noexcept nogil:
    """Stable, so that a node's rows stay in ascending order and are read front to back."""
    cdef uint16_t* rows = order + spans[route.node].start
    cdef int64_t n_rows = spans[route.node].stop - spans[route.node].start
    cdef int64_t index, n_left = 0
    cdef uint16_t row
    look_up_and_deal(page, route, rows, n_rows, scratch.goes_left, scratch.right, &n_left)
    for index in range(n_rows & ~7, n_rows):
        # Writing to both sides is cheaper than a branch that cannot be predicted.
        row = rows[index]
        rows[n_left] = row
        scratch.right[index - n_left] = row
        n_left += bit_at(scratch.goes_left, index)
    memcpy(rows + n_left, scratch.right, 2 * (n_rows - n_left))
    divide_span(route, spans, n_left)
