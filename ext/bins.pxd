# Which bin a value falls in.
from cpu cimport dispatched
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset


cdef enum:
    BLOCK = 1024
    LANES = 8  # searches in flight at once, to hide the latency of their loads
    FEW_CUTS = 15  # up to here, comparing with every cut in vectors beats searching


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
    int32_t* bins,
) noexcept nogil:
    """`lowest` has each bin's lowest value, and `missing` is the bin after those."""
    if are_codes:
        copy_codes(values, size, bins)
    elif missing - 1 <= FEW_CUTS:
        count_cuts(values, size, lowest + 1, missing - 1, bins)
    else:
        search_cuts(values, size, lowest, missing, bins)
    mark_missing(values, size, missing, bins)
