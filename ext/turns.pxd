# Moves rows down a tree in the page's own order, with each row's place kept beside it.
#
# A place is twice the row's node, plus 1 if the row was wanted when it arrived there.
from cpu cimport dispatched, inlined, list_odd, outlined, prefetch
from libc.stdint cimport int64_t, uint8_t, uint16_t
from pages cimport BYTE_CODES, Page, codes_of
from partition cimport Route


cdef enum:
    MOST_NODES = 16384
    UNDRAWN = MOST_NODES  # the node of a row that the sample leaves out
    PLACES = 2 * MOST_NODES + 152  # and some more, so that the arrays below start on other sets
    BLOCK = 512  # rows that go through all the steps of a sweep while they are in cache
    WALKERS = 8  # rows walking at once, so that their loads overlap


# What happens to the rows at each place. Where nothing does, every row reads one and the same 0.
cdef struct Turns:
    uint8_t* codes[PLACES]
    int64_t[PLACES] steps
    uint16_t[PLACES] masks
    uint16_t* nexts[PLACES]  # by code
    uint16_t[MOST_NODES + 1] only_nexts
    bint has_long_codes


cdef inline void keep_at(Turns* turns, int64_t node, int64_t place) noexcept nogil:
    """Sends all the node's rows to that place."""
    cdef int64_t own
    turns.only_nexts[node] = place
    for own in range(2 * node, 2 * node + 2):
        turns.codes[own], turns.nexts[own] = <uint8_t*>b"\0\0", turns.only_nexts + node
        turns.steps[own] = turns.masks[own] = 0


cdef inline void split_at(Turns* turns, const Route* route, uint16_t* nexts) noexcept nogil:
    cdef int64_t own
    for own in range(2 * route.node, 2 * route.node + 2):
        turns.nexts[own], turns.steps[own] = nexts, route.tile.row_bytes
        turns.masks[own] = 255 if route.tile.code_bytes == 1 else 65535
    turns.has_long_codes |= route.tile.code_bytes == 2


cdef inline dispatched write_nexts(
    const Route* route, const uint8_t* is_wanted, uint16_t* nexts
) noexcept nogil:
    cdef const uint8_t* goes_left = <const uint8_t*>route.table
    cdef uint16_t left = 2 * route.left + is_wanted[route.left]
    cdef uint16_t right = 2 * route.left + 2 + is_wanted[route.left + 1]
    cdef int64_t code
    for code in range(max(BYTE_CODES, route.n_codes)):
        nexts[code] = left if goes_left[code] else right


cdef inline void aim_turns(
    Turns* turns, const Page* page, const Route* routes, int64_t n_routes
) noexcept nogil:
    cdef const Route* route
    cdef int64_t index
    for index in range(n_routes):
        route = routes + index
        turns.codes[2 * route.node] = <uint8_t*>codes_of(page, &route.tile) + route.offset
        turns.codes[2 * route.node + 1] = turns.codes[2 * route.node]


cdef inline int64_t next_place(
    const Turns* turns, int64_t place, int64_t row, bint is_long
) noexcept nogil:
    cdef const uint8_t* at = turns.codes[place] + row * turns.steps[place]
    cdef int64_t code = (<const uint16_t*>at)[0] & turns.masks[place] if is_long else at[0]
    return turns.nexts[place][code]


cdef inline dispatched turn_all(
    const Turns* turns, int64_t start, int64_t stop, uint16_t* places, uint16_t* rows,
    int64_t* n_rows,
) noexcept nogil:
    """Takes each row one step, and lists those that are wanted where they arrive."""
    cdef int64_t row, size = 0
    if turns.has_long_codes:
        for row in range(start, stop):
            places[row] = next_place(turns, places[row], row, True)
    else:
        for row in range(start, stop):
            places[row] = next_place(turns, places[row], row, False)
    while start + 8 <= stop:
        size += list_odd(places + start, start, rows + size)
        start += 8
    for row in range(start, stop):
        rows[size] = row
        size += places[row] & 1
    n_rows[0] = size


cdef inline inlined turn_listed_as(
    const Turns* turns, bint is_long, uint16_t* places, uint16_t* rows, int64_t* n_rows
) noexcept nogil:
    cdef int64_t index, row, size = 0
    for index in range(n_rows[0]):
        row = rows[index]
        places[row] = next_place(turns, places[row], row, is_long)
    # Apart from the step, as this loop's chain would hold that one up.
    for index in range(n_rows[0]):
        rows[size] = row = rows[index]
        size += places[row] & 1
    n_rows[0] = size


cdef inline dispatched turn_listed(
    const Turns* turns, uint16_t* places, uint16_t* rows, int64_t* n_rows
) noexcept nogil:
    """As `turn_all`, for the rows in the list."""
    if turns.has_long_codes:
        turn_listed_as(turns, True, places, rows, n_rows)
    else:
        turn_listed_as(turns, False, places, rows, n_rows)


cdef inline inlined walk_as(
    const Turns* turns, bint is_long, int64_t first, int64_t stop, uint16_t* places
) noexcept nogil:
    cdef int64_t[WALKERS] at
    cdef int64_t walker, are_wanted
    while first + WALKERS <= stop:
        for walker in range(WALKERS):
            at[walker] = 0
        are_wanted = 1
        while are_wanted & 1:
            are_wanted = 0
            for walker in range(WALKERS):
                at[walker] = next_place(turns, at[walker], first + walker, is_long)
                are_wanted |= at[walker]
        for walker in range(WALKERS):
            places[first + walker] = at[walker]
        first += WALKERS
    for walker in range(first, stop):
        places[walker] = next_place(turns, 0, walker, is_long)
        while places[walker] & 1:
            places[walker] = next_place(turns, places[walker], walker, is_long)


cdef inline outlined walk_from_root(
    const Turns* turns, int64_t start, int64_t stop, uint16_t* places
) noexcept nogil:
    """Takes each row on for as long as it is wanted."""
    if turns.has_long_codes:
        walk_as(turns, True, start, stop, places)
    else:
        walk_as(turns, False, start, stop, places)


cdef inline dispatched list_moving(
    const Turns* turns, int64_t start, int64_t stop, const uint16_t* places, uint16_t* rows,
    int64_t* n_rows,
) noexcept nogil:
    """Where few rows will move, fetching their codes alone beats fetching the page."""
    cdef int64_t row, index, size = 0
    for row in range(start, stop):
        rows[size] = row
        size += turns.masks[places[row]] & 1
    for index in range(size):
        row = rows[index]
        prefetch(turns.codes[places[row]] + row * turns.steps[places[row]])
    n_rows[0] = size
