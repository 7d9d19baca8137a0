# Reads columns of any numeric type as blocks of doubles, so that kernels need one version each.
from cpu cimport dispatched
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t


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


cdef inline const uint64_t[:, ::1] describe(list columns, int64_t n_rows):
    """Each column's address and type. The caller keeps the columns alive."""
    import numpy as np

    cdef uint64_t[:, ::1] described = np.zeros((len(columns), 2), np.uint64)
    cdef const uint8_t[::1] raw
    cdef Py_ssize_t index
    types = {
        np.dtype("f8"): FLOAT64, np.dtype("f4"): FLOAT32, np.dtype("i8"): INT64,
        np.dtype("i4"): INT32, np.dtype("i2"): INT16, np.dtype("i1"): INT8, np.dtype("u1"): UINT8,
    }
    for index, column in enumerate(columns):
        if len(column) != n_rows:
            raise ValueError("columns differ in length")
        raw = column.view(np.uint8)
        described[index, 0] = <uint64_t>&raw[0] if n_rows else 0
        described[index, 1] = types[column.dtype]
    return described


cdef inline dispatched load_block(
    const uint64_t* column, int64_t start, int64_t n_rows, double* block
) noexcept nogil:
    cdef int64_t row
    cdef const void* data = <const void*>column[0]
    cdef uint64_t kind = column[1]
    if kind == FLOAT64:
        for row in range(n_rows):
            block[row] = (<const double*>data)[start + row]
    elif kind == FLOAT32:
        for row in range(n_rows):
            block[row] = (<const float*>data)[start + row]
    elif kind == INT64:
        for row in range(n_rows):
            block[row] = (<const int64_t*>data)[start + row]
    elif kind == INT32:
        for row in range(n_rows):
            block[row] = (<const int32_t*>data)[start + row]
    elif kind == INT16:
        for row in range(n_rows):
            block[row] = (<const int16_t*>data)[start + row]
    elif kind == INT8:
        for row in range(n_rows):
            block[row] = (<const int8_t*>data)[start + row]
    else:
        for row in range(n_rows):
            block[row] = (<const uint8_t*>data)[start + row]
