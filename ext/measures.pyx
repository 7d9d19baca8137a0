"""Responses, losses and the order-free sums that metrics are made of."""
from fractions import Fraction

import numpy as np

cimport rules
from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint64_t
from losses cimport (
    BLOCK,
    SOFTMAX,
    Rows,
    Softmax,
    apply_loss,
    part_of,
    rows_in,
    sigmoid,
    sum_softmax,
)
from records cimport first_record
from rules cimport bits_of, exp


cdef enum:
    DIGITS = 72  # of 32 bits each, which together span every double


def log(double x):
    """The logarithm that the kernels use, which is the same on every platform."""
    return rules.log(x)


def logs(values):
    return apply_to_each(values, True)


def exps(values):
    return apply_to_each(values, False)


cdef apply_to_each(values, bint takes_log):
    results = np.array(values, float, order="C")
    if results.size:
        log_or_exp(<double*>first_record(results, 8), results.size, takes_log)
    return results


cdef dispatched log_or_exp(double* values, int64_t size, bint takes_log) noexcept nogil:
    cdef int64_t index
    for index in range(size):
        values[index] = rules.log(values[index]) if takes_log else exp(values[index])


cdef class ExactSum:
    """A sum of doubles without rounding, so that their order and grouping cannot matter."""

    cdef object scaled  # the sum times 2^1075, as a Python integer

    def __init__(self):
        self.scaled = 0

    def add(self, const double[::1] values):
        digits = np.zeros((1, DIGITS), np.int64)
        cdef int64_t[:, ::1] view = digits
        cdef int64_t row
        with nogil:
            for row in range(values.shape[0]):
                add_digits(values[row], &view[0, 0])
        self.carry(digits)

    def add_losses(self, int loss, double setting, margins, labels, weights, int n_threads):
        """Adds each row's loss, times its weight. `margins` is [output, row]."""
        digits = np.zeros((n_threads, DIGITS), np.int64)
        cdef int64_t[:, ::1] view = digits
        cdef Rows rows = rows_in(margins, labels, weights)
        cdef int64_t block
        for block in prange((rows.size + BLOCK - 1) // BLOCK, nogil=True, num_threads=n_threads):
            add_block_losses(
                loss, setting, part_of(rows, block * BLOCK, BLOCK), &view[threadid(), 0]
            )
        self.carry(digits)

    cdef carry(self, digits):
        totals = digits.sum(axis=0)
        for place in np.flatnonzero(totals).tolist():
            self.scaled += int(totals[place]) << (32 * place)

    @property
    def value(self):
        return Fraction(self.scaled, 1 << int(1075))


cdef inline void add_digits(double value, int64_t* digits) noexcept nogil:
    cdef int64_t bits = bits_of(value), sign = (bits >> 63) | 1, exponent = (bits >> 52) & 0x7ff
    cdef uint64_t high, mantissa = (bits & 0xfffffffffffffLL) | (<int64_t>(exponent != 0) << 52)
    exponent += exponent == 0
    digits += exponent >> 5
    high = mantissa >> (32 - (exponent & 31))
    digits[0] += sign * <int64_t>((mantissa << (exponent & 31)) & 0xffffffffULL)
    digits[1] += sign * <int64_t>(high & 0xffffffffULL)
    digits[2] += sign * <int64_t>(high >> 32)


cdef dispatched add_block_losses(
    int loss, double setting, Rows rows, int64_t* digits
) noexcept nogil:
    cdef double[BLOCK] losses
    cdef Softmax sums
    cdef int64_t row
    if loss == SOFTMAX:
        sum_softmax(&rows, &sums)
        for row in range(rows.size):
            losses[row] = rules.log(sums.total[row])
        for row in range(rows.size):
            losses[row] += (
                sums.highest[row] - rows.margins[<int64_t>rows.labels[row] * rows.stride + row]
            )
    else:
        apply_loss(loss, setting, &rows, losses, NULL)
    for row in range(0 if rows.weights == NULL else rows.size):
        losses[row] *= rows.weights[row]
    for row in range(rows.size):
        add_digits(losses[row], digits)


def probabilities(const double[:, ::1] margins, int n_threads):
    """The sigmoid of one output, or the softmax of several. Both arrays are [output, row]."""
    result = np.empty((margins.shape[0], margins.shape[1]))
    cdef double[:, ::1] view = result
    cdef int64_t block, n_rows = margins.shape[1], n_blocks = (n_rows + BLOCK - 1) // BLOCK
    for block in prange(n_blocks, nogil=True, num_threads=max(1, min(n_threads, n_blocks))):
        block_probabilities(
            &margins[0, block * BLOCK], n_rows, margins.shape[0],
            min(BLOCK, n_rows - block * BLOCK), &view[0, block * BLOCK],
        )
    return result


cdef dispatched block_probabilities(
    const double* margins, int64_t stride, int64_t n_outputs, int64_t size, double* out
) noexcept nogil:
    cdef Rows rows = Rows(margins, stride, n_outputs, size, NULL, NULL)
    cdef Softmax sums
    cdef int64_t row, output
    if n_outputs == 1:
        for row in range(size):
            out[row] = sigmoid(margins[row])
        return
    sum_softmax(&rows, &sums)
    for output in range(n_outputs):
        for row in range(size):
            out[output * stride + row] = (
                exp(margins[output * stride + row] - sums.highest[row]) / sums.total[row]
            )
