# Which way a value goes at a split. Training asks once a bin, and scoring once a row.
from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from * nogil:
    bint likely(bint condition)  # Cython defines this hint in every module.


# Mirrors NODE in ooboost/model/tree.py.
cdef struct Node:
    double threshold
    int32_t feature
    int32_t left  # the right child is the next node; 0 marks a leaf
    int64_t levels_start  # two bit sets follow each other there: left levels, then right levels
    int32_t level_bytes  # the size of each set; 0 for a numeric split
    int32_t missing_left


cdef inline bint goes_left(
    const Node* node, double value, const uint8_t* level_sets
) noexcept nogil:
    """`value` is a number or a level's code, and NaN is missing."""
    cdef int64_t level
    cdef const uint8_t* byte
    if likely(node.level_bytes == 0):
        return (value < node.threshold) | ((value != value) & node.missing_left)
    if not (0 <= value < 8.0 * node.level_bytes):
        return node.missing_left
    level = <int64_t>value
    byte = level_sets + node.levels_start + (level >> 3)
    # A level in neither set follows missing.
    return ((byte[0] | (~byte[node.level_bytes] & -node.missing_left)) >> (level & 7)) & 1
