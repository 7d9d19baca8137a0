"""Turns raw values into the codes of a page."""
import numpy as np

from columns cimport describe, load_block
from cpu cimport dispatched
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memset
from pages cimport Placement


cdef enum:
    BLOCK = 1024
    LANES = 8  # searches in flight at once, to hide the latency of their loads
    FEW_CUTS = 15  # up to here, comparing with every cut in vectors beats searching


cdef class Binner:
    """`cuts` has an array for each numeric feature, and None for each that holds level codes."""

    cdef const Placement[::1] placements
    cdef const double[::1] padded_cuts
    cdef const int64_t[::1] starts

    def __init__(self, placements, cuts):
        # No value compares above NaN, so it pads each search to a whole number of halvings.
        sizes = [0 if each is None else 1 << len(each).bit_length() for each in cuts]
        starts = np.cumsum([0, *sizes], dtype=np.int64)
        padded = np.full(starts[len(cuts)] + 1, np.nan)
        for start, each in zip(starts, cuts):
            if each is not None:
                padded[start:start + len(each)] = each
        self.placements = placements
        self.padded_cuts = padded
        self.starts = starts

    def fill(self, list columns, int64_t n_rows, uint8_t[:, ::1] page, int64_t at, int n_threads):
        """Adds the columns' rows to a zeroed page of [row bytes, capacity], from row `at` on."""
        cdef const uint64_t[:, ::1] described = describe(columns, n_rows)
        cdef int64_t block
        if at + n_rows > page.shape[1] or len(columns) != self.placements.shape[0]:
            raise ValueError("the rows do not fit the page")
        for block in prange(
            (n_rows + BLOCK - 1) // BLOCK, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.fill_block(
                &described[0, 0], block * BLOCK, min(BLOCK, n_rows - block * BLOCK),
                &page[0, 0], page.shape[1], at + block * BLOCK,
            )

    cdef void fill_block(
        self, const uint64_t* columns, int64_t start, int64_t size, uint8_t* page,
        int64_t capacity, int64_t at,
    ) noexcept nogil:
        cdef double[BLOCK] values
        cdef int32_t[BLOCK] bins
        cdef const Placement* place
        cdef const double* cuts
        cdef int64_t feature, span
        cdef uint8_t* codes
        memset(values, 0, sizeof(values))
        for feature in range(self.placements.shape[0]):
            place = &self.placements[feature]
            cuts = &self.padded_cuts[self.starts[feature]]
            span = self.starts[feature + 1] - self.starts[feature]
            load_block(columns + 2 * feature, start, size, values)
            if span == 0:
                copy_codes(values, size, bins)
            elif place.n_bins - 2 <= FEW_CUTS:
                count_cuts(values, size, cuts, place.n_bins - 2, bins)
            else:
                search_cuts(values, size, cuts, span, bins)
            codes = page + place.tile.start * capacity + at * place.tile.row_bytes + place.offset
            add_codes(values, bins, size, place, codes)


cdef dispatched copy_codes(const double* values, int64_t size, int32_t* bins) noexcept nogil:
    cdef int64_t row
    for row in range(size):
        bins[row] = <int32_t>(values[row] if values[row] >= 0 else 0.0)


cdef dispatched count_cuts(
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


cdef void search_cuts(
    const double* values, int64_t size, const double* cuts, int64_t span, int32_t* bins
) noexcept nogil:
    cdef int64_t[LANES] found
    cdef int64_t lane, step, row = 0
    while row < size:
        for lane in range(LANES):
            found[lane] = 0
        step = span >> 1
        while step:
            for lane in range(LANES):
                found[lane] += step & -<int64_t>(values[row + lane] >= cuts[found[lane] + step - 1])
            step >>= 1
        for lane in range(LANES):
            bins[row + lane] = <int32_t>found[lane]
        row += LANES


cdef dispatched add_codes(
    const double* values, int32_t* bins, int64_t size, const Placement* place, uint8_t* codes
) noexcept nogil:
    cdef int32_t missing = place.n_bins - 1, divisor = place.divisor
    cdef int64_t row, step = place.tile.row_bytes
    for row in range(size):
        bins[row] = bins[row] if values[row] == values[row] else missing
    if place.tile.code_bytes == 2:
        for row in range(size):
            (<uint16_t*>codes)[row] = <uint16_t>bins[row]
    else:
        for row in range(size):
            codes[row * step] += <uint8_t>(bins[row] * divisor)
