from gain cimport Sums
from libc.stdint cimport int32_t, int64_t


# What the grower knows of a node. Mirrors GROWTH in ooboost/growing/draft.py.
cdef struct Growth:
    Sums total
    Sums left  # of its best split
    double gain  # 0 while it has no split
    int64_t n_rows
    int32_t depth
    int32_t slot  # where its histogram is kept, or -1
