"""Turns raw values into the codes and listed entries of a page."""
import numpy as np

from bins cimport BLOCK, Guide, find_bin, find_bins, make_guides
from columns cimport Entries, describe, describe_entries, entry_value, load_block
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset
from pages cimport LISTED, Placement
from records cimport first_record


cdef struct Rows:
    int64_t n_dense
    const uint64_t* dense
    const int32_t* dense_features
    Entries entries


cdef class Binner:
    """A feature that comes as sparse entries must have their absent value's bin as its usual."""

    cdef const Placement[::1] placements
    cdef const double[::1] bin_values
    cdef const uint8_t[::1] is_categorical
    cdef const int32_t[::1] sparse_in_tiles
    cdef object described, guides
    cdef Guide** guide_of

    def __init__(self, placements, bins, is_sparse):
        self.placements, self.bin_values = placements, bins.values
        self.is_categorical = bins.is_categorical
        is_in_tile = placements["tile"]["code_bytes"] != <int>LISTED
        self.sparse_in_tiles = np.flatnonzero(is_sparse & is_in_tile).astype(np.int32)
        is_searched = is_in_tile & ~is_sparse & (bins.is_categorical == 0)
        self.guides = make_guides(&self.bin_values[0], bins.starts, (bins.counts - 1) * is_searched)
        self.guide_of = <Guide**>first_record(self.guides[1], sizeof(Guide*))

    cdef Rows describe_rows(self, columns):
        self.described = describe(columns.dense, columns.n_rows)
        cdef const uint64_t[:, ::1] dense = self.described
        cdef const int32_t[::1] features = columns.dense_features
        if features.shape[0] == 0:
            return Rows(0, NULL, NULL, describe_entries(columns.sparse))
        return Rows(features.shape[0], &dense[0, 0], &features[0], describe_entries(columns.sparse))

    def fill(self, columns, uint8_t[:, ::1] page, int64_t at, int n_threads):
        """Adds the rows to a zeroed page of [row bytes, capacity], from row `at` on."""
        cdef Rows rows = self.describe_rows(columns)
        cdef int64_t block, n_rows = columns.n_rows
        if at + n_rows > page.shape[1]:
            raise ValueError("the rows do not fit the page")
        for block in prange(
            (n_rows + BLOCK - 1) // BLOCK, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.fill_block(
                &rows, block * BLOCK, min(BLOCK, n_rows - block * BLOCK), &page[0, 0],
                page.shape[1], at + block * BLOCK,
            )

    def list_entries(self, columns, int n_threads):
        """Where each row's entries start, and the entries."""
        cdef Rows rows = self.describe_rows(columns)
        cdef int64_t n_rows = columns.n_rows
        starts = np.zeros(n_rows + 1, np.int64)
        self.list_rows(&rows, starts[1:], NULL, n_threads)
        np.cumsum(starts, out=starts)
        entries = np.empty(starts[n_rows] + 1, np.uint32)
        cdef uint32_t[::1] view = entries
        self.list_rows(&rows, starts[:n_rows].copy(), &view[0], n_threads)
        return starts, entries[:starts[n_rows]]

    cdef void list_rows(
        self, const Rows* rows, int64_t[::1] cursors, uint32_t* entries, int n_threads
    ) noexcept:
        """Moves each row's cursor past its entries, which it writes unless `entries` is NULL."""
        cdef int64_t block, n_rows = cursors.shape[0]
        for block in prange(
            (n_rows + BLOCK - 1) // BLOCK, nogil=True, schedule="dynamic", num_threads=n_threads
        ):
            self.list_block(
                rows, block * BLOCK, min(BLOCK, n_rows - block * BLOCK), &cursors[block * BLOCK],
                entries,
            )

    cdef void list_block(
        self, const Rows* rows, int64_t start, int64_t size, int64_t* cursors, uint32_t* entries
    ) noexcept nogil:
        cdef double[BLOCK] values
        cdef const Placement* place
        cdef const Entries* sparse = &rows.entries
        cdef int64_t column, row, entry
        for column in range(rows.n_dense):
            place = &self.placements[rows.dense_features[column]]
            if place.tile.code_bytes == LISTED:
                load_block(rows.dense + 2 * column, start, size, values)
                for row in range(size):
                    self.list_value(place, values[row], cursors + row, entries)
        for row in range(size if sparse.starts != NULL else 0):
            for entry in range(sparse.starts[start + row], sparse.starts[start + row + 1]):
                place = &self.placements[sparse.columns[entry]]
                if place.tile.code_bytes == LISTED:
                    self.list_value(place, entry_value(sparse, entry), cursors + row, entries)

    cdef inline void list_value(
        self, const Placement* place, double value, int64_t* cursor, uint32_t* entries
    ) noexcept nogil:
        cdef const double* lowest = &self.bin_values[place.first_bin]
        if place.usual == place.missing:
            if value != value:
                return
        # After the last value bin comes NaN, which no value reaches.
        elif (value >= lowest[place.usual]) & (not value >= lowest[place.usual + 1]):
            return
        if entries != NULL:
            entries[cursor[0]] = place.offset + self.bin_of(place, value)
        cursor[0] += 1

    cdef inline int32_t bin_of(self, const Placement* place, double value) noexcept nogil:
        return find_bin(value, &self.bin_values[place.first_bin], place.missing)

    cdef void fill_block(
        self, const Rows* rows, int64_t start, int64_t size, uint8_t* page, int64_t capacity,
        int64_t at,
    ) noexcept nogil:
        cdef double[BLOCK] values
        cdef int32_t[BLOCK] bins
        cdef const Placement* place
        cdef int64_t column, feature
        memset(values, 0, sizeof(values))
        for column in range(rows.n_dense):
            feature = rows.dense_features[column]
            place = &self.placements[feature]
            if place.tile.code_bytes == LISTED:
                continue
            load_block(rows.dense + 2 * column, start, size, values)
            find_bins(
                values, size, &self.bin_values[place.first_bin], place.missing,
                self.is_categorical[feature], self.guide_of[feature], bins,
            )
            add_codes(bins, size, place, code_at(page, capacity, at, place))
        if self.sparse_in_tiles.shape[0]:
            self.fill_from_entries(&rows.entries, start, size, page, capacity, at)

    cdef void fill_from_entries(
        self, const Entries* entries, int64_t start, int64_t size, uint8_t* page, int64_t capacity,
        int64_t at,
    ) noexcept nogil:
        """Gives every row the absent value's bin, and then each entry adds its difference."""
        cdef int32_t[BLOCK] bins
        cdef const Placement* place
        cdef int64_t index, row, entry
        for index in range(self.sparse_in_tiles.shape[0]):
            place = &self.placements[self.sparse_in_tiles[index]]
            if place.usual:
                for row in range(size):
                    bins[row] = place.usual
                add_codes(bins, size, place, code_at(page, capacity, at, place))
        for row in range(size if entries.starts != NULL else 0):
            for entry in range(entries.starts[start + row], entries.starts[start + row + 1]):
                place = &self.placements[entries.columns[entry]]
                if place.tile.code_bytes != LISTED:
                    add_code(
                        self.bin_of(place, entry_value(entries, entry)) - place.usual, place,
                        code_at(page, capacity, at + row, place),
                    )


cdef inline uint8_t* code_at(
    uint8_t* page, int64_t capacity, int64_t row, const Placement* place
) noexcept nogil:
    return page + place.tile.start * capacity + row * place.tile.row_bytes + place.offset


cdef inline void add_code(int32_t digit, const Placement* place, uint8_t* code) noexcept nogil:
    if place.tile.code_bytes == 2:
        (<uint16_t*>code)[0] += <uint16_t>digit
    else:
        code[0] += <uint8_t>(digit * place.divisor)


cdef void add_codes(
    const int32_t* bins, int64_t size, const Placement* place, uint8_t* codes
) noexcept nogil:
    cdef Placement own = place[0]  # A copy, which the stores to `codes` cannot be taken to change.
    cdef int64_t row
    for row in range(size):
        add_code(bins[row], &own, codes + row * own.tile.row_bytes)
