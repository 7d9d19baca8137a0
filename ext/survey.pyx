"""The first pass over numeric columns: their distinct values, and the rows to sample."""
import numpy as np

from columns cimport Entries, describe, describe_entries, entry_value, load_block
from cpu cimport dispatched
from cython cimport no_gc_clear
from cython.parallel cimport prange
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from rules cimport ROUNDER, bits_of, draw, nearest_integer

TALLY = np.dtype([
    ("n_seen", "i8"), ("n_zeros", "i8"), ("n_missing", "i8"), ("lowest", "i8"),
    ("highest", "i8"), ("n_distinct", "i4"), ("bits", "i4"), ("small_seen", "u8"),
    ("table", "u8"),
])


cdef enum:
    BLOCK = 1024
    OTHER = 63
    VACANT = -1  # the bits of a NaN, which is never a key
    # Slots a value, at least. Empty slots make collisions, and so mispredicted branches, rare.
    DENSE_SPREAD = 8
    SPARSE_SPREAD = 2


cdef struct Tally:
    int64_t n_seen
    int64_t n_zeros
    int64_t n_missing
    int64_t lowest  # as `sortable` makes it
    int64_t highest
    int32_t n_distinct
    int32_t bits  # of a slot's number
    uint64_t small_seen  # a bit for each whole number from 0 to 62 that has been seen
    uint64_t table


def hash_rows(uint64_t seed, int64_t first_row, int64_t n_rows):
    """A uniform 64-bit draw for each row number."""
    hashes = np.empty(n_rows, np.uint64)
    cdef uint64_t[::1] view = hashes
    cdef uint64_t key = draw(seed, 0)
    cdef int64_t row
    for row in range(n_rows):
        view[row] = draw(key, first_row + row)
    return hashes


def table_bytes(int64_t limit, bint is_sparse):
    """The most that one column takes."""
    cdef int64_t spread = SPARSE_SPREAD if is_sparse else DENSE_SPREAD
    return sizeof(Tally) + 16 + (8 << (spread * limit - 1).bit_length())


