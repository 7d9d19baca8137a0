"""Copies between runs of memory with several threads, as one cannot keep a GPU's bus busy."""
from cython.parallel cimport prange
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy


def copy_runs(const int64_t[:, ::1] runs, int n_threads):
    """Each run is the address to copy to, the address to copy from, and a size."""
    cdef int64_t run, share, total = 0
    for run in range(runs.shape[0]):
        total += runs[run, 2]
    for share in prange(n_threads, nogil=True, schedule="static", num_threads=n_threads):
        copy_share(runs, total * share // n_threads, total * (share + 1) // n_threads)


cdef void copy_share(const int64_t[:, ::1] runs, int64_t start, int64_t stop) noexcept nogil:
    """Of the runs' bytes, taken end to end."""
    cdef int64_t run, first, last
    for run in range(runs.shape[0]):
        first, last = max(0, start), min(runs[run, 2], stop)
        if first < last:
            memcpy(<uint8_t*>runs[run, 0] + first, <uint8_t*>runs[run, 1] + first, last - first)
        start -= runs[run, 2]
        stop -= runs[run, 2]
