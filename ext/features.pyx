"""Chooses the features that each node may split on."""
import numpy as np

from growth cimport Growth
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from records cimport first_record
from routing cimport Node
from rules cimport draw, draw_share


cdef enum:
    BY_TREE, BY_LEVEL, BY_NODE


cdef class FeatureChooser:
    """Each draw depends on the node's path alone, so the order of growing cannot matter."""

    cdef:
        uint8_t[::1] of_tree, reachable
        const uint8_t[:, ::1] groups
        double by_tree, by_level, by_node
        uint64_t key

    def __init__(self, n_features, groups, params):
        """`groups` is [group, feature], and says which may interact. With none, all may."""
        self.of_tree, self.reachable = bytearray(n_features), bytearray(n_features)
        self.groups = groups
        self.by_tree, self.by_level = params.colsample_bytree, params.colsample_bylevel
        self.by_node = params.colsample_bynode

    def start_tree(self, uint64_t key):
        self.key = key
        memset(&self.of_tree[0], True, self.of_tree.shape[0])
        thin(&self.of_tree[0], NULL, self.of_tree.shape[0], self.by_tree, draw(key, BY_TREE))

    def choose(
        self, const int32_t[::1] nodes, node_records, growth_records, uint8_t[:, ::1] useful
    ):
        """Whether each may be used, as [node, feature]. Nodes draw only from `useful`, if given."""
        cdef const Node* splits = <Node*>first_record(node_records, sizeof(Node))
        cdef const Growth* growth = <Growth*>first_record(growth_records, sizeof(Growth))
        cdef int64_t index, size = self.of_tree.shape[0]
        cdef const Growth* node
        cdef uint8_t* own
        cdef uint64_t key
        chosen = np.empty((nodes.shape[0], size), np.uint8)
        cdef uint8_t* flags = <uint8_t*>first_record(chosen, 1)
        if useful is None:
            useful = np.ones_like(chosen)
        for index in range(nodes.shape[0]):
            node, own = growth + nodes[index], flags + index * size
            if node.depth and self.groups.shape[0]:
                self.keep_reachable(nodes[index], splits, growth, &useful[index, 0])
            memcpy(own, &self.of_tree[0], size)
            thin(own, NULL, size, self.by_level, draw(draw(self.key, BY_LEVEL), node.depth))
            key = draw(draw(self.key, BY_NODE), node.path)
            thin(own, &useful[index, 0], size, self.by_node, key)
        return chosen

    cdef void keep_reachable(
        self, int32_t node, const Node* splits, const Growth* growth, uint8_t* useful
    ) noexcept:
        """Those on the node's path, and those in any group that has the whole path."""
        cdef int64_t group, feature, size = self.reachable.shape[0]
        cdef int32_t above
        cdef bint has_path
        memset(&self.reachable[0], False, size)
        for group in range(self.groups.shape[0]):
            above, has_path = node, True
            while above:
                above = growth[above].parent
                has_path &= self.groups[group, splits[above].feature]
                self.reachable[splits[above].feature] = True
            for feature in range(size if has_path else 0):
                self.reachable[feature] |= self.groups[group, feature]
        for feature in range(size):
            useful[feature] &= self.reachable[feature]


cdef void thin(
    uint8_t* is_chosen, const uint8_t* useful, int64_t size, double share, uint64_t key
) noexcept nogil:
    """Keeps that share of the chosen, and at least one. Every useful subset is equally likely."""
    cdef int64_t index, n_wanted = 0, n_left = 0
    for index in range(size):
        n_wanted += is_chosen[index]
        is_chosen[index] &= useful == NULL or useful[index] != 0
        n_left += is_chosen[index]
    n_wanted = max(1, <int64_t>(share * n_wanted + 1e-9))
    for index in range(size if n_wanted < n_left else 0):
        if is_chosen[index]:
            is_chosen[index] = draw_share(key, index) * n_left < n_wanted
            n_wanted -= is_chosen[index]
            n_left -= 1