@no_gc_clear
cdef class DistinctValues:
    """Each feature's first `limit` distinct values that are finite and not 0, and its tallies."""

    cdef readonly object tallies
    cdef Tally[::1] tally_at
    cdef int64_t limit, n_features
    # With `keeps_order`, a table is followed by the rank at which each slot's value came.
    cdef bint is_out_of_memory, keeps_order

    def __init__(self, n_features, limit, keeps_order=False):
        self.tally_at = self.tallies = np.zeros(n_features, TALLY)
        self.tallies["lowest"], self.tallies["highest"] = INT64_MAX, INT64_MIN
        self.limit, self.n_features, self.keeps_order = limit, n_features, keeps_order

    def __dealloc__(self):
        cdef int64_t feature
        for feature in range(self.n_features):
            free(<void*>self.tally_at[feature].table)

    def add(self, columns, int n_threads):
        cdef int64_t index, n_rows = columns.n_rows
        cdef const uint64_t[:, ::1] dense = describe(columns.dense, n_rows)
        cdef const int32_t[::1] features = columns.dense_features
        cdef Entries entries = describe_entries(columns.sparse)
        with nogil:
            for index in prange(dense.shape[0], schedule="dynamic", num_threads=n_threads):
                self.add_column(&self.tally_at[features[index]], &dense[index, 0], n_rows)
            for index in range(entries.starts[n_rows] if entries.starts != NULL else 0):
                self.add_entry(&self.tally_at[entries.columns[index]], entry_value(&entries, index))
        if self.is_out_of_memory:
            raise MemoryError

    def absorb(self, tallies, const double[::1] values):
        """Goes on as if it had been given the later rows that another one has found these in."""
        cdef const int32_t[:] sizes = tallies["n_distinct"]
        cdef int64_t feature, start = 0
        cdef Tally* tally
        for feature in range(self.n_features):
            tally = &self.tally_at[feature]
            if sizes[feature] and tally.n_distinct < self.limit:
                self.insert(tally, &values[start], sizes[feature], SPARSE_SPREAD)
            start += sizes[feature]
        if self.is_out_of_memory:
            raise MemoryError
        merges = {"lowest": np.minimum, "highest": np.maximum}
        for name in ("n_seen", "n_zeros", "n_missing", *merges):
            self.tallies[name] = merges.get(name, np.add)(self.tallies[name], tallies[name])

    def ranges(self):
        """Each feature's lowest and highest value, or NaN where it has none."""
        keys = np.column_stack([self.tallies["lowest"], self.tallies["highest"]])
        return np.where(keys < 0, keys ^ INT64_MAX, keys).view(np.float64)

    def values(self):
        """Feature after feature, each in no set order unless that is kept."""
        keys = np.empty(self.tallies["n_distinct"].sum(), np.int64)
        cdef int64_t[::1] view = keys
        cdef int64_t feature, slot, n_slots, first, size = 0
        cdef const int64_t* table
        for feature in range(self.n_features):
            table, first = <const int64_t*>self.tally_at[feature].table, size
            n_slots = 1 << self.tally_at[feature].bits if table != NULL else 0
            for slot in range(n_slots):
                if table[slot] != VACANT:
                    view[first + table[n_slots + slot] if self.keeps_order else size] = table[slot]
                    size += 1
        return keys.view(np.float64)

    cdef void add_column(self, Tally* tally, const uint64_t* source, int64_t n_rows) noexcept nogil:
        cdef double[BLOCK] block
        cdef int64_t size, start = 0
        cdef uint64_t small
        while start < n_rows:
            size = min(BLOCK, n_rows - start)
            load_block(source, start, size, block)
            count_specials(block, size, tally)
            if tally.n_distinct < self.limit:
                # Flags and small codes soon bring nothing new, which vectors can tell quickly.
                find_small(block, size, &small)
                if small & ~tally.small_seen:
                    self.insert(tally, block, size, DENSE_SPREAD)
                    tally.small_seen |= small & ~(<uint64_t>1 << OTHER)
            start += size

    cdef inline void add_entry(self, Tally* tally, double value) noexcept nogil:
        count_one(value, tally)
        if tally.n_distinct < self.limit:
            self.insert(tally, &value, 1, SPARSE_SPREAD)

    cdef inline void insert(
        self, Tally* tally, const double* block, int64_t size, int64_t spread
    ) noexcept nogil:
        cdef int64_t row, key
        cdef int64_t* slot
        if tally.table == 0 and not self.grow(tally, spread):
            return
        for row in range(size):
            # Zeros, missing values and infinities take the key of a slot that is vacant, which
            # spares a branch that would often be mispredicted.
            key = bits_of(block[row])
            key |= -<int64_t>((((key >> 52) & 0x7ff) == 0x7ff) | (block[row] == 0))
            slot = find_slot(tally, key)
            if slot[0] != key:
                slot[0] = key
                if self.keeps_order:
                    slot[1 << tally.bits] = tally.n_distinct
                tally.n_distinct += 1
                if tally.n_distinct == self.limit:
                    return
                if (tally.n_distinct + 1) * spread > 1 << tally.bits:
                    if not self.grow(tally, spread):
                        return

    cdef bint grow(self, Tally* tally, int64_t spread) noexcept nogil:
        cdef int64_t* old = <int64_t*>tally.table
        cdef int64_t slot, old_size = 1 << tally.bits if old != NULL else 0
        cdef int64_t* place
        cdef int32_t bits = tally.bits + 1
        while 1 << bits < 2 * spread:
            bits += 1
        cdef int64_t* table = <int64_t*>malloc(<size_t>8 << bits + self.keeps_order)
        if table == NULL:
            self.is_out_of_memory, tally.n_distinct = True, self.limit
            return False
        memset(table, VACANT, <size_t>8 << bits)
        tally.table, tally.bits = <uint64_t>table, bits
        for slot in range(old_size):
            place = find_slot(tally, old[slot])
            place[0] = old[slot]
            if self.keeps_order:
                place[1 << bits] = old[old_size + slot]
        free(old)
        return True


cdef inline int64_t* find_slot(const Tally* tally, int64_t key) noexcept nogil:
    """The slot that holds the key, or else the vacant one where it belongs."""
    cdef int64_t* table = <int64_t*>tally.table
    cdef uint64_t mixed = <uint64_t>(key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL
    cdef uint64_t slot = mixed >> (64 - tally.bits)
    while table[slot] != key and table[slot] != VACANT:
        slot = (slot + 1) & ((<uint64_t>1 << tally.bits) - 1)
    return table + slot


cdef inline int64_t sortable(double value) noexcept nogil:
    """An integer that sorts like the number. Unlike a double's, its extremes vectorize."""
    cdef int64_t bits = bits_of(value + 0.0)
    return bits ^ ((bits >> 63) & INT64_MAX)


cdef inline void count_one(double value, Tally* tally) noexcept nogil:
    cdef int64_t key = sortable(value), is_missing = -<int64_t>(value != value)
    tally.n_seen += 1
    tally.n_zeros += value == 0
    tally.n_missing -= is_missing
    tally.lowest = min(tally.lowest, (key & ~is_missing) | (INT64_MAX & is_missing))
    tally.highest = max(tally.highest, (key & ~is_missing) | (INT64_MIN & is_missing))


cdef dispatched count_specials(const double* block, int64_t size, Tally* tally) noexcept nogil:
    cdef Tally counted = tally[0]
    cdef int64_t row
    for row in range(size):
        count_one(block[row], &counted)
    tally[0] = counted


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
