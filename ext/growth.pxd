from gain cimport Sums
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef enum:
    NO_SLOT = -1
    SEVERAL_FEATURES = -1


# What is known of a node while its tree grows. Mirrors GROWTH in frontier.pyx.
cdef struct Growth:
    Sums total
    Sums left  # of its best split
    double gain  # 0 while it has no split
    int64_t n_rows
    uint64_t path  # a hash of the turns that lead to it
    # Its value must lie between these. Below a monotone split, `middle` bounds both children.
    double lower
    double upper
    double middle
    int32_t direction
    int32_t parent
    int32_t depth
    int32_t slot  # where its histogram is kept
    int32_t is_applied  # whether the shard has divided its rows between its children
    int32_t path_feature  # the one that all its ancestors split on, or SEVERAL_FEATURES
