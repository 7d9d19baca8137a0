# Adds rows into cells, one cell a stored code, and cells into histograms, one pair a bin.
#
# A wide cell is two int64 sums. A narrow cell is one int64, with the hessians' sum in its low
# `shift` bits and the gradients' above them. A shift of 0 stands for wide cells.
from cpu cimport Pair, add_pair, dispatched, inlined, load_pair, opaque, outlined, prefetch
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from pages cimport BYTE_CODES, Placement
from rules cimport round_gradient, round_hessian


cdef enum:
    GROUP = 4  # planes added in one pass; more would push their cells out of L1
    LINE = 64
    STEP = 8  # rows between prefetches, and the byte codes in a word


cdef struct FixedPoint:
    double gradient_scale
    double hessian_scale
    int shift


# How codes are read: for the root's rows or a listed few, from byte planes, from a tile that
# `interleave` made, or from one plane of two-byte codes.
cdef enum:
    EVERY_ROW, LISTED_ROWS, TILED_ROWS, EVERY_SHORT, LISTED_SHORTS


# One node's rows in one group of planes, and the cells that they go into.
cdef struct Run:
    int reading
    int n_planes
    bint wide
    const uint8_t* codes
    int64_t stride
    const uint16_t* rows
    const int64_t* values
    int64_t n_rows
    int64_t* cells


# Memory to fetch while rows are added: the next group's codes, and the next node's cells.
cdef struct Lookahead:
    const uint8_t* codes
    const uint8_t* codes_end
    int64_t code_lines  # a step
    const uint8_t* cells
    const uint8_t* cells_end


cdef inline dispatched gather(
    const float* pairs, const uint16_t* rows, int64_t n_rows, FixedPoint fixed, int64_t* out
) noexcept nogil:
    """Rounds the rows' gradients into cells' form. `rows` is NULL for the page's own order."""
    cdef uint64_t[512] picked
    cdef const float* source
    cdef int64_t row, size, start = 0
    while start < n_rows:
        size = min(512, n_rows - start)
        source = pairs + 2 * start
        if rows != NULL:
            for row in range(size):
                picked[row] = (<const uint64_t*>pairs)[rows[start + row]]
            source = <const float*>picked
        if fixed.shift:
            for row in range(size):
                out[start + row] = <int64_t>(
                    <uint64_t>round_gradient(source[2 * row] * fixed.gradient_scale) << fixed.shift
                ) + round_hessian(source[2 * row + 1] * fixed.hessian_scale)
        else:
            for row in range(size):
                out[2 * (start + row)] = round_gradient(source[2 * row] * fixed.gradient_scale)
                out[2 * (start + row) + 1] = round_hessian(
                    source[2 * row + 1] * fixed.hessian_scale
                )
        start += size


cdef inline dispatched interleave(
    const uint8_t* codes, int64_t stride, int64_t n_rows, uint8_t* tile
) noexcept nogil:
    """Puts a whole group's codes side by side, so that a row needs one cache line and not four."""
    cdef int64_t row, plane
    for row in range(n_rows):
        for plane in range(GROUP):
            tile[GROUP * row + plane] = codes[plane * stride + row]


cdef inline inlined add_rows_as(
    const Run* run, int reading, int n_planes, bint wide, Lookahead* ahead
) noexcept nogil:
    """The CPU's limit here is loads and stores, so one load fetches several codes where it can."""
    cdef const uint8_t* planes[GROUP]
    cdef uint64_t[GROUP] words
    cdef const uint16_t* rows = run.rows
    cdef const int64_t* values = run.values
    cdef int64_t* cells = run.cells
    cdef int64_t lane, line, plane, index = 0, n_rows = run.n_rows
    ahead.cells_end = ahead.cells + n_planes * BYTE_CODES * (16 if wide else 8)
    for plane in range(n_planes):
        planes[plane] = opaque(run.codes + plane * run.stride)
    while index + STEP <= n_rows:
        if ahead.codes < ahead.codes_end:
            for line in range(ahead.code_lines):
                prefetch(ahead.codes + line * LINE)
            ahead.codes += ahead.code_lines * LINE
        if reading != EVERY_ROW and ahead.cells < ahead.cells_end:
            for line in range(4):
                prefetch(ahead.cells + line * LINE)
            ahead.cells += 4 * LINE
        if reading == EVERY_ROW:
            for plane in range(n_planes):
                words[plane] = (<const uint64_t*>(planes[plane] + index))[0]
        for lane in range(STEP):
            add_row(planes, words, reading, n_planes, rows, values, index + lane, wide, cells)
        index += STEP
    if reading == EVERY_ROW and index < n_rows:
        # Planes are padded to whole cache lines, so this stays inside.
        for plane in range(n_planes):
            words[plane] = (<const uint64_t*>(planes[plane] + index))[0]
    for index in range(index, n_rows):
        add_row(planes, words, reading, n_planes, rows, values, index, wide, cells)


