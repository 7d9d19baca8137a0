# Takes a block of rows through a small tree split by split, with a byte a row and no branch.
#
# A row's byte names the leaf that it would be in if the tree ended there. A split's left child
# keeps its parent's name, and the right child of the nth split is named n.
from bins cimport Guide, find_bins
from cpu cimport dispatched
from libc.stdint cimport int32_t, int64_t, uint8_t
from routing cimport Node, goes_left


cdef enum:
    ROWS = 256  # that meet a tree together, while it is in cache
    STRIDE = ROWS + 8  # between features, so that they do not share cache sets
    LANE_THRESHOLDS = 254


# See ooboost/model/lanes.py.
cdef struct Lane:
    int32_t feature
    int32_t first
    int32_t missing


cdef struct Step:
    int32_t lane  # or for a split on levels, its node, negated bit by bit
    uint8_t bar
    uint8_t name


cdef inline dispatched fill_lanes(
    const Lane* lanes, int64_t n_lanes, const double* edges, const int64_t* edge_starts,
    Guide** guide_of, const double* block, uint8_t* filled,
) noexcept nogil:
    cdef int32_t[ROWS] bins
    cdef int32_t missing_bin = 0, first, missing, reached
    cdef int64_t index, row, feature
    for index in range(n_lanes):
        feature, first, missing = lanes[index].feature, lanes[index].first, lanes[index].missing
        if index == 0 or feature != lanes[index - 1].feature:
            missing_bin = edge_starts[feature + 1] - edge_starts[feature]
            find_bins(
                block + feature * STRIDE, ROWS, edges + edge_starts[feature], missing_bin, False,
                guide_of[feature], bins,
            )
        for row in range(ROWS):
            reached = min(max(bins[row] - first, <int32_t>0), <int32_t>LANE_THRESHOLDS)
            filled[index * ROWS + row] = missing if bins[row] == missing_bin else reached


cdef inline dispatched name_leaves(
    const Step* steps, int64_t n_steps, const uint8_t* filled, const Node* nodes,
    const uint8_t* level_sets, const double* block, uint8_t* found,
) noexcept nogil:
    cdef uint8_t[ROWS] names, sides
    cdef const uint8_t* lane
    cdef uint8_t bar, name, right
    cdef int64_t index, row
    cdef Node node
    for row in range(ROWS):
        names[row] = 0
    for index in range(n_steps):
        bar, name, right = steps[index].bar, steps[index].name, index + 1
        if steps[index].lane >= 0:
            lane = filled + <int64_t>steps[index].lane * ROWS
        else:
            node, lane = nodes[~steps[index].lane], sides
            for row in range(ROWS):
                sides[row] = not goes_left(&node, block[node.feature * STRIDE + row], level_sets)
        for row in range(ROWS):
            names[row] = right if (names[row] == name) & (lane[row] > bar) else names[row]
    for row in range(ROWS):
        found[row] = names[row]
