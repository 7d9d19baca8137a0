# The second-order gain, and the leaf value that earns it. All in the units of the integer sums.
from libc.math cimport copysign, fabs
from libc.stdint cimport int64_t


cdef struct Sums:
    int64_t gradient
    int64_t hessian


cdef struct Penalty:
    double l1
    double l2


cdef inline Sums plus(Sums first, Sums second) noexcept nogil:
    return Sums(first.gradient + second.gradient, first.hessian + second.hessian)


cdef inline Sums minus(Sums first, Sums second) noexcept nogil:
    return Sums(first.gradient - second.gradient, first.hessian - second.hessian)


cdef inline double shrunk_size(Sums sums, Penalty penalty) noexcept nogil:
    """The size of the gradients' sum, after the L1 penalty's soft threshold."""
    cdef double size = fabs(<double>sums.gradient) - penalty.l1
    return size if size > 0 else 0.0


cdef inline double score(Sums sums, Penalty penalty) noexcept nogil:
    """A split's gain is its children's scores less its own."""
    cdef double size = shrunk_size(sums, penalty)
    return size * size / (sums.hessian + penalty.l2)


cdef inline double score_at(Sums sums, Penalty penalty, double value) noexcept nogil:
    """The score of a leaf that is held to that value."""
    cdef double slope = sums.gradient * value + penalty.l1 * fabs(value)
    return -2 * slope - (sums.hessian + penalty.l2) * value * value


cdef inline double bound_scores(
    double gradient, double hessian, double total_gradient, double total_hessian, Penalty penalty
) noexcept nogil:
    """At least the two children's scores, from either one's sums. It may be NaN.

    It works in doubles, which vectorize. The slack covers what subtracting them can lose.
    """
    cdef double slack = 1e-15 * (fabs(gradient) + fabs(total_gradient))
    cdef double left_size = max(0.0, fabs(gradient) + slack - penalty.l1)
    cdef double right_size = max(0.0, fabs(total_gradient - gradient) + slack - penalty.l1)
    cdef double left_mass = hessian + penalty.l2
    cdef double right_mass = max(0.0, total_hessian * (1 - 1e-15) - hessian) + penalty.l2
    return (1 + 1e-12) * (
        (left_size * left_size * right_mass + right_size * right_size * left_mass)
        / (left_mass * right_mass)
    )


cdef inline double leaf_value(Sums sums, Penalty penalty) noexcept nogil:
    """Only a root can be empty, where a sample has no row."""
    return copysign(shrunk_size(sums, penalty), -sums.gradient) / max(1, sums.hessian + penalty.l2)
