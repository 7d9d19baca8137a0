# The best split of a categorical feature: one level, or a set of them, against the rest.
from candidates cimport (
    CHUNK,
    HIGHEST_LEVELS,
    LOWEST_LEVELS,
    ONE_LEVEL,
    THRESHOLD,
    Candidate,
    Limits,
    Search,
    add_planes,
    offer,
    offer_both_ways,
    pruning_bar,
    start_planes,
)
from cpu cimport dispatched, inlined
from gain cimport Penalty, Sums, bound_scores, plus
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t
from libc.string cimport memset


cdef enum:
    MAX_SET_LEVELS = 1024
    SLACK = 16  # levels that are sorted beyond those wanted, and the length of a vector


# The levels that are common enough for a set, with keys that sort like their mean gradients.
cdef struct Common:
    int32_t size
    int32_t* levels
    int32_t* keys


cdef union Key:
    float value
    int32_t bits


cdef inline int64_t least_level_hessian(const Search* search, int32_t kind) noexcept nogil:
    """A level below this is too rare to be placed in a set, and follows missing."""
    if kind == ONE_LEVEL:
        return 1
    return max(1, <int64_t>min(search.limits.min_level_rows * search.hessian_a_row, 9e18))


cdef inline dispatched list_common(
    const Search* search, const Sums* bins, int32_t n_levels, Common* common, Sums* rest
) noexcept nogil:
    """Adds the other levels' sums to `rest`."""
    cdef int64_t level, is_rare, size = 0, least = least_level_hessian(search, LOWEST_LEVELS)
    cdef int64_t gradient = 0, hessian = 0
    cdef double smoothing = search.limits.level_smoothing
    cdef int32_t* keys = common.keys
    cdef int32_t* levels = common.levels
    cdef Key key
    for level in range(n_levels):
        is_rare = -<int64_t>(bins[level].hessian < least)
        gradient += bins[level].gradient & is_rare
        hessian += bins[level].hessian & is_rare
        key.value = <float>(bins[level].gradient / (bins[level].hessian + smoothing))
        keys[level] = key.bits ^ ((key.bits >> 31) & INT32_MAX)
    for level in range(n_levels):
        keys[size], levels[size] = keys[level], level
        size += bins[level].hessian >= least
    common.size = size
    rest[0] = plus(rest[0], Sums(gradient, hessian))


cdef inline int32_t count_below(
    const int32_t* keys, int64_t size, int32_t flip, int32_t bar
) noexcept nogil:
    cdef int32_t count = 0
    cdef int64_t index
    for index in range(size):
        count += (keys[index] ^ flip) < bar
    return count


cdef inline dispatched rank_levels(
    const Common* common, int32_t kind, int32_t n_wanted, int32_t* ranked
) noexcept nogil:
    """Writes the lowest or highest levels in order. Of equal ones, the first comes first.

    It selects and sorts by counting, which takes vectors and no branch that could be mispredicted.
    """
    cdef int32_t[MAX_SET_LEVELS + 2 * SLACK + 1] keys, levels
    cdef int32_t[SLACK] ranks
    cdef int32_t key, count, lane, flip = 0 if kind == LOWEST_LEVELS else -1
    cdef int32_t index, first = 0, n_ties = 0, size = 0, n_below = common.size
    cdef int64_t middle, low = -INT32_MAX - 1, high = INT32_MAX
    # At least the wanted keys are below `high`, and fewer are below `low`.
    while n_below > n_wanted + SLACK and high - low > 1:
        middle = (low + high) >> 1
        count = count_below(common.keys, common.size, flip, middle)
        if count < n_wanted:
            low = middle
        else:
            high, n_below = middle, count
    if n_below > n_wanted + SLACK:
        high, n_ties = low, n_wanted - count_below(common.keys, common.size, flip, low)
    for index in range(common.size):
        keys[size] = key = common.keys[index] ^ flip
        levels[size] = common.levels[index]
        if n_ties and key == high:
            size, n_ties = size + 1, n_ties - 1
        size += key < high
    for lane in range(SLACK):
        keys[size + lane] = INT32_MAX
    while first < size:
        for lane in range(SLACK):
            ranks[lane] = 0
        for index in range(size):
            for lane in range(SLACK):
                ranks[lane] += keys[index] - (index < first + lane) < keys[first + lane]
        for lane in range(min(SLACK, size - first)):
            ranked[min(ranks[lane], n_wanted)] = levels[first + lane]
        first += SLACK


cdef inline double choice_cost(const Search* search, int64_t n_levels, int64_t size) noexcept nogil:
    """The best of many sets gains something by luck alone, which a numeric split has not had."""
    cdef const double* logs = search.limits.log_factorials
    return search.choice_cost * (logs[n_levels] - logs[size] - logs[n_levels - size])


cdef inline inlined bound_levels(
    const Search* search, const Sums* bins, int64_t size, Sums added, Penalty penalty,
    double* bounds,
) noexcept nogil:
    cdef double gradient = search.total.gradient, hessian = search.total.hessian
    cdef int64_t index
    for index in range(size):
        bounds[index] = bound_scores(
            bins[index].gradient + added.gradient, bins[index].hessian + added.hessian, gradient,
            hessian, penalty,
        )


