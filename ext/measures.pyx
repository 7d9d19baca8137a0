"""Responses, losses and the order-free sums that metrics are made of."""
from fractions import Fraction

import numpy as np

cimport rules
from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t, uint64_t
from losses cimport BLOCK, LOGISTIC, SQUARED, softmax_totals
from rules cimport bits_of, exp, logistic_loss, sigmoid, squared_loss


cdef enum:
    DIGITS = 72  # of 32 bits each, which together span every double


def log(double x):
    """The logarithm that the kernels use, which is the same on every platform."""
    return rules.log(x)


cdef class ExactSum:
    """A sum of doubles without rounding, so that their order and grouping cannot matter."""

    cdef object scaled  # the sum times 2^1075, as a Python integer

    def __init__(self):
        self.scaled = 0

    def add(self, const double[::1] values):
        digits = np.zeros((1, DIGITS), np.int64)
        cdef int64_t[:, ::1] view = digits
        if values.shape[0]:
            add_digits(&values[0], values.shape[0], &view[0, 0])
        self.carry(digits)

    def add_losses(
        self, int loss, const double[:, ::1] margins, const double[::1] labels,
        const double[::1] weights, int n_threads,
    ):
        """Adds each row's loss, times its weight. `margins` is [output, row]."""
        digits = np.zeros((n_threads, DIGITS), np.int64)
        cdef int64_t[:, ::1] view = digits
        cdef int64_t block, start, n_rows = labels.shape[0]
        cdef bint weighted = weights is not None
        for block in prange((n_rows + BLOCK - 1) // BLOCK, nogil=True, num_threads=n_threads):
            start = block * BLOCK
            add_block_losses(
                loss, &margins[0, start], margins.shape[1], margins.shape[0],
                min(BLOCK, n_rows - start), &labels[start], &weights[start] if weighted else NULL,
                &view[threadid(), 0],
            )
        self.carry(digits)

    cdef carry(self, digits):
        totals = digits.sum(axis=0)
        for place in np.flatnonzero(totals).tolist():
            self.scaled += int(totals[place]) << (32 * place)

    @property
    def value(self):
        return Fraction(self.scaled, 1 << int(1075))


cdef inline void add_digits(const double* values, int64_t size, int64_t* digits) noexcept nogil:
    cdef int64_t row, bits, exponent, sign
    cdef uint64_t mantissa, high
    cdef int64_t* digit
    for row in range(size):
        bits = bits_of(values[row])
        exponent = (bits >> 52) & 0x7ff
        mantissa = (bits & 0xfffffffffffffLL) | (<int64_t>(exponent != 0) << 52)
        exponent += exponent == 0
        sign = (bits >> 63) | 1
        digit = digits + (exponent >> 5)
        high = mantissa >> (32 - (exponent & 31))
        digit[0] += sign * <int64_t>((mantissa << (exponent & 31)) & 0xffffffffULL)
        digit[1] += sign * <int64_t>(high & 0xffffffffULL)
        digit[2] += sign * <int64_t>(high >> 32)


cdef dispatched add_block_losses(
    int loss, const double* margins, int64_t stride, int64_t n_outputs, int64_t size,
    const double* labels, const double* weights, int64_t* digits,
) noexcept nogil:
    cdef double[BLOCK] losses, highest
    cdef int64_t row
    if loss == SQUARED:
        for row in range(size):
            losses[row] = squared_loss(margins[row], labels[row])
    elif loss == LOGISTIC:
        for row in range(size):
            losses[row] = logistic_loss(margins[row], labels[row])
    else:
        softmax_totals(margins, stride, n_outputs, size, highest, losses)
        for row in range(size):
            losses[row] = rules.log(losses[row])
        for row in range(size):
            losses[row] += highest[row] - margins[<int64_t>labels[row] * stride + row]
    if weights != NULL:
        for row in range(size):
            losses[row] *= weights[row]
    add_digits(losses, size, digits)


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
    cdef double[BLOCK] highest, total
    cdef int64_t row, output
    if n_outputs == 1:
        for row in range(size):
            out[row] = sigmoid(margins[row])
        return
    softmax_totals(margins, stride, n_outputs, size, highest, total)
    for output in range(n_outputs):
        for row in range(size):
            out[output * stride + row] = (
                exp(margins[output * stride + row] - highest[row]) / total[row]
            )
