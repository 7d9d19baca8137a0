# Candidate splits, and the search of a numeric feature. Its last bin holds the missing values.
from cpu cimport add_up_pairs, dispatched, inlined
from gain cimport Penalty, Sums, bound_scores, leaf_value, minus, plus, score, score_at
from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from rules cimport bits_of


cdef enum:
    CHUNK = 256


# The kinds of split. A set is the first `position` levels, ranked by gradient one way or the other.
cdef enum:
    NO_SPLIT, THRESHOLD, ONE_LEVEL, LOWEST_LEVELS, HIGHEST_LEVELS


cdef struct Limits:
    Penalty penalty
    int64_t min_hessian  # of a child; at least 1, so that no child is empty
    int64_t min_rows  # of a child, where the plane after the outputs counts them, or else 0
    int64_t n_outputs
    int64_t n_planes  # that a search reads
    int64_t plane_bins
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
    int32_t plane  # by which a set's levels are ranked
    # For a split inside the bin before `position`, the ranks of the numbers on each side.
    int64_t below
    int64_t above


cdef struct Search:
    const Limits* limits
    Sums total
    double score
    int64_t n_rows
    double hessian_a_row  # cells hold no counts, so a level's rows are estimated from hessians
    double choice_cost
    double lower
    double upper
    int32_t direction  # that the feature's effect must have, or 0
    bint is_plain  # It has one plane, and no bounds.
    # By plane, apart from the first: the sums of the split on offer, without its missing values.
    Sums* lefts
    Sums* missings
    Sums* totals
    Candidate offered  # what the candidates on offer have in common
    Candidate best


cdef inline void start_planes(Search* search, const Sums* bins, int64_t missing) noexcept nogil:
    cdef int64_t plane
    for plane in range(1, search.limits.n_planes):
        search.lefts[plane] = Sums(0, 0)
        search.missings[plane] = bins[plane * search.limits.plane_bins + missing]


cdef inline void add_planes(const Search* search, const Sums* bin, Sums* sums) noexcept nogil:
    cdef int64_t plane
    for plane in range(1, search.limits.n_planes):
        sums[plane] = plus(sums[plane], bin[plane * search.limits.plane_bins])


cdef inline double pruning_bar(const Search* search) noexcept nogil:
    """What the first plane's children must score, for a split to be worth offering."""
    return search.best.gain + search.score if search.limits.n_outputs == 1 else -INFINITY


cdef inline double bounded_value(const Search* search, Sums sums, Penalty penalty) noexcept nogil:
    return min(max(leaf_value(sums, penalty), search.lower), search.upper)


cdef inline double bounded_score(const Search* search, Sums sums, Penalty penalty) noexcept nogil:
    cdef double value = bounded_value(search, sums, penalty)
    return score(sums, penalty) if search.lower < value < search.upper else score_at(
        sums, penalty, value
    )


cdef inline double score_in_full(
    const Search* search, Sums left, Sums right, Penalty penalty, int32_t direction,
    bint missing_left,
) noexcept nogil:
    """The children's score over all planes and within the bounds, if the split is allowed."""
    cdef const Limits* limits = search.limits
    cdef double total = bounded_score(search, left, penalty) + bounded_score(search, right, penalty)
    cdef int64_t plane
    if direction * bounded_value(search, left, penalty) > direction * bounded_value(
        search, right, penalty
    ):
        return -INFINITY
    for plane in range(1, limits.n_planes):
        left = plus(search.lefts[plane], search.missings[plane] if missing_left else Sums(0, 0))
        if plane < limits.n_outputs:
            total += score(left, penalty) + score(minus(search.totals[plane], left), penalty)
        elif min(left.hessian, search.n_rows - left.hessian) < limits.min_rows:
            return -INFINITY
    return total


