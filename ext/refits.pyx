"""Sums over rows that are marked with their leaves, from which the leaves get new values.

`marks` is [output, row, 2]. The first is the row's leaf, negated bit by bit if the row was not
drawn. Such a row counts only with `takes_all`. The second is free for these kernels.
"""
from cpu cimport claim, dispatched, inlined
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from losses cimport BLOCK, Rows, Softmax, derive, part_of, rows_in, weigh
from rules cimport round_hessian


# Float32 numbers are summed without rounding, in a digit for every eight exponents.
cdef enum:
    DIGITS = 32

N_DIGITS = DIGITS


cdef union Single:
    float value
    int32_t bits


cdef inline int32_t leaf_in(int32_t mark, bint takes_all) noexcept nogil:
    """Negative for a row that does not count."""
    return mark ^ ((mark >> 31) & -takes_all)


def add_derivatives(
    block, bint takes_all, int loss, double setting, double positive_weight,
    const int64_t[::1] first_leaves, const double[::1] shifts, int64_t[:, :, :, ::1] digits,
):
    """`digits` is [thread, leaf, gradient or hessian, digit]. `shifts` moves a single output."""
    cdef Rows rows = rows_in(block.margins, block.labels, block.weights)
    cdef const int32_t[:, :, ::1] marks = block.marks
    cdef int64_t index
    for index in prange((rows.size + BLOCK - 1) // BLOCK, nogil=True, num_threads=digits.shape[0]):
        add_block(
            takes_all, loss, setting, positive_weight, part_of(rows, index * BLOCK, BLOCK),
            &marks[0, index * BLOCK, 0], &first_leaves[0], &shifts[0], &digits[threadid(), 0, 0, 0],
        )


cdef dispatched add_block(
    bint takes_all, int loss, double setting, double positive_weight, Rows rows,
    const int32_t* marks, const int64_t* first_leaves, const double* shifts, int64_t* digits,
) noexcept nogil:
    cdef double[BLOCK] gradient, hessian, weights, shifted
    cdef Softmax sums
    cdef int32_t[2][BLOCK] places, amounts
    cdef int64_t* own
    cdef int64_t row, output, leaf
    weigh(&rows, positive_weight, weights)
    if rows.n_outputs == 1:
        for row in range(rows.size):
            shifted[row] = rows.margins[row] + shifts[max(0, leaf_in(marks[2 * row], takes_all))]
        rows.margins = shifted
    for output in range(rows.n_outputs):
        derive(loss, setting, &rows, output, &sums, gradient, hessian)
        split_into_digits(gradient, weights, rows.size, places[0], amounts[0])
        split_into_digits(hessian, weights, rows.size, places[1], amounts[1])
        for row in range(rows.size):
            leaf = leaf_in(marks[2 * (output * rows.stride + row)], takes_all)
            own = digits + 2 * DIGITS * (first_leaves[output] + max(0, leaf))
            own[places[0][row]] += amounts[0][row] & ~(leaf >> 63)
            own[DIGITS + places[1][row]] += amounts[1][row] & ~(leaf >> 63)


cdef inline inlined split_into_digits(
    const double* values, const double* weights, int64_t size, int32_t* places, int32_t* amounts
) noexcept nogil:
    """Digit d counts in units of 2^(8d - 150)."""
    cdef Single number
    cdef int32_t exponent, amount
    cdef int64_t row
    for row in range(size):
        number.value = <float>(values[row] * weights[row])
        exponent = (number.bits >> 23) & 255
        amount = ((number.bits & 0x7fffff) | 0x800000 if exponent else 0) << (exponent & 7)
        places[row], amounts[row] = exponent >> 3, -amount if number.bits < 0 else amount


def count_residuals(
    block, bint takes_all, double weight_scale, const uint32_t[::1] prefixes, int known_bits,
    int next_bits, int64_t[:, :, ::1] cells,
):
    """Weighs each leaf's residuals by their next bits, if they begin with the leaf's prefix.

    The bits are those of a float32, changed to sort like it. `cells` is [thread, leaf, bits].
    """
    cdef Rows rows = rows_in(block.margins, block.labels, block.weights)
    cdef int32_t[:, :, ::1] marks = block.marks
    cdef int64_t part, size = (rows.size + cells.shape[0] - 1) // cells.shape[0]
    for part in prange((rows.size + size - 1) // size, nogil=True, num_threads=cells.shape[0]):
        count_rows(
            part_of(rows, part * size, size), &marks[0, part * size, 0], takes_all, weight_scale,
            &prefixes[0], known_bits, next_bits, &cells[part, 0, 0],
        )


cdef dispatched count_rows(
    Rows rows, int32_t* marks, bint takes_all, double weight_scale, const uint32_t* prefixes,
    int known_bits, int next_bits, int64_t* cells,
) noexcept nogil:
    cdef int64_t row, leaf
    cdef uint64_t cell
    cdef Single residual
    for row in range(0 if known_bits else rows.size):
        residual.value = <float>(rows.labels[row] - rows.margins[row]) + <float>0
        marks[2 * row + 1] = residual.bits ^ ((residual.bits >> 31) | <int32_t>0x80000000U)
    for row in range(rows.size):
        leaf = leaf_in(marks[2 * row], takes_all)
        cell = <uint32_t>marks[2 * row + 1] >> (32 - known_bits - next_bits)
        cell -= <uint64_t>prefixes[max(0, leaf)] << next_bits
        if (cell >> next_bits == 0) & (leaf >= 0) and (rows.weights == NULL or rows.weights[row]):
            cells[(leaf << next_bits) + cell] += (
                1 if rows.weights == NULL else round_hessian(rows.weights[row] * weight_scale)
            )


def add_marked(double[:, ::1] margins, const int32_t[:, ::1] marks, const double[:, ::1] values):
    """Adds `values[leaf, part]` to `margins[part, row]`, for one tree."""
    cdef int64_t part, row
    with nogil:
        for part in range(values.shape[1]):
            claim(&margins[part, 0], 8 * marks.shape[0])
            for row in range(marks.shape[0]):
                margins[part, row] += values[leaf_in(marks[row, 0], True), part]
