# The nodes that are being searched together, and all that a search of them needs.
from candidates cimport NO_SPLIT, Candidate, Limits, Search, bounded_score
from gain cimport Sums, plus, score
from growth cimport Growth
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t


cdef struct Batch:
    Limits limits
    double least_gain
    int64_t n_features
    const int64_t* bin_starts  # Feature f has the bins from `bin_starts[f]` to the next.
    const int8_t* directions
    Sums* histograms  # [slot, plane, bin]
    int64_t slot_bins
    Sums* plane_sums  # each thread's room for a search's
    int64_t n_nodes
    const int32_t* nodes
    Growth* growth
    const uint8_t* is_allowed  # [node, feature], or NULL
    Candidate* bests


cdef enum:
    PLANE_PADDING = 8  # keeps threads' sums on different cache lines


cdef inline Sums* bins_of(const Batch* batch, int64_t node, int64_t feature) noexcept nogil:
    """In the first plane. Here and below, a node is a position in the batch."""
    cdef int64_t slot = batch.growth[batch.nodes[node]].slot
    return batch.histograms + slot * batch.slot_bins + batch.bin_starts[feature]


cdef inline bint may_use(const Batch* batch, int64_t node, int64_t feature) noexcept nogil:
    return batch.is_allowed == NULL or batch.is_allowed[node * batch.n_features + feature]


cdef inline Search start_search(const Batch* batch, int64_t node, int64_t thread) noexcept nogil:
    """With several outputs, the node's histogram must be whole."""
    cdef const Growth* known = batch.growth + batch.nodes[node]
    cdef const Limits* limits = &batch.limits
    cdef const Sums* first_bins = bins_of(batch, node, 0)
    cdef int64_t plane, index
    cdef Search search
    search.limits, search.total = limits, known.total
    search.hessian_a_row = <double>known.total.hessian / known.n_rows
    search.lower, search.upper, search.direction = known.lower, known.upper, 0
    search.lefts = batch.plane_sums + thread * (3 * limits.n_planes + PLANE_PADDING)
    search.missings = search.lefts + limits.n_planes
    search.totals = search.missings + limits.n_planes
    search.score = bounded_score(&search, known.total, limits.penalty)
    for plane in range(1, limits.n_outputs):
        search.totals[plane] = Sums(0, 0)
        for index in range(batch.bin_starts[1]):
            search.totals[plane] = plus(
                search.totals[plane], first_bins[plane * limits.plane_bins + index]
            )
        search.score += score(search.totals[plane], limits.penalty)
    search.n_rows, search.choice_cost = known.n_rows, 0
    search.is_plain = limits.n_planes == 1 and known.lower == -INFINITY and known.upper == INFINITY
    # A gain is a difference of scores, so one far below them is rounding error.
    search.offered = search.best = Candidate(
        max(batch.least_gain, search.score * 1e-12), Sums(0, 0), 0, NO_SPLIT, 0, False, 0, 0, 0
    )
    return search


cdef inline void turn_to(Search* search, const Batch* batch, int64_t feature) noexcept nogil:
    search.offered.feature, search.direction = feature, batch.directions[feature]
