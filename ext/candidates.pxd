# Candidate splits, and the search of a numeric feature. Its last bin holds the missing values.
from cpu cimport dispatched
from gain cimport Penalty, Sums, bound_scores, minus, plus, score
from libc.stdint cimport int32_t, int64_t


cdef enum:
    CHUNK = 256


# The kinds of split. A set is the first `position` levels, ranked by gradient one way or the other.
cdef enum:
    NO_SPLIT, THRESHOLD, ONE_LEVEL, LOWEST_LEVELS, HIGHEST_LEVELS


cdef struct Limits:
    Penalty penalty
    int64_t min_hessian  # of a child; at least 1, so that no child is empty
    double set_l2
    double choice_cost  # of a split on levels, for each e-fold of others like it to choose from
    const double* log_factorials
    double level_smoothing
    double min_level_rows
    double min_set_rows
    int32_t max_set_levels
    int32_t max_one_hot_levels


cdef struct Candidate:
    double gain
    Sums left
    int32_t feature
    int32_t kind
    int32_t position
    int32_t missing_left


cdef struct Search:
    const Limits* limits
    Sums total
    double score
    double hessian_a_row  # cells hold no counts, so rows are estimated from hessians
    int32_t feature
    double choice_cost
    Candidate best


cdef inline void offer(
    Search* search, Sums left, Penalty penalty, int64_t min_hessian, int32_t kind,
    int32_t position, bint missing_left,
) noexcept nogil:
    """Only a higher gain wins, so ties go to the lowest feature, and then the lowest bin."""
    cdef Sums right = minus(search.total, left)
    cdef double gain
    if left.hessian < min_hessian or right.hessian < min_hessian:
        return
    gain = score(left, penalty) + score(right, penalty) - search.score
    if gain > search.best.gain:
        search.best = Candidate(gain, left, search.feature, kind, position, missing_left)


cdef inline void offer_both_ways(
    Search* search, Sums left, Sums missing, Penalty penalty, int64_t min_hessian, int32_t kind,
    int32_t position,
) noexcept nogil:
    if missing.hessian == 0:
        # With nothing to learn from, missing values go to the heavier child.
        offer(
            search, left, penalty, min_hessian, kind, position,
            left.hessian >= search.total.hessian - left.hessian,
        )
    else:
        offer(search, left, penalty, min_hessian, kind, position, False)
        offer(search, plus(left, missing), penalty, min_hessian, kind, position, True)


cdef inline dispatched search_thresholds(
    Search* search, const Sums* bins, int32_t n_bins
) noexcept nogil:
    """Position p sends the bins below p left. At 0, that parts missing values from the rest."""
    cdef Penalty penalty = search.limits.penalty
    cdef int64_t min_hessian = search.limits.min_hessian
    cdef Sums missing = bins[n_bins - 1], left = Sums(0, 0)
    cdef Sums[CHUNK] lefts
    cdef double[CHUNK] gradients, hessians, bounds, other_bounds
    cdef double bar, gradient = search.total.gradient, hessian = search.total.hessian
    cdef int64_t index, size, first = 0
    offer(search, missing, penalty, min_hessian, THRESHOLD, 0, True)
    while first < n_bins - 2:
        size = min(CHUNK, n_bins - 2 - first)
        for index in range(size):
            lefts[index] = left = plus(left, bins[first + index])
            gradients[index], hessians[index] = left.gradient, left.hessian
        for index in range(size):
            bounds[index] = bound_scores(
                gradients[index], hessians[index], gradient, hessian, penalty
            )
        if missing.hessian != 0:
            # The right child's sums, when missing values go left.
            for index in range(size):
                gradients[index] = search.total.gradient - missing.gradient - lefts[index].gradient
                hessians[index] = search.total.hessian - missing.hessian - lefts[index].hessian
            for index in range(size):
                other_bounds[index] = bound_scores(
                    gradients[index], hessians[index], gradient, hessian, penalty
                )
        bar = search.best.gain + search.score
        for index in range(size):
            if bounds[index] < bar and (missing.hessian == 0 or other_bounds[index] < bar):
                continue
            if bins[first + index].hessian != 0:
                offer_both_ways(
                    search, lefts[index], missing, penalty, min_hessian, THRESHOLD,
                    first + index + 1,
                )
                bar = search.best.gain + search.score
        first += size
