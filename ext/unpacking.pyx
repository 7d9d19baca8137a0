"""Turns wide cells that were summed elsewhere, as on a GPU, into histograms."""
from cells cimport unpack_features
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from pages cimport Placement
from records cimport first_record


def unpack_cells(
    layout, int64_t[:, :, ::1] cells, int64_t[:, :, :, ::1] histograms, const int32_t[::1] slots,
    bint overwrite, int n_threads,
):
    """`cells` is [node, plane, word], and is used up."""
    cdef const Placement* places = <Placement*>first_record(layout.by_digit, sizeof(Placement))
    cdef int64_t task, n_features = len(layout.by_digit), n_planes = cells.shape[1]
    cdef int64_t* histogram
    for task in prange(cells.shape[0] * n_planes, nogil=True, num_threads=n_threads):
        histogram = &histograms[slots[task // n_planes], task % n_planes, 0, 0]
        unpack_features(
            &cells[task // n_planes, task % n_planes, 0], places, n_features, 0, overwrite,
            histogram,
        )