cdef inline inlined add_row(
    const uint8_t** planes, uint64_t* words, int reading, int n_planes, const uint16_t* rows,
    const int64_t* values, int64_t index, bint wide, int64_t* cells,
) noexcept nogil:
    cdef int64_t plane, packed, row = index
    cdef uint64_t code, word = 0
    cdef Pair pair
    if wide:
        pair = load_pair(values + 2 * index)
    else:
        packed = values[index]
    if reading != EVERY_ROW and reading != EVERY_SHORT:
        row = rows[index]
    if reading == TILED_ROWS:
        word = (<const uint32_t*>planes[0])[row]
    for plane in range(n_planes):
        if reading == EVERY_ROW:
            code = words[plane] & 255
            words[plane] >>= 8
        elif reading == TILED_ROWS:
            code = (word >> (8 * plane)) & 255
        elif reading == LISTED_ROWS:
            code = planes[plane][row]
        else:
            code = (<const uint16_t*>planes[0])[row]
        if wide:
            add_pair(cells + 2 * plane * BYTE_CODES + 2 * code, pair)
        else:
            (cells + plane * BYTE_CODES)[code] += packed


cdef inline inlined add_planes(const Run* run, int reading, Lookahead* ahead) noexcept nogil:
    """Each call passes constants, so the compiler builds the one loop anew for each case."""
    if reading == TILED_ROWS or (reading <= LISTED_ROWS and run.n_planes == GROUP):
        add_either_width(run, reading, GROUP, ahead)
    elif reading <= LISTED_ROWS and run.n_planes == 3:
        add_either_width(run, reading, 3, ahead)
    elif reading <= LISTED_ROWS and run.n_planes == 2:
        add_either_width(run, reading, 2, ahead)
    else:
        add_either_width(run, reading, 1, ahead)


cdef inline inlined add_either_width(
    const Run* run, int reading, int n_planes, Lookahead* ahead
) noexcept nogil:
    if run.wide:
        add_rows_as(run, reading, n_planes, True, ahead)
    else:
        add_rows_as(run, reading, n_planes, False, ahead)


cdef inline outlined add_rows(const Run* run, Lookahead* ahead) noexcept nogil:
    if run.reading == EVERY_ROW:
        add_planes(run, EVERY_ROW, ahead)
    elif run.reading == LISTED_ROWS:
        add_planes(run, LISTED_ROWS, ahead)
    elif run.reading == TILED_ROWS:
        add_planes(run, TILED_ROWS, ahead)
    elif run.reading == EVERY_SHORT:
        add_planes(run, EVERY_SHORT, ahead)
    else:
        add_planes(run, LISTED_SHORTS, ahead)


cdef inline inlined add_cell(const int64_t* cell, int shift, int64_t* pair) noexcept nogil:
    if shift:
        pair[0] += cell[0] >> shift
        pair[1] += cell[0] & ((<int64_t>1 << shift) - 1)
    else:
        pair[0] += cell[0]
        pair[1] += cell[1]


cdef inline dispatched unpack_feature(
    const int64_t* cells, const Placement* place, int shift, int64_t* histogram
) noexcept nogil:
    """Adds one feature's share of the cells to its bins."""
    cdef int64_t words = 1 if shift else 2
    cdef int64_t radix = place.radix, divisor = place.divisor, n_codes = place.n_codes
    cdef int64_t bin_index, code, run, word, total
    cdef int64_t[2] joint
    cells += place.first_cell * words
    histogram += 2 * place.first_bin
    if radix == n_codes:
        if shift:
            for code in range(n_codes):
                add_cell(cells + code, shift, histogram + 2 * code)
        else:
            for code in range(2 * n_codes):
                histogram[code] += cells[code]
        return
    for bin_index in range(radix):
        for word in range(words):
            total = 0
            run = bin_index * divisor
            while run < n_codes:
                for code in range(run, run + divisor):
                    total += cells[code * words + word]
                run += divisor * radix
            joint[word] = total
        add_cell(joint, shift, histogram + 2 * bin_index)
