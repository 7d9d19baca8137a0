# A typed memoryview of a record array costs microseconds to describe and check, which small
# tables would pay at every sweep. These take the array as it is.
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer


cdef inline void* first_record(object array, size_t record_bytes) except? NULL:
    """The caller keeps the array alive."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* first = view.buf
    cdef bint fits = <size_t>view.itemsize == record_bytes
    PyBuffer_Release(&view)
    if not fits:
        raise TypeError("the array has records of another type")
    return first
