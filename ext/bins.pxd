# Which bin a value falls in.
from cpu cimport dispatched, inlined
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint16_t
from libc.string cimport memset
from records cimport first_record


cdef enum:
    BLOCK = 1024
    LANES = 8  # searches in flight at once, to hide the latency of their loads
    FEW_CUTS = 15  # up to here, comparing with every cut in vectors beats searching
    BUCKETS = 2048
    MOST_GUIDED_BINS = 65536


# Narrows the search to a few bins. A value's bucket never falls as the value rises, so the cuts
# in lower buckets are below it and those in higher buckets above.
cdef struct Guide:
    double start
    double scale
    bint is_by_bits  # which are evenly spread where sizes vary by orders of magnitude
    int32_t window  # bins, from its bucket's first on, among which a value's is
    uint16_t[BUCKETS] firsts


cdef union Single:
    float value
    int32_t bits


cdef inline double guided_value(double value, bint is_by_bits) noexcept nogil:
    cdef Single single
    single.value = <float>value + <float>0
    return single.bits ^ ((single.bits >> 31) & INT32_MAX) if is_by_bits else value


cdef inline inlined find_buckets_as(
    const double* values, int64_t size, double start, double scale, bint is_by_bits,
    int32_t* buckets,
) noexcept nogil:
    cdef int64_t row
    cdef double place
    for row in range(size):
        place = (guided_value(values[row], is_by_bits) - start) * scale
        place = place if place > 0 else 0.0
        buckets[row] = <int32_t>(place if place < BUCKETS - 1 else BUCKETS - 1.0)


cdef inline dispatched find_buckets(
    const double* values, int64_t size, const Guide* guide, int32_t* buckets
) noexcept nogil:
    if guide.is_by_bits:
        find_buckets_as(values, size, guide.start, guide.scale, True, buckets)
    else:
        find_buckets_as(values, size, guide.start, guide.scale, False, buckets)


cdef inline void try_guide(
    const double* lowest, int64_t n_bins, bint is_by_bits, Guide* guide
) noexcept nogil:
    cdef int32_t[BUCKETS] counts
    cdef int32_t bucket, most = 0
    cdef int64_t index, below = 0
    # The outermost cuts may be those of infinities.
    guide.start, guide.is_by_bits = guided_value(lowest[2], is_by_bits), is_by_bits
    guide.scale = 0.9 * BUCKETS / (guided_value(lowest[n_bins - 2], is_by_bits) - guide.start)
    guide.start -= 0.05 * BUCKETS / guide.scale
    if not 1e-290 < guide.scale < 1e290:
        guide.start, guide.scale = 0, 1
    memset(counts, 0, sizeof(counts))
    for index in range(1, n_bins):
        find_buckets(lowest + index, 1, guide, &bucket)
        counts[bucket] += 1
        most = max(most, counts[bucket])
    guide.window = most + 1
    for index in range(BUCKETS):
        guide.firsts[index] = min(below, n_bins - guide.window)
        below += counts[index]


cdef inline bint needs_guide(int64_t n_bins) noexcept nogil:
    return FEW_CUTS < n_bins - 1 < MOST_GUIDED_BINS


cdef inline void make_guide(const double* lowest, int64_t n_bins, Guide* guide) noexcept nogil:
    cdef Guide other
    try_guide(lowest, n_bins, False, guide)
    if guide.window > 2:
        try_guide(lowest, n_bins, True, &other)
        if other.window < guide.window:
            guide[0] = other


cdef inline void follow_guide(
    const double* values, int64_t size, const double* lowest, const Guide* guide, int32_t* bins
) noexcept nogil:
    """A pass for each step, so that no row's loads wait for another's."""
    cdef int64_t row, first, window = guide.window, half = window >> 1
    find_buckets(values, size, guide, bins)
    for row in range(size):
        first = guide.firsts[bins[row]]
        bins[row] = first + (half & -<int64_t>(values[row] >= (lowest + half)[first]))
    while window - half > 1:
        window -= half
        half = window >> 1
        for row in range(size):
            bins[row] += half & -<int64_t>(values[row] >= (lowest + half)[bins[row]])


