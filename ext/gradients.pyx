"""Computes each row's gradient and hessian, and the spread of their sizes."""
import numpy as np

from cpu cimport dispatched, inlined
from cython.parallel cimport prange, threadid
from libc.float cimport FLT_MIN
from libc.stdint cimport int32_t, int64_t, uint64_t
from losses cimport BLOCK, LOGISTIC, SQUARED, softmax_totals
from pages cimport Page, output_start
from rules cimport (
    Derivatives,
    draw,
    draw_share,
    exp,
    logistic_derivatives,
    softmax_derivatives,
    squared_derivatives,
)


# The columns of a spread, as ooboost/growing/fixed_point.py reads them. The first two are the
# bits of float32 magnitudes, which sort like the numbers. All are over nonzero values.
cdef enum:
    HIGHEST, NEGATED_LOWEST, COUNT, EXPONENT_SUM, EXPONENT_SQUARES, SPREAD_SIZE


# Mirrors Sample in ooboost/growing/shard.py.
cdef struct Sample:
    uint64_t key
    double share


def compute_gradients(
    int loss, const Page[::1] pages, int64_t n_outputs, const double[::1] margins,
    const double[::1] labels, const double[::1] weights, float[::1] gradients, sample,
    int n_threads,
):
    """Writes (gradient, hessian) pairs. Returns spreads, as [thread, output, which, column].

    A hessian is 0 only for a row that the sample leaves out.
    """
    spreads = np.zeros((n_threads, n_outputs + 2, 2, SPREAD_SIZE), np.int64)  # 2: no shared line
    spreads[..., NEGATED_LOWEST] = -0x7fffffff
    cdef int64_t[:, :, :, ::1] view = spreads
    cdef bint weighted = weights is not None
    cdef int64_t blocks_a_page = 0, task, start, at
    cdef const Page* page
    cdef Sample drawing = Sample(draw(sample.key, 0), sample.share)
    for task in range(pages.shape[0]):
        blocks_a_page = max(blocks_a_page, (pages[task].n_rows + BLOCK - 1) // BLOCK)
    for task in prange(
        pages.shape[0] * blocks_a_page, nogil=True, schedule="static", num_threads=n_threads
    ):
        page = &pages[task // blocks_a_page]
        start = task % blocks_a_page * BLOCK
        if start < page.n_rows:
            at = output_start(page, 0, n_outputs) + start
            compute_block(
                loss, &margins[at], page.n_rows, n_outputs, min(BLOCK, page.n_rows - start),
                &labels[page.first_row + start],
                &weights[page.first_row + start] if weighted else NULL, drawing,
                page.first_row + start,
                &gradients[2 * at], &view[threadid(), 0, 0, 0],
            )
    return spreads[:, :n_outputs]


cdef dispatched compute_block(
    int loss, const double* margins, int64_t stride, int64_t n_outputs, int64_t size,
    const double* labels, const double* weights, Sample sample, int64_t first_row, float* pairs,
    int64_t* spreads,
) noexcept nogil:
    cdef double[BLOCK] gradient, hessian, highest, total, drawn
    cdef double damping
    cdef Derivatives found
    cdef int64_t row, output
    if sample.share < 1:
        for row in range(size):
            drawn[row] = 1.0 if draw_share(sample.key, first_row + row) < sample.share else 0.0
        for row in range(0 if weights == NULL else size):
            drawn[row] *= weights[row]
        weights = drawn
    if loss == SQUARED:
        for row in range(size):
            found = squared_derivatives(margins[row], labels[row])
            gradient[row], hessian[row] = found.gradient, found.hessian
        store(gradient, hessian, weights, size, pairs, spreads)
    elif loss == LOGISTIC:
        for row in range(size):
            found = logistic_derivatives(margins[row], labels[row])
            gradient[row], hessian[row] = found.gradient, found.hessian
        store(gradient, hessian, weights, size, pairs, spreads)
    else:
        damping = n_outputs / (n_outputs - 1.0)
        softmax_totals(margins, stride, n_outputs, size, highest, total)
        for output in range(n_outputs):
            for row in range(size):
                found = softmax_derivatives(
                    exp(margins[output * stride + row] - highest[row]) / total[row],
                    1.0 if labels[row] == output else 0.0,
                    damping,
                )
                gradient[row], hessian[row] = found.gradient, found.hessian
            store(
                gradient, hessian, weights, size, pairs + 2 * output * stride,
                spreads + 2 * output * SPREAD_SIZE,
            )


cdef union Single:
    float value
    int32_t bits


cdef inline inlined store(
    double* gradient, double* hessian, const double* weights, int64_t size, float* pairs,
    int64_t* spreads,
) noexcept nogil:
    cdef Single[BLOCK] short_gradient, short_hessian
    cdef int64_t row
    if weights != NULL:
        for row in range(size):
            gradient[row] *= weights[row]
            hessian[row] = max(hessian[row] * weights[row], FLT_MIN) if weights[row] else 0.0
    for row in range(size):
        short_gradient[row].value = pairs[2 * row] = <float>gradient[row]
        short_hessian[row].value = pairs[2 * row + 1] = <float>hessian[row]
    widen_spread(short_gradient, size, spreads)
    widen_spread(short_hessian, size, spreads + SPREAD_SIZE)


cdef inline inlined widen_spread(
    const Single* values, int64_t size, int64_t* spread
) noexcept nogil:
    cdef int32_t magnitude, exponent, highest = 0, lowest = 0x7fffffff
    cdef int32_t count = 0, total = 0, squares = 0
    cdef int64_t row
    for row in range(size):
        magnitude = values[row].bits & 0x7fffffff
        exponent = magnitude >> 23
        highest = max(highest, magnitude)
        lowest = min(lowest, magnitude if magnitude else 0x7fffffff)
        count += magnitude != 0
        total += exponent
        squares += exponent * exponent
    spread[HIGHEST] = max(spread[HIGHEST], highest)
    spread[NEGATED_LOWEST] = max(spread[NEGATED_LOWEST], -lowest)
    spread[COUNT] += count
    spread[EXPONENT_SUM] += total
    spread[EXPONENT_SQUARES] += squares
