"""Counts raw values by bin."""
import numpy as np

from bins cimport BLOCK, find_bin, find_bins
from columns cimport Entries, describe, describe_entries, entry_value, load_block
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset


cdef class BinCounter:
    """Absent entries are left to the caller."""

    cdef readonly object counts
    cdef int64_t[::1] count_at
    cdef const int64_t[::1] starts
    cdef const double[::1] bin_values
    cdef const uint8_t[::1] is_categorical

    def __init__(self, bins):
        self.count_at = self.counts = np.zeros(len(bins.values), np.int64)
        self.starts, self.bin_values = bins.starts, bins.values
        self.is_categorical = bins.is_categorical

    def add(self, columns, int n_threads):
        cdef int64_t index, first, missing, n_rows = columns.n_rows
        cdef const uint64_t[:, ::1] dense = describe(columns.dense, n_rows)
        cdef const int32_t[::1] features = columns.dense_features
        cdef Entries entries = describe_entries(columns.sparse)
        for index in prange(dense.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            self.add_column(features[index], &dense[index, 0], n_rows)
        for index in range(entries.starts[n_rows] if entries.starts != NULL else 0):
            first = self.starts[entries.columns[index]]
            missing = self.starts[entries.columns[index] + 1] - first - 1
            first += find_bin(entry_value(&entries, index), &self.bin_values[first], missing)
            self.count_at[first] += 1

    cdef void add_column(
        self, int64_t feature, const uint64_t* source, int64_t n_rows
    ) noexcept nogil:
        cdef double[BLOCK] values
        cdef int32_t[BLOCK] bins
        cdef int64_t row, size, start = 0, first = self.starts[feature]
        memset(values, 0, sizeof(values))
        while start < n_rows:
            size = min(BLOCK, n_rows - start)
            load_block(source, start, size, values)
            find_bins(
                values, size, &self.bin_values[first], self.starts[feature + 1] - first - 1,
                self.is_categorical[feature], NULL, bins,
            )
            for row in range(size):
                self.count_at[first + bins[row]] += 1
            start += size
