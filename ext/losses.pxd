# The built-in losses, on a block of rows.
from cpu cimport inlined
from libc.stdint cimport int64_t
from records cimport first_record
from rules cimport exp


cdef extern from "losses.h" nogil:
    enum:
        SQUARED "OOB_SQUARED"
        LOGISTIC "OOB_LOGISTIC"
        SOFTMAX "OOB_SOFTMAX"
        ABSOLUTE "OOB_ABSOLUTE"
        HUBER "OOB_HUBER"
        QUANTILE "OOB_QUANTILE"
        POISSON "OOB_POISSON"
        GAMMA "OOB_GAMMA"
        TWEEDIE "OOB_TWEEDIE"
        EXPONENTIAL "OOB_EXPONENTIAL"
        CUSTOM "OOB_CUSTOM"
        MEANS "OOB_MEANS"
        VOTES "OOB_VOTES"
        MOST_TIMES "OOB_MOST_TIMES"

    ctypedef struct Derivatives "oob_derivatives":
        double gradient
        double hessian

    double sigmoid "oob_sigmoid"(double margin)
    Derivatives derive_row "oob_derive"(int loss, double setting, double margin, double label)
    double row_loss "oob_loss"(int loss, double setting, double margin, double label)
    Derivatives softmax_derivatives "oob_softmax_derivatives"(
        double share, double is_label, double damping)
    double times_drawn "oob_times_drawn"(double draw, const double* chances, int most_times)


cdef enum:
    BLOCK = 256


cdef struct Rows:
    const double* margins  # each output's are `stride` apart
    int64_t stride
    int64_t n_outputs
    int64_t size
    const double* labels
    const double* weights  # NULL where all are 1


# Each row's highest margin, and its sum of exp(margin - highest).
cdef struct Softmax:
    double[BLOCK] highest
    double[BLOCK] total


cdef inline Rows rows_in(margins, labels, weights) except *:
    """The caller keeps the arrays alive. `margins` is [output, row]."""
    cdef Rows rows = Rows(
        <double*>first_record(margins, 8), len(labels), len(margins), len(labels),
        <double*>first_record(labels, 8), NULL,
    )
    if weights is not None:
        rows.weights = <double*>first_record(weights, 8)
    return rows


cdef inline Rows part_of(Rows rows, int64_t start, int64_t most) noexcept nogil:
    rows.margins, rows.labels = rows.margins + start, rows.labels + start
    rows.size = min(most, rows.size - start)
    if rows.weights != NULL:
        rows.weights += start
    return rows


cdef inline inlined sum_softmax(const Rows* rows, Softmax* sums) noexcept nogil:
    cdef int64_t output, row, size = rows.size, stride = rows.stride
    cdef const double* margins = rows.margins
    for row in range(size):
        sums.highest[row] = margins[row]
        sums.total[row] = 0
    for output in range(1, rows.n_outputs):
        for row in range(size):
            sums.highest[row] = max(sums.highest[row], margins[output * stride + row])
    for output in range(rows.n_outputs):
        for row in range(size):
            sums.total[row] += exp(margins[output * stride + row] - sums.highest[row])


cdef inline inlined apply_as(
    int loss, double setting, const Rows* rows, double* first, double* second
) noexcept nogil:
    cdef const double* margins = rows.margins
    cdef const double* labels = rows.labels
    cdef Derivatives found
    cdef int64_t row
    for row in range(rows.size):
        if second == NULL:
            first[row] = row_loss(loss, setting, margins[row], labels[row])
        else:
            found = derive_row(loss, setting, margins[row], labels[row])
            first[row], second[row] = found.gradient, found.hessian


cdef inline inlined apply_loss(
    int loss, double setting, const Rows* rows, double* first, double* second
) noexcept nogil:
    """Writes gradients and hessians, or losses if `second` is NULL.

    Each call passes a constant, so the compiler builds a vectorized loop for each loss.
    """
    if loss == LOGISTIC:
        apply_as(LOGISTIC, setting, rows, first, second)
    elif loss == ABSOLUTE:
        apply_as(ABSOLUTE, setting, rows, first, second)
    elif loss == HUBER:
        apply_as(HUBER, setting, rows, first, second)
    elif loss == QUANTILE:
        apply_as(QUANTILE, setting, rows, first, second)
    elif loss == POISSON:
        apply_as(POISSON, setting, rows, first, second)
    elif loss == GAMMA:
        apply_as(GAMMA, setting, rows, first, second)
    elif loss == TWEEDIE:
        apply_as(TWEEDIE, setting, rows, first, second)
    elif loss == EXPONENTIAL:
        apply_as(EXPONENTIAL, setting, rows, first, second)
    else:
        apply_as(SQUARED, setting, rows, first, second)


cdef inline inlined derive(
    int loss, double setting, const Rows* rows, int64_t output, Softmax* sums, double* gradient,
    double* hessian,
) noexcept nogil:
    """Call it for each output in turn, with the same `sums`."""
    cdef const double* margins = rows.margins + output * rows.stride
    cdef const double* labels = rows.labels
    cdef double damping = rows.n_outputs / (rows.n_outputs - 1.0)
    cdef Derivatives found
    cdef int64_t row
    if loss != SOFTMAX:
        apply_loss(loss, setting, rows, gradient, hessian)
        return
    if output == 0:
        sum_softmax(rows, sums)
    for row in range(rows.size):
        found = softmax_derivatives(
            exp(margins[row] - sums.highest[row]) / sums.total[row],
            1.0 if labels[row] == output else 0.0,
            damping,
        )
        gradient[row], hessian[row] = found.gradient, found.hessian


cdef inline inlined weigh(Rows* rows, double positive_weight, double* weights) noexcept nogil:
    """Points the rows at `weights`, and fills that in, with positive labels weighing more."""
    cdef int64_t row
    for row in range(rows.size):
        weights[row] = positive_weight if rows.labels[row] == 1 else 1.0
    for row in range(0 if rows.weights == NULL else rows.size):
        weights[row] *= rows.weights[row]
    rows.weights = weights
