# Reads columns of any numeric type as blocks of doubles, so that kernels need one version each.
from cpu cimport dispatched, inlined
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from records cimport first_record


cdef enum:
    FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT8


# Mirrors SparseRows in ooboost/readers/source.py. `starts` is NULL where there are none.
cdef struct Entries:
    const int64_t* starts
    const int32_t* columns
    const void* values
    bint is_single


cdef inline Entries describe_entries(sparse):
    """The caller keeps the arrays alive."""
    if sparse is None or len(sparse.values) == 0:
        return Entries(NULL, NULL, NULL, False)
    cdef const int64_t[::1] starts = sparse.starts
    cdef const int32_t[::1] columns = sparse.columns
    cdef const uint8_t[::1] raw = sparse.values.view("u1")
    return Entries(&starts[0], &columns[0], &raw[0], sparse.values.itemsize == 4)


cdef inline double entry_value(const Entries* entries, int64_t entry) noexcept nogil:
    if entries.is_single:
        return (<const float*>entries.values)[entry]
    return (<const double*>entries.values)[entry]


cdef inline int number_type(dtype) except -2:
    """-1 for one that kernels do not read."""
    cdef Py_UCS4 kind = dtype.kind
    cdef int size = dtype.itemsize
    if not dtype.isnative:
        return -1
    if kind == "f":
        return FLOAT64 if size == 8 else FLOAT32 if size == 4 else -1
    if kind == "i":
        return INT64 if size == 8 else INT32 if size == 4 else INT16 if size == 2 else INT8
    return UINT8 if kind == "u" and size == 1 else -1


cdef inline const uint64_t[:, ::1] describe(list columns, int64_t n_rows):
    """Each column's address and type. The caller keeps the columns alive."""
    import numpy as np

    cdef uint64_t[:, ::1] described = np.zeros((len(columns), 2), np.uint64)
    cdef Py_ssize_t index
    for index, column in enumerate(columns):
        if len(column) != n_rows or number_type(column.dtype) < 0:
            raise ValueError("a column has another length, or a type that kernels do not read")
        described[index, 0] = <uint64_t>first_record(column, column.itemsize)
        described[index, 1] = number_type(column.dtype)
    return described


cdef inline inlined load_as(
    const void* data, int kind, int64_t step, int64_t start, int64_t n_rows, double* block
) noexcept nogil:
    """`step` is from one row's number to the next's, in numbers."""
    cdef int64_t row
    if kind == FLOAT64:
        for row in range(n_rows):
            block[row] = (<const double*>data)[(start + row) * step]
    elif kind == FLOAT32:
        for row in range(n_rows):
            block[row] = (<const float*>data)[(start + row) * step]
    elif kind == INT64:
        for row in range(n_rows):
            block[row] = (<const int64_t*>data)[(start + row) * step]
    elif kind == INT32:
        for row in range(n_rows):
            block[row] = (<const int32_t*>data)[(start + row) * step]
    elif kind == INT16:
        for row in range(n_rows):
            block[row] = (<const int16_t*>data)[(start + row) * step]
    elif kind == INT8:
        for row in range(n_rows):
            block[row] = (<const int8_t*>data)[(start + row) * step]
    else:
        for row in range(n_rows):
            block[row] = (<const uint8_t*>data)[(start + row) * step]


cdef inline dispatched load_block(
    const uint64_t* column, int64_t start, int64_t n_rows, double* block
) noexcept nogil:
    load_as(<const void*>column[0], column[1], 1, start, n_rows, block)