cdef inline void offer(
    Search* search, Sums left, Penalty penalty, int64_t min_hessian, int32_t kind,
    int32_t position, bint missing_left,
) noexcept nogil:
    """Only a higher gain wins, so ties go to the lowest feature, and then the lowest bin."""
    cdef Sums right = minus(search.total, left)
    cdef double gain
    if left.hessian < min_hessian or right.hessian < min_hessian:
        return
    if search.is_plain and search.direction == 0:
        gain = score(left, penalty) + score(right, penalty) - search.score
    else:
        # Missing values have no place in the order, so parting them from the rest is free.
        gain = score_in_full(
            search, left, right, penalty, search.direction if position else 0, missing_left
        ) - search.score
    if gain > search.best.gain:
        search.best = search.offered
        search.best.gain, search.best.left, search.best.kind = gain, left, kind
        search.best.position, search.best.missing_left = position, missing_left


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


cdef inline inlined bound_splits(
    const Search* search, const Sums* lefts, int64_t size, Sums added, bint is_first,
    int64_t* bounds,
) noexcept nogil:
    """Raises `bounds` to what those children could score, as bits, which sort like the number."""
    cdef Penalty penalty = search.limits.penalty
    cdef double gradient = search.total.gradient, hessian = search.total.hessian
    cdef int64_t least = search.limits.min_hessian, most = search.total.hessian - least
    cdef double[CHUNK] gradients, hessians
    cdef int64_t index, bound, left
    for index in range(size):
        gradients[index] = lefts[index].gradient + added.gradient
        hessians[index] = lefts[index].hessian + added.hessian
    for index in range(size):
        left = lefts[index].hessian + added.hessian
        bound = bits_of(bound_scores(gradients[index], hessians[index], gradient, hessian, penalty))
        bound &= INT64_MAX & -<int64_t>((left >= least) & (left <= most))
        bounds[index] = bound if is_first else max(bound, bounds[index])


cdef inline int64_t bar_bits(double bar) noexcept nogil:
    """A bound of 0 is that of a split that is not allowed."""
    return max(1, bits_of(bar))


cdef inline dispatched search_thresholds(
    Search* search, const Sums* bins, int32_t n_bins
) noexcept nogil:
    """Position p sends the bins below p left. At 0, that parts missing values from the rest."""
    cdef Penalty penalty = search.limits.penalty
    cdef int64_t min_hessian = search.limits.min_hessian
    cdef Sums missing = bins[n_bins - 1], left = Sums(0, 0)
    cdef Sums[CHUNK] lefts
    cdef int64_t[CHUNK] bounds
    cdef int64_t bar, highest, index, size, first = -CHUNK
    cdef int64_t n_in_planes = 0 if search.limits.n_planes > 1 else n_bins
    cdef Search trial
    start_planes(search, bins, n_bins - 1)
    offer(search, missing, penalty, min_hessian, THRESHOLD, 0, True)
    while first + CHUNK < n_bins - 2:
        first += CHUNK
        size, highest = min(CHUNK, n_bins - 2 - first), 0
        add_up_pairs(<const int64_t*>(bins + first), size, <int64_t*>&left, <int64_t*>lefts)
        bound_splits(search, lefts, size, Sums(0, 0), True, bounds)
        if missing.hessian != 0:
            bound_splits(search, lefts, size, missing, False, bounds)
        for index in range(size):
            highest = max(highest, bounds[index])
        bar = bar_bits(pruning_bar(search))
        if highest < bar:
            continue
        if search.limits.n_planes == 1:
            # Trying the likeliest split first spares offering all those that lead up to it.
            trial, index = search[0], 0
            while bounds[index] != highest:
                index += 1
            offer_both_ways(
                &trial, lefts[index], missing, penalty, min_hessian, THRESHOLD, first + index + 1
            )
            bar = bar_bits(pruning_bar(&trial))
        for index in range(size):
            if bounds[index] >= bar and bins[first + index].hessian != 0:
                while n_in_planes <= first + index:
                    add_planes(search, bins + n_in_planes, search.lefts)
                    n_in_planes += 1
                offer_both_ways(
                    search, lefts[index], missing, penalty, min_hessian, THRESHOLD,
                    first + index + 1,
                )
                bar = max(bar, bar_bits(pruning_bar(search)))
