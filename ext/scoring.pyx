"""Takes raw rows through trees: down each row's own path, or for small trees on lanes."""
import numpy as np

from bins cimport Guide, make_guides
from columns cimport number_type
from cython.parallel cimport prange, threadid
from lanes cimport ROWS, STRIDE, Lane, Step, fill_lanes, name_leaves
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from records cimport first_record
from routing cimport Node, goes_left
from sources cimport Source, describe_rows, load_rows, spread_entries


cdef enum:
    WALKERS = 8  # rows walking at once, so that their loads overlap
    FEW_ROWS = 16  # up to here, rows go one by one, and it is trees that walk at once

BLOCK_ROWS, BLOCK_BYTES_A_FEATURE = ROWS, 8 * STRIDE


def can_score(matrix):
    """Whether a 2-D array can be read as it is."""
    return number_type(matrix.dtype) >= 0 and matrix.strides[0] % matrix.itemsize == 0


cdef class Scorer:
    """Trees lie end to end, and their nodes' features index the columns given to `score`.

    Every index must have been checked, and each child must come after its parent. `nodes` is
    taken over and changed.
    """

    cdef:
        Node[::1] nodes
        int32_t[::1] depths
        object plan, held, guides  # the arrays behind the pointers
        const uint8_t* is_on_lanes
        const Lane* lanes
        const double* edges
        const int64_t* edge_starts
        Guide** guide_of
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
        self.guides = make_guides(self.edges, plan.edge_starts, np.diff(plan.edge_starts))
        self.guide_of = <Guide**>first_record(self.guides[1], sizeof(Guide*))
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
        self, rows, int64_t n_features, double[:, ::1] margins, int32_t[:, ::1] leaves,
        int n_threads,
    ):
        """Adds to `margins[output, row]`, and writes `leaves[tree, row]`. Either may be None."""
        cdef Source described
        cdef const Source* source = &described
        _held = describe_rows(rows, &described)
        cdef int64_t block, start, size, n_blocks = (source.n_rows + ROWS - 1) // ROWS
        cdef bint are_few = source.n_rows <= FEW_ROWS
        cdef int64_t stride = source.n_rows if are_few else STRIDE
        cdef int64_t n_words = n_features * stride + (0 if are_few else self.n_lanes * ROWS // 8)
        cdef double* values
        n_threads = max(1, min(n_threads, n_blocks))
        scratch = np.zeros((n_threads, n_words))
        if source.absent != 0:
            scratch[:] = source.absent
        cdef double* memory = <double*>first_record(scratch, 8)
        if are_few:
            load_rows(source, 0, source.n_rows, stride, memory)
            for start in range(source.n_rows):
                self.score_row(start, memory + start, stride, margins, leaves)
            return
        for block in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            start, values = block * ROWS, memory + threadid() * n_words
            size = min(ROWS, source.n_rows - start)
            load_rows(source, start, size, STRIDE, values)
            self.score_block(
                start, size, values, <uint8_t*>(values + n_features * STRIDE), margins, leaves
            )
            spread_entries(&source.entries, start, size, STRIDE, &source.absent, values)

    cdef void score_row(
        self, int64_t row, const double* values, int64_t stride, double[:, ::1] margins,
        int32_t[:, ::1] leaves,
    ) noexcept nogil:
        cdef const Node* roots[WALKERS]
        cdef int64_t[WALKERS] at
        cdef const Node* node
        cdef int64_t walker, tree, part, depth, _step, first = 0, n_trees = self.starts.shape[0]
        while first < n_trees:
            depth = 0
            for walker in range(WALKERS):
                tree = min(first + walker, n_trees - 1)
                roots[walker], at[walker] = &self.nodes[self.starts[tree]], 0
                depth = max(depth, self.depths[tree])
            for _step in range(depth):
                for walker in range(WALKERS):
                    node = roots[walker] + at[walker]
                    at[walker] = node.left + 1 - goes_left(
                        node, values[node.feature * stride], &self.level_sets[0]
                    )
            for tree in range(first, min(first + WALKERS, n_trees)):
                if leaves is not None:
                    leaves[tree, row] = at[tree - first]
                for part in range(0 if margins is None else self.values.shape[1]):
                    margins[self.outputs[tree] + part, row] += (
                        self.values[self.starts[tree] + at[tree - first], part]
                    )
            first += WALKERS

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
        fill_lanes(
            self.lanes, self.n_lanes, self.edges, self.edge_starts, self.guide_of, block, filled
        )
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