cdef inline dispatched copy_codes(
    const double* values, int64_t size, int32_t* bins
) noexcept nogil:
    cdef int64_t row
    for row in range(size):
        bins[row] = <int32_t>(values[row] if values[row] >= 0 else 0.0)


cdef inline dispatched count_cuts(
    const double* values, int64_t size, const double* cuts, int64_t n_cuts, int32_t* bins
) noexcept nogil:
    cdef int64_t[BLOCK] counts
    cdef int64_t row, cut
    memset(counts, 0, sizeof(counts))
    for cut in range(n_cuts):
        for row in range(size):
            counts[row] += values[row] >= cuts[cut]
    for row in range(size):
        bins[row] = <int32_t>counts[row]


cdef inline void search_lanes(
    const double* values, int64_t n_lanes, const double* lowest, int64_t n_bins, int32_t* bins
) noexcept nogil:
    """Finds the last bin whose lowest value is at most the lane's."""
    cdef int64_t[LANES] found
    cdef int64_t lane, half
    for lane in range(n_lanes):
        found[lane] = 0
    while n_bins > 1:
        half = n_bins >> 1
        for lane in range(n_lanes):
            found[lane] += half & -<int64_t>(values[lane] >= (lowest + half)[found[lane]])
        n_bins -= half
    for lane in range(n_lanes):
        bins[lane] = <int32_t>found[lane]


cdef inline void search_cuts(
    const double* values, int64_t size, const double* lowest, int64_t n_bins, int32_t* bins
) noexcept nogil:
    cdef int64_t row = 0
    while row < size:
        search_lanes(values + row, LANES, lowest, n_bins, bins + row)
        row += LANES


cdef inline dispatched mark_missing(
    const double* values, int64_t size, int32_t missing, int32_t* bins
) noexcept nogil:
    cdef int64_t row
    for row in range(size):
        bins[row] = bins[row] if values[row] == values[row] else missing


cdef inline int32_t find_bin(double value, const double* lowest, int32_t missing) noexcept nogil:
    cdef int32_t found = missing
    if value == value:
        search_lanes(&value, 1, lowest, missing, &found)
    return found


cdef inline void find_bins(
    const double* values, int64_t size, const double* lowest, int32_t missing, bint are_codes,
    const Guide* guide, int32_t* bins,
) noexcept nogil:
    """`lowest` has each bin's lowest value, and `missing` is the bin after those.

    `guide` may be NULL.
    """
    if are_codes:
        copy_codes(values, size, bins)
    elif missing - 1 <= FEW_CUTS:
        count_cuts(values, size, lowest + 1, missing - 1, bins)
    elif guide != NULL:
        follow_guide(values, size, lowest, guide, bins)
    else:
        search_cuts(values, size, lowest, missing, bins)
    mark_missing(values, size, missing, bins)


cdef inline tuple make_guides(const double* lowest, const int64_t[::1] firsts, n_bins):
    """Returns the guides, and for each feature the address of its own, or 0 if it needs none."""
    import numpy as np

    cdef const int64_t[::1] sizes = np.asarray(n_bins, np.int64)
    cdef int64_t feature, count = 0
    for feature in range(sizes.shape[0]):
        count += needs_guide(sizes[feature])
    guides, addresses = np.empty(count + 1, f"V{sizeof(Guide)}"), np.zeros(sizes.shape[0], np.uintp)
    cdef Guide* guide = <Guide*>first_record(guides, sizeof(Guide))
    cdef Guide** guide_of = <Guide**>first_record(addresses, sizeof(Guide*))
    for feature in range(sizes.shape[0]):
        if needs_guide(sizes[feature]):
            make_guide(lowest + firsts[feature], sizes[feature], guide)
            guide_of[feature] = guide
            guide += 1
    return guides, addresses
