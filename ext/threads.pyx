"""The OpenMP runtime's thread pool."""
cimport openmp


cdef extern from "omp.h" nogil:
    int omp_pause_resource_all(int kind)
    int omp_pause_soft


def default_threads():
    """The CPUs that this process may run on, or OMP_NUM_THREADS where that is set."""
    return openmp.omp_get_max_threads()


def stop_pool():
    """Ends the idle threads. The next parallel loop starts new ones."""
    omp_pause_resource_all(omp_pause_soft)
