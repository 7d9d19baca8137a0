"""Chooses the features that each node may split on."""
from growth cimport Growth
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from records cimport first_record
from rules cimport draw, draw_share

import numpy as np


cdef enum:
    BY_TREE, BY_LEVEL, BY_NODE


cdef class FeatureChooser:
    """Each draw depends on the node's path alone, so the order of growing cannot matter."""

    cdef:
        uint8_t[::1] of_tree
        double by_tree, by_level, by_node
        uint64_t key

    def __init__(self, n_features, params):
        self.of_tree = bytearray(n_features)
        self.by_tree, self.by_level = params.colsample_bytree, params.colsample_bylevel
        self.by_node = params.colsample_bynode

    def start_tree(self, uint64_t key):
        self.key = key
        memset(&self.of_tree[0], True, self.of_tree.shape[0])
        thin(&self.of_tree[0], self.of_tree.shape[0], self.by_tree, draw(key, BY_TREE))

    def choose(self, const int32_t[::1] nodes, growth_records):
        """Whether each may be used, as [node, feature]."""
        cdef const Growth* growth = <Growth*>first_record(growth_records, sizeof(Growth))
        cdef int64_t index, size = self.of_tree.shape[0]
        cdef const Growth* node
        cdef uint8_t* own
        chosen = np.empty((nodes.shape[0], size), np.uint8)
        cdef uint8_t* flags = <uint8_t*>first_record(chosen, 1)
        for index in range(nodes.shape[0]):
            node, own = growth + nodes[index], flags + index * size
            memcpy(own, &self.of_tree[0], size)
            thin(own, size, self.by_level, draw(draw(self.key, BY_LEVEL), node.depth))
            thin(own, size, self.by_node, draw(draw(self.key, BY_NODE), node.path))
        return chosen


cdef void thin(uint8_t* is_chosen, int64_t size, double share, uint64_t key) noexcept nogil:
    """Keeps that share of the chosen, and at least one. Every subset is equally likely."""
    cdef int64_t index, n_wanted, n_left = 0
    if share == 1:
        return
    for index in range(size):
        n_left += is_chosen[index]
    n_wanted = max(1, <int64_t>(share * n_left + 1e-9))
    for index in range(size):
        if is_chosen[index]:
            is_chosen[index] = draw_share(key, index) * n_left < n_wanted
            n_wanted -= is_chosen[index]
            n_left -= 1
