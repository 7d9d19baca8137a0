# The built-in losses, on a block of rows. Each output's margins are `stride` apart.
from cpu cimport inlined
from libc.stdint cimport int64_t
from rules cimport exp


# Mirrors Loss in ooboost/objectives.py.
cdef enum:
    SQUARED, LOGISTIC, SOFTMAX


cdef enum:
    BLOCK = 256


cdef inline inlined softmax_totals(
    const double* margins, int64_t stride, int64_t n_outputs, int64_t size, double* highest,
    double* total,
) noexcept nogil:
    """Each row's highest margin, and its sum of exp(margin - highest)."""
    cdef int64_t output, row
    for row in range(size):
        highest[row] = margins[row]
        total[row] = 0
    for output in range(1, n_outputs):
        for row in range(size):
            highest[row] = max(highest[row], margins[output * stride + row])
    for output in range(n_outputs):
        for row in range(size):
            total[row] += exp(margins[output * stride + row] - highest[row])
