# A page's raw numbers, by bin. It has only those that differ from their bin's implied value.
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t
from listing cimport gallop
from pages cimport Page


# One bin's, in ascending order of row.
cdef struct Values:
    int64_t size
    const double* values
    const uint16_t* rows


cdef inline Values values_in_bin(const Page* page, uint32_t key) noexcept nogil:
    """See `split_values` in ooboost/store/values.py for the layout."""
    cdef const int32_t* counts = <const int32_t*>page.values
    cdef const double* values = <const double*>(counts + 2)
    cdef const uint32_t* keys = <const uint32_t*>(values + counts[0])
    cdef const int32_t* bounds = <const int32_t*>(keys + counts[1])
    cdef const uint16_t* rows = <const uint16_t*>(bounds + counts[1] + 1)
    cdef int64_t index = gallop(keys, 0, counts[1], key)
    if index == counts[1] or keys[index] != key:
        return Values(0, NULL, NULL)
    return Values(bounds[index + 1] - bounds[index], values + bounds[index], rows + bounds[index])
