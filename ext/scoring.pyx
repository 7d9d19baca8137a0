"""Walks raw rows through trees."""
import numpy as np

from columns cimport Entries, describe, describe_entries, entry_value, load_block
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from routing cimport Node, goes_left


cdef enum:
    BLOCK = 256  # rows that meet a tree together, while it is in cache
    LANES = 8  # rows walking at once, so that their loads overlap
    STRIDE = BLOCK + 8  # between features, so that they do not share cache sets

BLOCK_BYTES_A_FEATURE = 8 * STRIDE


cdef class Scorer:
    """Trees lie end to end, and their nodes' features index the columns given to `score`.

    Every index must have been checked, and each child must come after its parent. `nodes` is
    taken over and changed.
    """

    cdef:
        Node[::1] nodes
        int32_t[::1] depths
        const uint8_t[::1] level_sets
        const double[:, ::1] values
        const int64_t[::1] starts
        const int32_t[::1] outputs
        const double[::1] weights

    def __init__(self, nodes, level_sets, values, starts, outputs, weights):
        self.nodes, self.values = nodes, values
        self.level_sets = level_sets if len(level_sets) else np.zeros(1, np.uint8)
        self.starts, self.outputs, self.weights = starts, outputs, weights
        self.depths = np.zeros(len(starts), np.int32)
        cdef int32_t[::1] depth_of = np.zeros(len(nodes), np.int32)
        cdef int64_t tree, index, left, stop = len(nodes)
        for tree in reversed(range(len(starts))):
            for index in range(self.starts[tree], stop):
                left = self.starts[tree] + self.nodes[index].left
                if self.nodes[index].left:
                    depth_of[left] = max(depth_of[left], depth_of[index] + 1)
                    depth_of[left + 1] = max(depth_of[left + 1], depth_of[index] + 1)
                else:
                    # Everything goes right at a leaf, and that is the leaf again.
                    self.nodes[index] = Node(-INFINITY, 0, index - self.starts[tree] - 1, 0, 0, 0)
                    self.depths[tree] = max(self.depths[tree], depth_of[index])
            stop = self.starts[tree]

    def score(
        self, columns, int64_t n_features, double[:, :] margins, int32_t[:, :] leaves,
        int n_threads,
    ):
        """Adds to `margins[output, row]`, and writes `leaves[tree, row]`. Either may be None."""
        cdef int64_t n_rows = columns.n_rows
        cdef const uint64_t[:, ::1] dense = describe(columns.dense, n_rows)
        cdef const int32_t[::1] features = columns.dense_features
        cdef Entries entries = describe_entries(columns.sparse)
        cdef double absent = 0 if columns.sparse is None else columns.sparse.absent
        cdef int64_t block, start, size, column, n_blocks = (n_rows + BLOCK - 1) // BLOCK
        cdef double* values
        n_threads = max(1, min(n_threads, n_blocks))
        shape = (n_threads, n_features * STRIDE)
        cdef double[:, ::1] scratch = np.zeros(shape) if absent == 0 else np.full(shape, absent)
        for block in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            start, values = block * BLOCK, &scratch[threadid(), 0]
            size = min(BLOCK, n_rows - start)
            for column in range(dense.shape[0]):
                load_block(&dense[column, 0], start, size, values + features[column] * STRIDE)
            spread_entries(&entries, start, size, NULL, values)
            self.score_block(start, size, values, margins, leaves)
            spread_entries(&entries, start, size, &absent, values)

    cdef void score_block(
        self, int64_t start, int64_t size, const double* block, double[:, :] margins,
        int32_t[:, :] leaves,
    ) noexcept nogil:
        cdef int32_t[BLOCK] reached
        cdef int64_t tree, row, part, first, output, width = self.values.shape[1]
        cdef double weight
        for tree in range(self.outputs.shape[0]):
            first, weight = self.starts[tree], self.weights[tree]
            walk(&self.nodes[first], self.depths[tree], &self.level_sets[0], block, size, reached)
            if leaves is not None:
                for row in range(size):
                    leaves[tree, start + row] = reached[row]
            if margins is not None:
                for part in range(width):
                    output = self.outputs[tree] + part
                    for row in range(size):
                        margins[output, start + row] += (
                            weight * self.values[first + reached[row], part]
                        )


cdef void spread_entries(
    const Entries* entries, int64_t start, int64_t size, const double* instead, double* block
) noexcept nogil:
    """Writes the rows' entries to their places in the block, or `instead` where that is given."""
    cdef int64_t row, entry
    for row in range(size if entries.starts != NULL else 0):
        for entry in range(entries.starts[start + row], entries.starts[start + row + 1]):
            block[<int64_t>entries.columns[entry] * STRIDE + row] = (
                entry_value(entries, entry) if instead == NULL else instead[0]
            )


cdef void walk(
    const Node* nodes, int32_t depth, const uint8_t* level_sets, const double* block, int64_t size,
    int32_t* reached,
) noexcept nogil:
    """Rows past `size` walk too, on whatever is in the block, and are ignored."""
    cdef int64_t[LANES] at
    cdef const Node* node
    cdef int64_t lane, before, after, _step, row = 0
    while row < size:
        for lane in range(LANES):
            at[lane] = 0
        after = 0
        for _step in range(depth):
            before, after = after, 0
            for lane in range(LANES):
                node = nodes + at[lane]
                at[lane] = node.left + 1 - goes_left(
                    node, (block + node.feature * STRIDE + row)[lane], level_sets
                )
                after += at[lane]
            if after == before:
                break
        for lane in range(LANES):
            reached[row + lane] = at[lane]
        row += LANES