cdef inline dispatched search_single_levels(
    Search* search, const Sums* bins, int32_t n_levels, Penalty penalty
) noexcept nogil:
    cdef Sums missing = bins[n_levels]
    cdef double[CHUNK] bounds, other_bounds
    cdef double bar
    cdef int64_t index, size, first = 0
    while first < n_levels:
        size = min(CHUNK, n_levels - first)
        bound_levels(search, bins + first, size, Sums(0, 0), penalty, bounds)
        if missing.hessian != 0:
            bound_levels(search, bins + first, size, missing, penalty, other_bounds)
        bar = pruning_bar(search)
        for index in range(size):
            if bounds[index] < bar and (missing.hessian == 0 or other_bounds[index] < bar):
                continue
            if bins[first + index].hessian != 0:
                start_planes(search, bins, n_levels)
                add_planes(search, bins + first + index, search.lefts)
                offer_both_ways(
                    search, bins[first + index], missing, penalty, search.limits.min_hessian,
                    ONE_LEVEL, first + index,
                )
                bar = pruning_bar(search)
        first += size


cdef inline void search_sets(
    Search* search, const Sums* bins, int32_t n_levels, Common* common, int32_t kind, Sums missing,
    Penalty penalty, int64_t min_set,
) noexcept nogil:
    cdef const Limits* limits = search.limits
    cdef int32_t[MAX_SET_LEVELS + 1] ranked
    cdef int32_t position, n_ranked = min(limits.max_set_levels, (common.size + 1) // 2)
    cdef int64_t level, added = 0, least = least_level_hessian(search, kind)
    cdef double own_score = search.score
    cdef Sums left = Sums(0, 0)
    rank_levels(common, kind, n_ranked, ranked)
    start_planes(search, bins, n_levels)
    for level in range(n_levels if limits.n_planes > 1 else 0):
        if bins[level].hessian < least:
            add_planes(search, bins + level, search.missings)
    for position in range(n_ranked):
        left = plus(left, bins[ranked[position]])
        add_planes(search, bins + ranked[position], search.lefts)
        # Sets grow by enough rows between candidates that noise has few to choose from.
        if left.hessian - added >= min_set:
            added = left.hessian
            search.score = own_score + choice_cost(search, common.size, position + 1)
            offer_both_ways(
                search, left, missing, penalty, max(limits.min_hessian, min_set), kind, position + 1
            )
    search.score = own_score


cdef inline void search_levels(
    Search* search, const Sums* bins, int32_t n_bins, Common common
) noexcept nogil:
    cdef const Limits* limits = search.limits
    cdef int32_t kind, plane, n_levels = n_bins - 1
    cdef Sums unused = Sums(0, 0), missing = bins[n_levels]
    cdef Penalty penalty = limits.penalty
    cdef int64_t min_set = <int64_t>min(limits.min_set_rows * search.hessian_a_row, 9e18)
    cdef double own_score = search.score
    cdef bint has_sets = n_levels > limits.max_one_hot_levels

    start_planes(search, bins, n_levels)
    offer(search, missing, penalty, limits.min_hessian, THRESHOLD, 0, True)
    if has_sets:
        penalty.l2 += limits.set_l2
        search.score += choice_cost(search, n_levels, 1)
    search_single_levels(search, bins, n_levels, penalty)
    search.score = own_score
    if not has_sets or min_set > search.total.hessian // 2:
        return
    for plane in range(limits.n_outputs):
        search.offered.plane = plane
        list_common(
            search, bins + plane * limits.plane_bins, n_levels, &common,
            &unused if plane else &missing,
        )
        for kind in range(LOWEST_LEVELS, HIGHEST_LEVELS + 1):
            search_sets(search, bins, n_levels, &common, kind, missing, penalty, min_set)


cdef inline void write_sets(
    const Search* search, Candidate best, const Sums* bins, int32_t n_levels, Common common,
    uint8_t* left,
) noexcept nogil:
    """The bits of the levels that go left, and then of those that go right."""
    cdef int32_t[MAX_SET_LEVELS + 1] ranked
    cdef Sums rare = Sums(0, 0)
    cdef uint8_t* right = left + (n_levels + 7) // 8
    cdef int64_t least = least_level_hessian(
        search, ONE_LEVEL if best.kind == THRESHOLD else best.kind
    )
    cdef int32_t index, level, n_left = 0
    memset(left, 0, 2 * (right - left))
    for level in range(n_levels):
        right[level >> 3] |= (bins[level].hessian >= least) << (level & 7)
    if best.kind == ONE_LEVEL:
        ranked[0], n_left = best.position, 1
    elif best.kind != THRESHOLD:
        n_left = best.position
        list_common(search, bins + best.plane * search.limits.plane_bins, n_levels, &common, &rare)
        rank_levels(&common, best.kind, n_left, ranked)
    for index in range(n_left):
        level = ranked[index]
        left[level >> 3] |= 1 << (level & 7)
        right[level >> 3] &= ~(1 << (level & 7))
