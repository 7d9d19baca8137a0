# Adds rows into cells, one cell a stored code, and cells into histograms, one pair a bin.
#
# A wide cell is two int64 sums. A narrow cell is one int64, with the hessians' sum in its low
# `shift` bits and the gradients' above them. A shift of 0 stands for wide cells.
from cpu cimport Pair, add_pair, dispatched, inlined, load_pair, outlined, prefetch, prefetch_far
from gain cimport Sums
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset
from listing cimport TOTAL_CELL, Listing
from pages cimport AHEAD, BYTE_CODES, LISTED, Placement
from rules cimport nearest_integer, round_hessian


cdef enum:
    WIDE_CODES = 4  # added in one pass; more would push their wide cells out of L1
    LINE = 64
    STEP = 8  # rows between far prefetches
    LISTED_AHEAD = 6  # rows between the prefetch of a row's entries and their use


cdef struct FixedPoint:
    double gradient_scale
    double hessian_scale
    int shift


# One node's rows in some codes of one tile, and the cells that they go into.
cdef struct Run:
    const uint8_t* codes
    int64_t row_bytes
    int n_codes  # of one byte each; 0 stands for one code of two bytes
    bint wide
    const uint16_t* rows  # NULL for the page's own order; readable AHEAD rows past the end
    const int64_t* values
    int64_t n_rows
    int64_t* cells


# Memory to fetch while rows are added: the next tile's codes, and the next node's cells.
cdef struct Lookahead:
    const uint8_t* codes
    const uint8_t* codes_end
    int64_t code_lines  # a step
    const uint8_t* cells
    const uint8_t* cells_end


cdef inline dispatched gather(
    const float* pairs, int32_t* rounded, const uint16_t* rows, int64_t n_rows, FixedPoint fixed,
    int64_t* out,
) noexcept nogil:
    """Puts the rows' gradients into cells' form. `rows` is NULL for the root, which comes first.

    For narrow cells, the root leaves the pairs in `rounded`, in 32 bits each. Its descendants
    then have half as much to fetch.
    """
    cdef int low_bits = 16 if fixed.shift == 32 else 0  # A count is always 1, and needs none.
    cdef int64_t row, index, gradient, hessian, low_mask = (1 << low_bits) - 1
    if fixed.shift == 0:
        for index in range(n_rows):
            row = index if rows == NULL else rows[index]
            out[2 * index] = nearest_integer(pairs[2 * row] * fixed.gradient_scale)
            out[2 * index + 1] = round_hessian(pairs[2 * row + 1] * fixed.hessian_scale)
    elif rows == NULL:
        for row in range(n_rows):
            gradient = nearest_integer(pairs[2 * row] * fixed.gradient_scale)
            hessian = round_hessian(pairs[2 * row + 1] * fixed.hessian_scale)
            out[row] = <int64_t>(<uint64_t>gradient << fixed.shift) + hessian
        for row in range(n_rows):
            rounded[row] = <int32_t>(
                (<uint64_t>out[row] >> (fixed.shift - low_bits)) | (out[row] & low_mask)
            )
    else:
        for index in range(n_rows):
            out[index] = rounded[rows[index]]
        for index in range(n_rows):
            out[index] = <int64_t>(
                <uint64_t>(out[index] & ~low_mask) << (fixed.shift - low_bits)
            ) + (out[index] & low_mask) + (low_bits == 0)


cdef inline Sums rounded_pair(
    const float* pairs, const int32_t* rounded, int64_t row, FixedPoint fixed
) noexcept nogil:
    """One row's, as the root's `gather` has left it."""
    if fixed.shift == 32:
        return Sums(rounded[row] >> 16, rounded[row] & 65535)
    if fixed.shift:
        return Sums(rounded[row], 1)
    return Sums(
        nearest_integer(pairs[2 * row] * fixed.gradient_scale),
        round_hessian(pairs[2 * row + 1] * fixed.hessian_scale),
    )


cdef inline dispatched make_tallies(int64_t* values, int64_t n_rows, int shift) noexcept nogil:
    """Turns gathered pairs into a tally's: the gradient if it is positive, and a count of 1."""
    cdef int64_t index
    if shift:
        for index in range(n_rows):
            values[index] = (max(0, values[index] >> shift) << shift) + 1
    else:
        for index in range(n_rows):
            values[2 * index], values[2 * index + 1] = max(0, values[2 * index]), 1


