"""Builds the index by feature of a page's listed entries."""
import numpy as np

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t


def index_entries(
    const int32_t[::1] starts, const uint32_t[::1] entries, const int32_t[::1] owners,
    int64_t n_owners,
):
    """`owners` says whose each cell is. Returns each owner's count, and its rows in order."""
    counts, rows = np.zeros(n_owners, np.int32), np.empty(entries.shape[0], np.uint16)
    cdef int32_t[::1] cursors = counts
    cdef uint16_t[::1] row_view = rows
    cdef int64_t entry, row
    cdef int32_t* cursor
    for entry in range(entries.shape[0]):
        cursors[owners[entries[entry]]] += 1
    cursors = np.cumsum(counts, dtype=np.int32) - counts
    with nogil:
        for row in range(starts.shape[0] - 1):
            for entry in range(starts[row], starts[row + 1]):
                cursor = &cursors[owners[entries[entry]]]
                row_view[cursor[0]] = <uint16_t>row
                cursor[0] += 1
    return counts, rows
