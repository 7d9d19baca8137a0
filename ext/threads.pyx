"""The OpenMP runtime's thread pool."""
cimport openmp
from cython.parallel cimport prange


cdef extern from "omp.h" nogil:
    int omp_pause_resource_all(int kind)
    int omp_pause_soft


def default_threads():
    """The CPUs that this process may run on, or OMP_NUM_THREADS where that is set."""
    return openmp.omp_get_max_threads()


def stop_pool():
    """Ends the idle threads. The next parallel loop starts new ones."""
    omp_pause_resource_all(omp_pause_soft)


def run_each(function, items, int n_threads):
    """Calls it for each item on the pool's threads, and lists the results.

    That gains time where it releases the GIL. Kernels that it calls get one thread.
    """
    cdef list given = list(items), results = [None] * len(given), errors = []
    cdef Py_ssize_t index, n_items = len(given)
    if min(n_threads, n_items) <= 1:
        return [function(item) for item in given]
    for index in prange(n_items, nogil=True, schedule="dynamic", num_threads=n_threads):
        with gil:
            run_one(function, given, index, results, errors)
    if errors:
        # The same error whatever the threads, unless the user has interrupted.
        raise min(errors)[2]
    return results


cdef void run_one(function, list items, Py_ssize_t index, list results, list errors) noexcept:
    try:
        if not errors or index < errors[0][1]:
            results[index] = function(items[index])
    except BaseException as error:
        errors.append((isinstance(error, Exception), index, error))
