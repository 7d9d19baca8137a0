"""Copies out the rows that a fold holds out, several pages at once."""
import numpy as np

from cpu cimport dispatched, list_odd
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t, uint16_t
from libc.string cimport memset
from losses cimport Rows, rows_in
from pages cimport Page, output_start
from records cimport first_record


cdef enum:
    CHUNK = 2048


def count_held(page_records, const uint8_t[::1] parts, uint8_t held):
    """For each page."""
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef int64_t index
    counts = np.empty(len(page_records), np.int64)
    cdef int64_t[::1] view = counts
    for index in range(view.shape[0]):
        count_equal(&parts[pages[index].first_row], pages[index].n_rows, held, &view[index])
    return counts


def copy_held(
    page_records, const int64_t[::1] counts, const uint8_t[::1] parts, uint8_t held, margins,
    labels, weights, int64_t n_outputs, int n_threads,
):
    """From row state: a line for each output, the labels, and any weights.

    `counts` is what `count_held` gave.
    """
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef const int64_t[::1] stops = np.cumsum(counts)
    cdef Rows rows = rows_in(margins, labels, weights)
    cdef int64_t page
    copied = np.empty((n_outputs + 1 + (weights is not None), stops[stops.shape[0] - 1]))
    cdef double[:, ::1] view = copied
    rows.n_outputs = n_outputs
    for page in prange(counts.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        if counts[page]:
            copy_page(
                pages + page, &parts[0], held, &rows, &view[0, stops[page] - counts[page]],
                view.shape[1],
            )
    return copied


cdef dispatched count_equal(
    const uint8_t* parts, int64_t size, uint8_t held, int64_t* count
) noexcept nogil:
    cdef int64_t row
    cdef int found = 0
    for row in range(size):
        found += parts[row] == held
    count[0] = found


cdef dispatched copy_page(
    const Page* page, const uint8_t* parts, uint8_t held, const Rows* rows, double* copied,
    int64_t stride,
) noexcept nogil:
    cdef uint16_t[CHUNK + 8] is_held, found
    cdef int64_t row, line, size, count, first = 0
    cdef const double* values
    while first < page.n_rows:
        size, count = min(CHUNK, page.n_rows - first), 0
        memset(is_held + size, 0, 16)
        for row in range(size):
            is_held[row] = parts[page.first_row + first + row] == held
        for row in range(0, size, 8):
            count += list_odd(is_held + row, row, found + count)
        for line in range(rows.n_outputs + 1 + (rows.weights != NULL)):
            if line < rows.n_outputs:
                values = rows.margins + output_start(page, line, rows.n_outputs)
            else:
                values = (rows.labels if line == rows.n_outputs else rows.weights) + page.first_row
            for row in range(count):
                copied[line * stride + row] = values[first + found[row]]
        copied, first = copied + count, first + size
