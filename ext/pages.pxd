# How rows lie in a store. The structs mirror the dtypes in ooboost/store/layout.py.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t


cdef enum:
    MAX_PAGE_ROWS = 65536
    BYTE_CODES = 256


cdef struct Page:
    uint64_t address
    int64_t first_row
    int32_t n_rows
    int32_t stride  # bytes from one plane to the next


# A feature's bin is (code // divisor) % radix, where the code is read from its plane.
cdef struct Placement:
    int32_t plane
    int32_t width  # bytes a code; two-byte codes fill two planes
    int32_t divisor
    int32_t radix
    int32_t n_codes
    int32_t first_cell  # where its codes start in a node's cells
    int32_t first_bin  # where its bins start in a node's histogram
    int32_t n_bins  # the last is for missing values


cdef inline const uint8_t* plane_of(const Page* page, int64_t plane) noexcept nogil:
    return <const uint8_t*>page.address + plane * page.stride


cdef inline int64_t output_start(
    const Page* page, int64_t output, int64_t n_outputs
) noexcept nogil:
    """Where one output of a page starts in row state that is laid out [page][output][row]."""
    return page.first_row * n_outputs + output * page.n_rows
