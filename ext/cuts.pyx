"""Chooses between which of a column's values its cuts go."""
import numpy as np

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport qsort


def choose_gaps(
    double[::1] values, const int64_t[::1] starts, const int64_t[::1] n_zeros,
    const int64_t[::1] n_bins,
):
    """Returns the values below and above each cut, and each column's number of cuts.

    Column c has the finite `values` from `starts[c]` on, which are sorted here, and `n_zeros[c]`
    more zeros.
    """
    cdef int64_t longest = np.diff(starts).max(initial=0) + 1
    cdef int64_t room = np.minimum(np.diff(starts), np.subtract(n_bins, 1)).sum()
    gaps, counts = np.empty((2, room)), np.zeros(n_bins.shape[0], np.int64)
    cdef double[:, ::1] gap_view = gaps
    cdef int64_t[::1] count_view = counts
    cdef double[::1] distinct = np.empty(longest), masses = np.empty(longest)
    cdef uint8_t[::1] is_cut = np.empty(longest, np.uint8)
    cdef int64_t column, index, size, n_gaps = 0
    with nogil:
        for column in range(n_bins.shape[0]):
            if starts[column] == starts[column + 1]:
                continue
            size = count_values(
                &values[starts[column]], starts[column + 1] - starts[column], n_zeros[column],
                &distinct[0], &masses[0],
            )
            if size > n_bins[column]:
                stretch_tails(&masses[0], size)
                mark_cuts(&masses[0], size, n_bins[column], &is_cut[0])
            for index in range(size - 1):
                if size <= n_bins[column] or is_cut[index]:
                    gap_view[0, n_gaps] = distinct[index]
                    gap_view[1, n_gaps] = distinct[index + 1]
                    n_gaps += 1
                    count_view[column] += 1
    return gaps[0, :n_gaps], gaps[1, :n_gaps], counts


cdef int compare(const void* first, const void* second) noexcept nogil:
    cdef double difference = (<const double*>first)[0] - (<const double*>second)[0]
    return (difference > 0) - (difference < 0)


cdef int64_t count_values(
    double* values, int64_t n_values, int64_t n_zeros, double* distinct, double* counts
) noexcept nogil:
    cdef int64_t index, size = 0
    for index in range(1, n_values):
        if values[index] < values[index - 1]:
            qsort(values, n_values, sizeof(double), compare)
            break
    for index in range(n_values + 1):
        if n_zeros and (index == n_values or values[index] >= 0):
            distinct[size], counts[size] = 0, n_zeros
            size += 1
            n_zeros = 0
        if index == n_values:
            break
        if size and distinct[size - 1] == values[index]:
            counts[size - 1] += 1
        else:
            distinct[size], counts[size] = values[index] + 0.0, 1
            size += 1
    return size


cdef void stretch_tails(double* counts, int64_t size) noexcept nogil:
    """Turns counts into masses that add up to 1, and are larger near either end.

    Values are far apart there. Square roots are exactly rounded everywhere, so the cuts do not
    depend on the platform.
    """
    cdef double total = 0, below = 0, before = 0, rank, after
    cdef int64_t index
    for index in range(size):
        total += counts[index]
    for index in range(size):
        below += counts[index]
        rank = below / total
        after = rank / 2 + (sqrt(rank) + 1 - sqrt(1 - rank)) / 4
        counts[index], before = after - before, after


cdef double heavy_bar(const double* masses, int64_t size, int64_t n_bins) noexcept nogil:
    """A value above this mass would fill a bin, once the others have shared what is left."""
    cdef double bar = INFINITY, lower = 1.0 / n_bins, heavy_mass
    cdef int64_t index, n_grown, n_heavy = 0
    while True:
        n_grown, heavy_mass = 0, 0
        for index in range(size):
            if masses[index] > lower:
                n_grown += 1
                heavy_mass += masses[index]
        if not n_heavy < n_grown < n_bins:
            return bar
        bar, n_heavy = lower, n_grown
        lower = (1 - heavy_mass) / (n_bins - n_heavy)


cdef void mark_cuts(double* masses, int64_t size, int64_t n_bins, uint8_t* is_cut) noexcept nogil:
    """A heavy value gets a bin to itself. Cut i lies between value i and the next."""
    cdef double bar = heavy_bar(masses, size, n_bins), light = 0
    cdef int64_t index, mark, n_marks = n_bins - 1
    for index in range(size - 1):
        is_cut[index] = masses[index] > bar or masses[index + 1] > bar
        n_marks -= is_cut[index]
    if n_marks < 0:
        n_marks = n_bins - 1
        for index in range(size - 1):
            is_cut[index] = masses[index] > bar
            n_marks -= is_cut[index]
    for index in range(size):
        light += masses[index] * (masses[index] <= bar)
        masses[index] = light
    index = 0
    for mark in range(1, n_marks + 1):
        while index < size - 2 and (
            (masses[index] + masses[index + 1]) / 2 < light * mark / (n_marks + 1)
        ):
            index += 1
        is_cut[index] = True