cdef inline dispatched add_squares(
    const float* pairs, int64_t n_rows, double scale, int64_t* total
) noexcept nogil:
    """Of the gradients, which `scale` brings within 15 bits."""
    cdef int64_t row, squares = 0
    cdef int32_t gradient
    for row in range(n_rows):
        gradient = <int32_t>(pairs[2 * row] * scale)
        squares += gradient * gradient
    total[0] += squares


cdef inline inlined add_row(
    const uint8_t* codes, int n_codes, const int64_t* value, bint wide, int64_t* cells
) noexcept nogil:
    """The CPU's limit here is loads and stores, so one load fetches all of a row's codes."""
    cdef uint64_t code, word = (<const uint64_t*>codes)[0]
    cdef int64_t index, packed = value[0]
    cdef Pair pair
    if wide:
        pair = load_pair(value)
    for index in range(max(1, n_codes)):
        code = (word >> (8 * index)) & (255 if n_codes else 65535)
        if wide:
            add_pair(cells + 2 * index * BYTE_CODES + 2 * code, pair)
        else:
            (cells + index * BYTE_CODES)[code] += packed


cdef inline inlined add_rows_as(
    const Run* run, int n_codes, bint listed, bint wide, Lookahead* ahead
) noexcept nogil:
    cdef const uint8_t* codes = run.codes
    cdef const uint16_t* rows = run.rows
    cdef const int64_t* values = run.values
    cdef int64_t* cells = run.cells
    cdef int64_t line, stop, index = 0, step = run.row_bytes
    while index < run.n_rows:
        if ahead.codes < ahead.codes_end:
            for line in range(ahead.code_lines):
                prefetch_far(ahead.codes + line * LINE)
            ahead.codes += ahead.code_lines * LINE
        if ahead.cells < ahead.cells_end:
            for line in range(STEP):
                prefetch_far(ahead.cells + line * LINE)
            ahead.cells += STEP * LINE
        stop = run.n_rows
        if ahead.codes < ahead.codes_end or ahead.cells < ahead.cells_end:
            stop = min(stop, index + STEP)
        while index < stop:
            if listed:
                prefetch(codes + step * rows[index + AHEAD])
            add_row(
                codes + step * (rows[index] if listed else index), n_codes,
                values + (index << wide), wide, cells,
            )
            index += 1


cdef inline inlined add_codes(const Run* run, int n_codes, Lookahead* ahead) noexcept nogil:
    if run.wide and n_codes <= WIDE_CODES:
        if run.rows == NULL:
            add_rows_as(run, n_codes, False, True, ahead)
        else:
            add_rows_as(run, n_codes, True, True, ahead)
    elif run.rows == NULL:
        add_rows_as(run, n_codes, False, False, ahead)
    else:
        add_rows_as(run, n_codes, True, False, ahead)


cdef inline outlined add_rows(const Run* run, Lookahead* ahead) noexcept nogil:
    """The calls down from here pass constants, so the compiler builds the loop for each case."""
    if run.n_codes == 8:
        add_codes(run, 8, ahead)
    elif run.n_codes == 7:
        add_codes(run, 7, ahead)
    elif run.n_codes == 6:
        add_codes(run, 6, ahead)
    elif run.n_codes == 5:
        add_codes(run, 5, ahead)
    elif run.n_codes == 4:
        add_codes(run, 4, ahead)
    elif run.n_codes == 3:
        add_codes(run, 3, ahead)
    elif run.n_codes == 2:
        add_codes(run, 2, ahead)
    elif run.n_codes == 1:
        add_codes(run, 1, ahead)
    else:
        add_codes(run, 0, ahead)


cdef inline inlined add_to_cell(
    int64_t* cells, int64_t cell, const int64_t* value, bint wide
) noexcept nogil:
    if wide:
        add_pair(cells + 2 * cell, load_pair(value))
    else:
        cells[cell] += value[0]


cdef inline inlined add_listed_as(const Run* run, const Listing* listing, bint wide) noexcept nogil:
    cdef const int32_t* starts = listing.starts
    cdef const uint32_t* entries = listing.entries
    cdef int64_t* cells = run.cells
    cdef int64_t[2] value
    cdef int64_t index, entry, later, row
    for index in range(run.n_rows):
        row = index
        if run.rows != NULL:
            row, later = run.rows[index], run.rows[min(index + LISTED_AHEAD, run.n_rows - 1)]
            prefetch(starts + run.rows[index + AHEAD])
            entry = starts[later]
            while entry < starts[later + 1]:
                prefetch(entries + entry)
                entry += LINE // 4
        value[0], value[1] = run.values[index << wide], run.values[(index << wide) + wide]
        add_to_cell(cells, TOTAL_CELL, value, wide)
        for entry in range(starts[row], starts[row + 1]):
            add_to_cell(cells, entries[entry], value, wide)


