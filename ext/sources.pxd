# Raw rows, as kernels that take them through trees load them: a block of doubles a feature.
from columns cimport (
    Entries,
    describe,
    describe_entries,
    entry_value,
    load_as,
    load_block,
    number_type,
)
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from records cimport first_record


# The rows of one call: columns and entries, or else a matrix.
cdef struct Source:
    int64_t n_rows
    int64_t n_columns
    const uint64_t* columns
    const int32_t* features  # of the columns, or for a matrix the column of each feature
    Entries entries
    double absent
    const uint8_t* matrix
    int kind
    int64_t row_step  # in numbers
    int64_t column_bytes


cdef inline object describe_rows(rows, Source* source):
    """From `Columns` or a `Matrix`. The caller keeps them, and what this returns, alive."""
    cdef Py_buffer view
    cdef const uint64_t[:, ::1] dense
    source.entries, source.absent, source.matrix = describe_entries(None), 0, NULL
    if hasattr(rows, "positions"):
        PyObject_GetBuffer(rows.values, &view, PyBUF_STRIDES)
        source.matrix, source.n_rows = <uint8_t*>view.buf, view.shape[0]
        source.row_step, source.column_bytes = view.strides[0] // view.itemsize, view.strides[1]
        PyBuffer_Release(&view)
        source.kind, source.n_columns = number_type(rows.values.dtype), len(rows.positions)
        source.features = <int32_t*>first_record(rows.positions, 4)
        return None
    dense = describe(rows.dense, rows.n_rows)
    source.n_rows, source.n_columns = rows.n_rows, dense.shape[0]
    source.columns = &dense[0, 0] if dense.shape[0] else NULL
    source.features = <int32_t*>first_record(rows.dense_features, 4)
    if rows.sparse is not None:
        source.entries, source.absent = describe_entries(rows.sparse), rows.sparse.absent
    return dense


cdef inline void load_rows(
    const Source* source, int64_t start, int64_t size, int64_t stride, double* block
) noexcept nogil:
    cdef int64_t index
    for index in range(source.n_columns):
        if source.matrix == NULL:
            load_block(
                source.columns + 2 * index, start, size, block + source.features[index] * stride
            )
        else:
            load_as(
                source.matrix + source.features[index] * source.column_bytes, source.kind,
                source.row_step, start, size, block + index * stride,
            )
    spread_entries(&source.entries, start, size, stride, NULL, block)


cdef inline void spread_entries(
    const Entries* entries, int64_t start, int64_t size, int64_t stride, const double* instead,
    double* block,
) noexcept nogil:
    """Writes the rows' entries to their places in the block, or `instead` where that is given."""
    cdef int64_t row, entry
    for row in range(size if entries.starts != NULL else 0):
        for entry in range(entries.starts[start + row], entries.starts[start + row + 1]):
            block[<int64_t>entries.columns[entry] * stride + row] = (
                entry_value(entries, entry) if instead == NULL else instead[0]
            )
