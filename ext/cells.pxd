# Adds rows into cells, one cell a stored code, and cells into histograms, one pair a bin.
#
# A wide cell is two int64 sums. A narrow cell is one int64, with the hessians' sum in its low
# `shift` bits and the gradients' above them. A shift of 0 stands for wide cells.
from cpu cimport Pair, add_pair, dispatched, inlined, load_pair, prefetch
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from pages cimport BYTE_CODES, Placement
from rules cimport round_gradient, round_hessian


cdef enum:
    GROUP = 4  # planes added in one pass; more would push their cells out of L1
    LINE = 64
    STEP = 8  # rows between prefetches


cdef struct FixedPoint:
    double gradient_scale
    double hessian_scale
    int shift


# Memory to fetch while rows are added: the next group's codes, and the next node's cells.
cdef struct Lookahead:
    const uint8_t* codes
    const uint8_t* codes_end
    int64_t code_lines  # a step
    const uint8_t* cells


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


cdef inline inlined add_row(
    const uint8_t* codes, int64_t stride, int n_planes, int width, int64_t row,
    const int64_t* values, int64_t index, bint wide, int64_t* cells,
) noexcept nogil:
    cdef int64_t plane, code, packed
    cdef Pair pair
    if wide:
        pair = load_pair(values + 2 * index)
    else:
        packed = values[index]
    for plane in range(n_planes):
        code = (<const uint16_t*>codes)[row] if width == 2 else (codes + plane * stride)[row]
        if wide:
            add_pair(cells + 2 * plane * BYTE_CODES + 2 * code, pair)
        else:
            (cells + plane * BYTE_CODES)[code] += packed


cdef inline inlined add_rows_as(
    const uint8_t* codes, int64_t stride, int n_planes, int width, const uint16_t* rows,
    bint ordered, int64_t n_rows, const int64_t* values, bint wide, int64_t* cells,
    Lookahead* ahead,
) noexcept nogil:
    cdef int64_t lane, line, index = 0
    cdef int64_t cell_bytes = n_planes * BYTE_CODES * (16 if wide else 8)
    while index + STEP <= n_rows:
        if ahead.codes < ahead.codes_end:
            for line in range(ahead.code_lines):
                prefetch(ahead.codes + line * LINE)
            ahead.codes += ahead.code_lines * LINE
        if ordered and index * (4 * LINE // STEP) < cell_bytes:
            for line in range(4):
                prefetch(ahead.cells + index * (4 * LINE // STEP) + line * LINE)
        for lane in range(STEP):
            add_row(
                codes, stride, n_planes, width, rows[index + lane] if ordered else index + lane,
                values, index + lane, wide, cells,
            )
        index += STEP
    for index in range(index, n_rows):
        add_row(
            codes, stride, n_planes, width, rows[index] if ordered else index, values, index, wide,
            cells,
        )


cdef inline inlined add_rows_of(
    const uint8_t* codes, int64_t stride, int n_planes, int width, const uint16_t* rows,
    int64_t n_rows, const int64_t* values, bint wide, int64_t* cells, Lookahead* ahead,
) noexcept nogil:
    if rows == NULL:
        add_rows_as(codes, stride, n_planes, width, rows, False, n_rows, values, wide, cells, ahead)
    else:
        add_rows_as(codes, stride, n_planes, width, rows, True, n_rows, values, wide, cells, ahead)


cdef inline inlined add_rows(
    const uint8_t* codes, int64_t stride, int n_planes, int width, const uint16_t* rows,
    int64_t n_rows, const int64_t* values, bint wide, int64_t* cells, Lookahead* ahead,
) noexcept nogil:
    """Each call below passes constants, so the compiler unrolls the one loop for each case."""
    if width == 2:
        add_rows_of(codes, stride, 1, 2, rows, n_rows, values, wide, cells, ahead)
    elif n_planes == GROUP:
        add_rows_of(codes, stride, GROUP, 1, rows, n_rows, values, wide, cells, ahead)
    elif n_planes == 3:
        add_rows_of(codes, stride, 3, 1, rows, n_rows, values, wide, cells, ahead)
    elif n_planes == 2:
        add_rows_of(codes, stride, 2, 1, rows, n_rows, values, wide, cells, ahead)
    else:
        add_rows_of(codes, stride, 1, 1, rows, n_rows, values, wide, cells, ahead)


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