cdef inline outlined add_listed(const Run* run, const Listing* listing) noexcept nogil:
    if run.wide:
        add_listed_as(run, listing, True)
    else:
        add_listed_as(run, listing, False)


cdef inline inlined add_cell(const int64_t* cell, int shift, int64_t* pair) noexcept nogil:
    if shift:
        pair[0] += cell[0] >> shift
        pair[1] += cell[0] & ((<int64_t>1 << shift) - 1)
    else:
        pair[0] += cell[0]
        pair[1] += cell[1]


cdef inline inlined fill_usual(int64_t* cells, const Placement* place, int words) noexcept nogil:
    """A listed feature's usual cell gets what its entries leave of the total."""
    cdef int64_t* own = cells + place.first_cell * words
    cdef int64_t code, word, rest
    for word in range(words):
        rest = cells[(place.tile.first_cell + TOTAL_CELL) * words + word]
        for code in range(place.n_codes):
            rest -= own[code * words + word]
        own[place.usual * words + word] += rest


cdef inline inlined unpack_as(
    int64_t* cells, const Placement* place, int shift, int words, bint is_last, bint overwrite,
    int64_t* histogram,
) noexcept nogil:
    """Takes the highest digit out of a code's cells, and leaves those of the lower digits."""
    cdef int64_t digit, code, word, divisor = place.divisor, n_plain = 0
    cdef int64_t[2] joint
    cdef int64_t* run
    if place.tile.code_bytes == LISTED:
        fill_usual(cells, place, words)
    cells += place.first_cell * words
    histogram += 2 * place.first_bin
    if is_last and divisor == 1:
        n_plain = min(place.radix, place.missing)
    for code in range(n_plain):
        if overwrite:
            histogram[2 * code] = histogram[2 * code + 1] = 0
        add_cell(cells + code * words, shift if words == 1 else 0, histogram + 2 * code)
        for word in range(words):
            cells[code * words + word] = 0
    if overwrite:
        memset(histogram + 2 * n_plain, 0, 16 * (place.n_bins - n_plain))
    for digit in range(n_plain, place.radix):
        run = cells + digit * divisor * words
        joint[0] = joint[1] = 0
        for code in range(divisor):
            for word in range(words):
                joint[word] += run[code * words + word]
        if digit and not is_last:
            for code in range(divisor * words):
                cells[code] += run[code]
        add_cell(
            joint, shift, histogram + 2 * (place.n_bins - 1 if digit == place.missing else digit)
        )
    if is_last and n_plain < place.n_codes:
        memset(cells + n_plain * words, 0, 8 * words * (place.n_codes - n_plain))


cdef inline void pass_over(
    int64_t* cells, const Placement* place, int64_t words, bint is_last
) noexcept nogil:
    """As `unpack_as`, for a feature that is in the pages but has been left out."""
    cdef int64_t digit, word, run = place.divisor * words
    for digit in range(1, 0 if is_last else place.radix):
        for word in range(run):
            cells[word] += cells[digit * run + word]
    if is_last:
        memset(cells, 0, 8 * words * place.n_codes)


cdef inline dispatched move_cells(int64_t* source, int64_t* target, int64_t size) noexcept nogil:
    cdef int64_t index
    for index in range(size):
        target[index] += source[index]
        source[index] = 0


cdef inline dispatched unpack_features(
    int64_t* cells, const Placement* places, int64_t n_features, int shift, bint overwrite,
    int64_t* histogram,
) noexcept nogil:
    """Moves each feature's share of the cells to its bins. Higher digits must come first."""
    cdef const Placement* place = places
    cdef bint is_last
    cdef int64_t feature, words = 1 if shift else 2
    for feature in range(n_features):
        place = places + feature
        is_last = feature + 1 == n_features or place[1].first_cell != place.first_cell
        if place.n_bins == 0:
            pass_over(cells + place.first_cell * words, place, words, is_last)
        elif shift and overwrite:
            unpack_as(cells, place, shift, 1, is_last, True, histogram)
        elif shift:
            unpack_as(cells, place, shift, 1, is_last, False, histogram)
        elif overwrite:
            unpack_as(cells, place, 0, 2, is_last, True, histogram)
        else:
            unpack_as(cells, place, 0, 2, is_last, False, histogram)
    if place.tile.code_bytes == LISTED:
        memset(cells + (place.tile.first_cell + TOTAL_CELL) * words, 0, 8 * words)
