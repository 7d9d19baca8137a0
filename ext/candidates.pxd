# The best split of one feature, from its bins. The last bin holds the missing values.
from cpu cimport dispatched
from gain cimport Penalty, Sums, bound_scores, minus, plus, score
from libc.stdint cimport int32_t, int64_t


cdef enum:
    MAX_SET_LEVELS = 1024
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


cdef struct Ranked:
    double key
    int32_t level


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


cdef inline int64_t least_level_hessian(const Search* search, int32_t kind) noexcept nogil:
    """A level below this is too rare to be placed in a set, and follows missing."""
    if kind == ONE_LEVEL:
        return 1
    return max(1, <int64_t>min(search.limits.min_level_rows * search.hessian_a_row, 9e18))


cdef inline int32_t rank_levels(
    const Search* search, const Sums* bins, int32_t n_levels, int32_t kind, int32_t n_wanted,
    Ranked* ranked,
) noexcept nogil:
    """Finds the levels with the lowest or highest smoothed mean gradient, in order."""
    cdef int64_t least = least_level_hessian(search, kind)
    cdef double key, sign = 1.0 if kind == LOWEST_LEVELS else -1.0
    cdef int32_t level, place, n_ranked = 0
    for level in range(n_levels):
        if bins[level].hessian < least:
            continue
        key = sign * bins[level].gradient / (bins[level].hessian + search.limits.level_smoothing)
        if n_ranked == n_wanted and key >= ranked[n_ranked - 1].key:
            continue
        n_ranked = min(n_ranked + 1, n_wanted)
        place = n_ranked - 1
        while place > 0 and key < ranked[place - 1].key:
            ranked[place] = ranked[place - 1]
            place -= 1
        ranked[place] = Ranked(key, level)
    return n_ranked


cdef inline double choice_cost(const Search* search, int64_t n_levels, int64_t size) noexcept nogil:
    """The best of many sets gains something by luck alone, which a numeric split has not had."""
    cdef const double* logs = search.limits.log_factorials
    return search.choice_cost * (logs[n_levels] - logs[size] - logs[n_levels - size])


cdef inline void search_levels(Search* search, const Sums* bins, int32_t n_bins) noexcept nogil:
    cdef const Limits* limits = search.limits
    cdef Ranked[MAX_SET_LEVELS] ranked
    cdef int32_t level, kind, position, n_ranked, n_common = 0, n_levels = n_bins - 1
    cdef Sums left, missing = bins[n_levels]
    cdef Penalty penalty = limits.penalty
    cdef int64_t least = least_level_hessian(search, LOWEST_LEVELS), added
    cdef int64_t min_set = <int64_t>min(limits.min_set_rows * search.hessian_a_row, 9e18)
    cdef double own_score = search.score
    cdef bint has_sets = n_levels > limits.max_one_hot_levels

    offer(search, missing, penalty, limits.min_hessian, THRESHOLD, 0, True)
    if has_sets:
        penalty.l2 += limits.set_l2
        search.score += choice_cost(search, n_levels, 1)
    for level in range(n_levels):
        if bins[level].hessian != 0:
            offer_both_ways(
                search, bins[level], missing, penalty, limits.min_hessian, ONE_LEVEL, level
            )
    search.score = own_score
    if not has_sets:
        return

    for level in range(n_levels):
        if bins[level].hessian >= least:
            n_common += 1
        else:
            missing = plus(missing, bins[level])
    if n_common == 0:
        return
    for kind in range(LOWEST_LEVELS, HIGHEST_LEVELS + 1):
        n_ranked = rank_levels(
            search, bins, n_levels, kind, min(limits.max_set_levels, (n_common + 1) // 2), ranked
        )
        left = Sums(0, 0)
        added = 0
        for position in range(n_ranked):
            left = plus(left, bins[ranked[position].level])
            # Sets grow by enough rows between candidates that noise has few to choose from.
            if left.hessian - added >= min_set:
                added = left.hessian
                search.score = own_score + choice_cost(search, n_common, position + 1)
                offer_both_ways(
                    search, left, missing, penalty, max(limits.min_hessian, min_set), kind,
                    position + 1,
                )
    search.score = own_score
