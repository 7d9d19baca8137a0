# What exact splits ask of a shard: the rows that one node has in one bin, with their raw numbers.
from candidates cimport Candidate
from gain cimport Sums, plus
from libc.stdint cimport INT64_MAX, int32_t, int64_t
from rules cimport bits_of


# Some rows' sums, and their count.
cdef struct Mass:
    Sums sums
    int64_t n_rows


# The rows that have one number. Its `rank` sorts as the number does.
cdef struct Entry:
    int64_t rank
    Mass mass


cdef struct Interval:
    int32_t key  # of its bin, in a page's values
    int32_t node  # as a position in the batch
    int32_t feature
    int32_t bin
    # It wants the ranks from `low` up to `high`. Where they do not fit, the shard lowers `high`.
    int64_t low
    int64_t high
    # Its part of the entries.
    int64_t start
    int64_t capacity
    int64_t size
    Mass listed  # of all the node's rows that the bin lists, whatever their rank
    Mass left  # of the rows below `low`
    # What the search found in it.
    int64_t lowest
    int64_t highest
    Candidate best


cdef inline Mass joined(Mass first, Mass second) noexcept nogil:
    return Mass(plus(first.sums, second.sums), first.n_rows + second.n_rows)


cdef inline int64_t flip_negative(int64_t bits) noexcept nogil:
    """From a number's bits to its rank, and back."""
    return bits ^ ((bits >> 63) & INT64_MAX)


cdef inline int64_t rank_of(double value) noexcept nogil:
    return flip_negative(bits_of(value + 0.0))
