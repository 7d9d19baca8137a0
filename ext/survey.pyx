"""The first pass over numeric columns: their distinct values, and the rows to sample."""
import numpy as np

from columns cimport describe, load_block
from cpu cimport dispatched
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint64_t
from rules cimport ROUNDER, bits_of, draw, nearest_integer


cdef enum:
    BLOCK = 1024
    OTHER = 63
    VACANT = -1  # the bits of a NaN, which is never a key


def hash_rows(uint64_t seed, int64_t first_row, int64_t n_rows):
    """A uniform 64-bit draw for each row number."""
    hashes = np.empty(n_rows, np.uint64)
    cdef uint64_t[::1] view = hashes
    cdef uint64_t key = draw(seed, 0)
    cdef int64_t row
    for row in range(n_rows):
        view[row] = draw(key, first_row + row)
    return hashes


cdef class DistinctValues:
    """Each column's first `limit` distinct finite values, and which other kinds it has."""

    cdef int64_t[:, ::1] tables
    cdef int64_t[::1] counts
    cdef uint8_t[:, ::1] specials
    cdef uint64_t[::1] small_seen  # a bit for each whole number from 0 to 62 that is in the table
    cdef int64_t limit
    cdef int shift

    def __init__(self, n_columns, limit):
        # Sparse tables make collisions, and so mispredicted branches, rare.
        bits = (8 * limit - 1).bit_length()
        self.tables = np.full((n_columns, 1 << bits), VACANT, np.int64)
        self.counts = np.zeros(n_columns, np.int64)
        self.specials = np.zeros((n_columns, 3), np.uint8)
        self.small_seen = np.zeros(n_columns, np.uint64)
        self.limit = limit
        self.shift = 64 - bits

    def add(self, list columns, int64_t n_rows, int n_threads):
        cdef const uint64_t[:, ::1] described = describe(columns, n_rows)
        cdef Py_ssize_t column
        for column in prange(
            described.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.add_column(column, &described[column, 0], n_rows)

    def values(self, column):
        """The finite values, sorted. There are `limit` of them if the column has more."""
        table = np.asarray(self.tables[column])
        return np.sort(table[table != VACANT].view(np.float64))

    def has_missing(self, column):
        return bool(self.specials[column, 0])

    def infinities(self, column):
        """Whether the column holds -inf, and whether it holds +inf."""
        return bool(self.specials[column, 1]), bool(self.specials[column, 2])

    cdef void add_column(
        self, Py_ssize_t column, const uint64_t* source, int64_t n_rows
    ) noexcept nogil:
        cdef double[BLOCK] block
        cdef int64_t size, start = 0
        cdef uint64_t small
        while start < n_rows:
            size = min(BLOCK, n_rows - start)
            load_block(source, start, size, block)
            note_specials(block, size, &self.specials[column, 0])
            if self.counts[column] < self.limit:
                # Flags and small codes soon bring nothing new, which vectors can tell quickly.
                find_small(block, size, &small)
                if small & ~self.small_seen[column]:
                    self.insert(column, block, size)
                    self.small_seen[column] |= small & ~(<uint64_t>1 << OTHER)
            start += size

    cdef void insert(self, Py_ssize_t column, const double* block, int64_t size) noexcept nogil:
        cdef int64_t* table = &self.tables[column, 0]
        cdef uint64_t slot, mask = self.tables.shape[1] - 1
        cdef int shift = self.shift
        cdef int64_t row, key
        for row in range(size):
            # Adding zero turns -0 into 0. Missing values and infinities take the key of a value
            # that is vacant already, which spares a branch that would often be mispredicted.
            key = bits_of(block[row] + 0.0)
            key |= -<int64_t>(((key >> 52) & 0x7ff) == 0x7ff)
            slot = (<uint64_t>(key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL) >> shift
            while table[slot] != key:
                if table[slot] == VACANT:
                    table[slot] = key
                    self.counts[column] += 1
                    if self.counts[column] == self.limit:
                        return
                else:
                    slot = (slot + 1) & mask


cdef dispatched note_specials(const double* block, int64_t size, uint8_t* specials) noexcept nogil:
    cdef int64_t row, missing = 0, lowest = 0, highest = 0
    for row in range(size):
        missing += block[row] != block[row]
        lowest += block[row] == -INFINITY
        highest += block[row] == INFINITY
    specials[0] |= missing > 0
    specials[1] |= lowest > 0
    specials[2] |= highest > 0


cdef dispatched find_small(const double* block, int64_t size, uint64_t* found) noexcept nogil:
    """Sets the bit of each small whole number in the block, and OTHER for any other number."""
    cdef uint64_t bits = 0, whole
    cdef int64_t row
    cdef double value
    for row in range(size):
        value = block[row]
        whole = nearest_integer(value)
        whole = whole if (whole < OTHER) & ((value + ROUNDER) - ROUNDER == value) else OTHER
        bits |= <uint64_t>(value == value) << whole
    found[0] = bits
