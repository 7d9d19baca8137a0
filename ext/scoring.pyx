"""Takes raw rows through trees: down each row's own path, or for small trees on lanes."""
import numpy as np

from columns cimport Entries, describe, describe_entries, entry_value, load_block
from cython.parallel cimport prange, threadid
from lanes cimport ROWS, STRIDE, Lane, Step, fill_lanes, name_leaves
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from records cimport first_record
from routing cimport Node, goes_left


cdef enum:
    WALKERS = 8  # rows walking at once, so that their loads overlap

BLOCK_ROWS, BLOCK_BYTES_A_FEATURE = ROWS, 8 * STRIDE


cdef class Scorer:
    """Trees lie end to end, and their nodes' features index the columns given to `score`.

    Every index must have been checked, and each child must come after its parent. `nodes` is
    taken over and changed.
    """

    cdef:
        Node[::1] nodes
        int32_t[::1] depths
        object plan, held  # the arrays behind the pointers
        const uint8_t* is_on_lanes
        const Lane* lanes
        const double* edges
        const int64_t* edge_starts
        int64_t n_lanes
        # Both start at half of the tree's start, plus its position.
        Step* steps
        int32_t* leaf_of_name
        const uint8_t[::1] level_sets
        const double[:, ::1] values
        const int64_t[::1] starts
        const int32_t[::1] outputs

    def __init__(self, nodes, level_sets, values, starts, outputs):
        self.nodes, self.values = nodes, values
        self.level_sets = level_sets if len(level_sets) else np.zeros(1, np.uint8)
        self.starts, self.outputs = starts, outputs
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

    @property
    def tree_depths(self):
        return np.asarray(self.depths)

    def use_lanes(self, plan):
        """Call it before any scoring. See ooboost/model/lanes.py."""
        size = self.nodes.shape[0] // 2 + self.starts.shape[0] + 1
        self.plan, self.held = plan, (np.empty(size, f"V{sizeof(Step)}"), np.zeros(size, np.int32))
        self.steps = <Step*>first_record(self.held[0], sizeof(Step))
        self.leaf_of_name = <int32_t*>first_record(self.held[1], 4)
        self.is_on_lanes = <uint8_t*>first_record(plan.is_used, 1)
        self.lanes, self.n_lanes = <Lane*>first_record(plan.lanes, sizeof(Lane)), len(plan.lanes)
        self.edges = <double*>first_record(plan.edges, 8)
        self.edge_starts = <int64_t*>first_record(plan.edge_starts, 8)
        cdef const int32_t[::1] lane_of = plan.lane_of
        cdef const uint8_t[::1] bars = plan.bars
        cdef uint8_t[512] names
        cdef int64_t tree, index, node, left, first, n_steps
        for tree in range(self.starts.shape[0]):
            names[0], n_steps, first = 0, 0, self.starts[tree] // 2 + tree
            for index in range(self.size_of(tree) if self.is_on_lanes[tree] else 0):
                node = self.starts[tree] + index
                left = self.nodes[node].left
                if left < index:
                    self.leaf_of_name[first + names[index]] = index
                    continue
                self.steps[first + n_steps] = Step(
                    lane_of[node] if lane_of[node] >= 0 else ~index, bars[node], names[index]
                )
                n_steps += 1
                names[left], names[left + 1] = names[index], n_steps

    cdef inline int64_t size_of(self, int64_t tree) noexcept nogil:
        cdef bint is_last = tree + 1 == self.starts.shape[0]
        return (self.nodes.shape[0] if is_last else self.starts[tree + 1]) - self.starts[tree]

    def score(
        self, columns, int64_t n_features, double[:, ::1] margins, int32_t[:, ::1] leaves,
        int n_threads,
    ):
        """Adds to `margins[output, row]`, and writes `leaves[tree, row]`. Either may be None."""
        cdef int64_t n_rows = columns.n_rows
        cdef const uint64_t[:, ::1] dense = describe(columns.dense, n_rows)
        cdef const int32_t[::1] features = columns.dense_features
        cdef Entries entries = describe_entries(columns.sparse)
        cdef double absent = 0 if columns.sparse is None else columns.sparse.absent
        cdef int64_t block, start, size, column, n_blocks = (n_rows + ROWS - 1) // ROWS
        cdef double* values
        n_threads = max(1, min(n_threads, n_blocks))
        shape = (n_threads, n_features * STRIDE)
        cdef double[:, ::1] scratch = np.zeros(shape) if absent == 0 else np.full(shape, absent)
        cdef uint8_t[:, ::1] filled = np.empty((n_threads, ROWS * self.n_lanes + 1), np.uint8)
        for block in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            start, values = block * ROWS, &scratch[threadid(), 0]
            size = min(ROWS, n_rows - start)
            for column in range(dense.shape[0]):
                load_block(&dense[column, 0], start, size, values + features[column] * STRIDE)
            spread_entries(&entries, start, size, NULL, values)
            self.score_block(start, size, values, &filled[threadid(), 0], margins, leaves)
            spread_entries(&entries, start, size, &absent, values)

    cdef void score_block(
        self, int64_t start, int64_t size, const double* block, uint8_t* filled,
        double[:, ::1] margins, int32_t[:, ::1] leaves,
    ) noexcept nogil:
        cdef int32_t[ROWS] reached
        cdef uint8_t[ROWS] names
        cdef double[256] by_name
        cdef int64_t tree, row, part, first, name, n_steps, width = self.values.shape[1]
        cdef const int32_t* leaf_of_name
        cdef const double* values
        cdef double* sums
        cdef bint is_on_lanes
        fill_lanes(self.lanes, self.n_lanes, self.edges, self.edge_starts, block, filled)
        for tree in range(self.outputs.shape[0]):
            first, n_steps = self.starts[tree], self.size_of(tree) // 2
            is_on_lanes = self.is_on_lanes != NULL and self.is_on_lanes[tree] != 0
            if is_on_lanes:
                leaf_of_name = self.leaf_of_name + first // 2 + tree
                name_leaves(
                    self.steps + first // 2 + tree, n_steps, filled, &self.nodes[first],
                    &self.level_sets[0], block, names,
                )
            else:
                walk(
                    &self.nodes[first], self.depths[tree], &self.level_sets[0], block, size, reached
                )
            for row in range(0 if leaves is None else size):
                leaves[tree, start + row] = (
                    leaf_of_name[names[row]] if is_on_lanes else reached[row]
                )
            for part in range(0 if margins is None else width):
                sums, values = &margins[self.outputs[tree] + part, start], &self.values[first, part]
                if is_on_lanes:
                    for name in range(n_steps + 1):
                        by_name[name] = values[leaf_of_name[name] * width]
                    for row in range(size):
                        sums[row] += by_name[names[row]]
                else:
                    for row in range(size):
                        sums[row] += values[reached[row] * width]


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
    cdef int64_t[WALKERS] at
    cdef const Node* node
    cdef int64_t walker, before, after, _step, row = 0
    while row < size:
        for walker in range(WALKERS):
            at[walker] = 0
        after = 0
        for _step in range(depth):
            before, after = after, 0
            for walker in range(WALKERS):
                node = nodes + at[walker]
                at[walker] = node.left + 1 - goes_left(
                    node, (block + node.feature * STRIDE + row)[walker], level_sets
                )
                after += at[walker]
            if after == before:
                break
        for walker in range(WALKERS):
            reached[row + walker] = at[walker]
        row += WALKERS
