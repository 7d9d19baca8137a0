"""Gathers the raw numbers that a page's bins do not imply."""
import numpy as np

from bins cimport BLOCK, find_bin, find_bins
from columns cimport Entries, describe, describe_entries, entry_value, load_block
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset


cdef class ValueGatherer:
    """The caller sees to it that `capacity` is enough, even if every number is kept."""

    cdef readonly int64_t size
    cdef:
        const int64_t[::1] starts, first_keys
        const double[::1] lowest, implied
        uint32_t[::1] keys
        uint16_t[::1] rows
        double[::1] values
        int64_t n_keys

    def __init__(self, bins, capacity):
        self.starts, self.first_keys, self.n_keys = bins.starts, bins.first_keys, bins.n_keys
        self.lowest, self.implied = bins.values, bins.implied
        self.keys, self.rows = np.empty(capacity + 1, np.uint32), np.empty(capacity + 1, np.uint16)
        self.values = np.empty(capacity + 1)

    def add(self, columns, int64_t first_row):
        cdef int64_t index, row, feature, first, n_rows = columns.n_rows
        cdef const uint64_t[:, ::1] dense = describe(columns.dense, n_rows)
        cdef const int32_t[::1] features = columns.dense_features
        cdef Entries entries = describe_entries(columns.sparse)
        cdef double value
        for index in range(dense.shape[0]):
            if self.first_keys[features[index]] >= 0:
                self.add_column(features[index], &dense[index, 0], first_row, n_rows)
        for row in range(n_rows if entries.starts != NULL else 0):
            for index in range(entries.starts[row], entries.starts[row + 1]):
                feature, value = entries.columns[index], entry_value(&entries, index)
                first = self.starts[feature]
                self.offer(
                    feature, first_row + row, value,
                    find_bin(value, &self.lowest[first], self.starts[feature + 1] - first - 1),
                )

    cdef void add_column(
        self, int64_t feature, const uint64_t* source, int64_t first_row, int64_t n_rows
    ) noexcept:
        cdef double[BLOCK] values
        cdef int32_t[BLOCK] bins
        cdef int64_t row, size, start = 0, first = self.starts[feature]
        cdef int32_t missing = self.starts[feature + 1] - first - 1
        memset(values, 0, sizeof(values))
        while start < n_rows:
            size = min(BLOCK, n_rows - start)
            load_block(source, start, size, values)
            find_bins(values, size, &self.lowest[first], missing, False, NULL, bins)
            for row in range(size):
                self.offer(feature, first_row + start + row, values[row], bins[row])
            start += size

    cdef inline void offer(self, int64_t feature, int64_t row, double value, int64_t bin) noexcept:
        self.keys[self.size], self.rows[self.size] = self.first_keys[feature] + bin, row
        self.values[self.size] = value
        self.size += (value == value) & (value != self.implied[self.starts[feature] + bin])

    def take(self):
        """Each bin's count, and the values and rows by bin. It leaves the gatherer empty."""
        counts = np.zeros(self.n_keys, np.int32)
        values, rows = np.empty(self.size), np.empty(self.size, np.uint16)
        cdef int32_t[::1] places = counts
        cdef double[::1] value_at = values
        cdef uint16_t[::1] row_at = rows
        cdef int64_t index, place
        for index in range(self.size):
            places[self.keys[index]] += 1
        places = np.cumsum(counts, dtype=np.int32) - counts
        for index in range(self.size):
            place = places[self.keys[index]]
            value_at[place], row_at[place] = self.values[index], self.rows[index]
            places[self.keys[index]] = place + 1
        self.size = 0
        return counts, values, rows
