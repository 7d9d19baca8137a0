"""Exact Shapley values of trees, where a feature that is left out follows the nodes' covers.

For one leaf, let z be the share of cover that a feature's splits let through, and o whether they
let the row through. A feature's value is the leaf's, times o - z, times the integral from 0 to 1
of the product of the other features' z + (o - z) t. That is a polynomial, so a few Gauss-Legendre
points give it exactly. Products are passed down the tree and sums passed up, so that each edge
costs the same few operations, and those are the same for every row.
"""
import numpy as np

from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t
from records cimport first_record
from routing cimport Node, goes_left
from sources cimport Source, describe_rows, load_rows, spread_entries


cdef enum:
    ROWS = 64
    VECTOR = 8

BLOCK_ROWS = ROWS


# What is known of the edge into a node.
cdef struct Edge:
    double share  # of the parent's cover
    double before  # z, over the earlier edges of the parent's feature
    int32_t earlier  # the depth that the last of those leads to, or 0
    int32_t depth


# One thread's work on one block. A depth has, for each row, its o, and then for each point the
# product so far and the sum over the leaves below.
cdef struct Walk:
    const Node* nodes
    const Edge* edges
    const uint8_t* level_sets
    const double* values
    int64_t width
    const double* points  # each is followed by its weight
    int64_t n_points
    int64_t size
    const double* block
    double* depths
    double* shares  # [feature, row]


cdef class Explainer:
    """Trees lie end to end, and their nodes' features index the columns given to `explain`."""

    cdef:
        const Node[::1] nodes
        Edge* edges
        object held
        const uint8_t[::1] level_sets
        const double[:, ::1] values
        const int64_t[::1] starts
        const int32_t[::1] outputs
        int32_t[::1] n_points
        const double[:, ::1] rules
        int64_t n_features, depth_words
    # By tree, the mean of its leaves.
    cdef readonly object means

    def __init__(self, nodes, level_sets, values, covers, starts, outputs, n_features):
        self.nodes, self.values, self.n_features = nodes, values, n_features
        self.level_sets = level_sets if len(level_sets) else np.zeros(1, np.uint8)
        self.starts, self.outputs = starts, outputs
        self.held = np.zeros(len(nodes), f"V{sizeof(Edge)}")
        self.edges = <Edge*>first_record(self.held, sizeof(Edge))
        self.n_points = np.zeros(len(starts), np.int32)
        self.means = np.zeros((len(starts), values.shape[1]))
        for tree, stop in enumerate([*starts[1:].tolist(), len(nodes)]):
            self.survey(tree, starts[tree], stop, covers, self.means[tree])
        counts = np.unique(self.n_points).tolist()
        rules = np.zeros((max(counts) + 1, 2 * max(counts) + 2))
        for count in filter(None, counts):
            points, weights = np.polynomial.legendre.leggauss(count)
            rules[count, :2 * count] = np.column_stack([(points + 1) / 2, weights / 2]).ravel()
        self.rules = rules

    cdef survey(
        self, int64_t tree, int64_t start, int64_t stop, const double[::1] covers, double[::1] mean
    ):
        cdef const Node* nodes = &self.nodes[start]
        cdef Edge* edges = self.edges + start
        cdef int32_t[::1] parents = np.zeros(stop - start, np.int32), n_distinct = parents.copy()
        cdef double[::1] reach = np.ones(stop - start)
        cdef int64_t node, left, child, above, part, deepest = 0
        cdef double whole
        for node in range(stop - start):
            left, deepest = nodes[node].left, max(deepest, edges[node].depth)
            if left == 0:
                for part in range(mean.shape[0]):
                    mean[part] += reach[node] * self.values[start + node, part]
                continue
            above = node
            while above and nodes[parents[above]].feature != nodes[node].feature:
                above = parents[above]
            whole = covers[start + left] + covers[start + left + 1]
            for child in range(left, left + 2):
                edges[child] = Edge(
                    covers[start + child] / whole if whole > 0 else 0.5,
                    edges[above].before * edges[above].share if above else 1.0,
                    edges[above].depth, edges[node].depth + 1,
                )
                parents[child], reach[child] = node, reach[node] * edges[child].share
                n_distinct[child] = n_distinct[node] + (above == 0)
            self.n_points[tree] = max(self.n_points[tree], (n_distinct[left] + 1) // 2)
        self.depth_words = max(self.depth_words, (deepest + 1) * words_of(self.n_points[tree]))

    @property
    def thread_words(self):
        return self.depth_words + 2 * self.n_features * ROWS

    def explain(self, rows, const int64_t[::1] columns, double[:, :, ::1] results, int n_threads):
        """Adds to `results[output, columns[feature], row]`."""
        cdef Source source
        _held = describe_rows(rows, &source)
        cdef int64_t index, n_blocks = (source.n_rows + ROWS - 1) // ROWS
        n_threads = max(1, min(n_threads, n_blocks))
        scratch = np.zeros((n_threads, self.thread_words))
        scratch[:, :self.n_features * ROWS] = source.absent
        cdef double[:, ::1] memory = scratch
        for index in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
            self.explain_block(&source, index * ROWS, &memory[threadid(), 0], columns, results)

    cdef void explain_block(
        self, const Source* source, int64_t start, double* block, const int64_t[::1] columns,
        double[:, :, ::1] results,
    ) noexcept nogil:
        cdef int64_t output, tree, feature, row, first, size = min(ROWS, source.n_rows - start)
        cdef double* shares
        cdef Walk walk
        walk.level_sets, walk.width = &self.level_sets[0], self.values.shape[1]
        # Rows past the end take part too, on whatever is in the block, and are ignored.
        walk.size, walk.block = (size + VECTOR - 1) & -VECTOR, block
        walk.shares = block + self.n_features * ROWS
        walk.depths = walk.shares + self.n_features * ROWS
        load_rows(source, start, size, ROWS, block)
        for output in range(results.shape[0]):
            for tree in range(self.starts.shape[0]):
                first, walk.n_points = self.starts[tree], self.n_points[tree]
                if walk.n_points == 0 or not 0 <= output - self.outputs[tree] < walk.width:
                    continue
                walk.nodes, walk.edges = &self.nodes[first], self.edges + first
                walk.values = &self.values[first, output - self.outputs[tree]]
                walk.points = &self.rules[walk.n_points, 0]
                for row in range(ROWS * (1 + walk.n_points)):
                    walk.depths[row] = 1
                descend(&walk, 0)
            for feature in range(self.n_features):
                shares = walk.shares + feature * ROWS
                for row in range(size):
                    results[output, columns[feature], start + row] += shares[row]
                for row in range(ROWS):
                    shares[row] = 0
        spread_entries(&source.entries, start, size, ROWS, &source.absent, block)


cdef inline int64_t words_of(int64_t n_points) noexcept nogil:
    return ROWS * (1 + 2 * n_points)


cdef void descend(const Walk* walk, int64_t node) noexcept nogil:
    cdef int64_t child, left = walk.nodes[node].left
    for child in range(left, left + 2):
        go_down(walk, node, child)
        if walk.nodes[child].left:
            descend(walk, child)
        come_up(walk, node, child)


cdef dispatched go_down(const Walk* walk, int64_t parent, int64_t child) noexcept nogil:
    """Replaces the factor of the parent's feature in the products."""
    cdef Node split = walk.nodes[parent]
    cdef Edge edge = walk.edges[child]
    cdef int64_t row, point, size = walk.size, step = words_of(walk.n_points)
    cdef const double* values = walk.block + split.feature * ROWS
    cdef const double* passed = walk.depths + edge.earlier * step
    cdef double* passes = walk.depths + edge.depth * step
    cdef double* products = passes + ROWS
    cdef double t, old, if_passes, if_stops, now = edge.before * edge.share
    if child != split.left:
        for row in range(size):
            passes[row] = passed[row] - passes[row]
    elif split.level_bytes == 0:  # Alone, this case vectorizes.
        for row in range(size):
            passes[row] = passed[row] if goes_left(&split, values[row], walk.level_sets) else 0.0
    else:
        for row in range(size):
            passes[row] = passed[row] * goes_left(&split, values[row], walk.level_sets)
    if walk.nodes[child].left == 0:
        # A leaf's products are its sums, once they have its value.
        products += walk.n_points * ROWS
    cdef double scale = 1.0 if walk.nodes[child].left else walk.values[child * walk.width]
    cdef double if_stopped = scale * edge.share
    cdef const double* above = passes - step + ROWS
    for point in range(walk.n_points):
        t = walk.points[2 * point]
        old = scale / (edge.before * (1 - t) + t)
        if_stops, if_passes = now * (1 - t) * old, (now * (1 - t) + t) * old
        for row in range(size):
            products[row] = above[row] * (
                if_passes if passes[row] != 0 else if_stops if passed[row] != 0 else if_stopped
            )
        products, above = products + ROWS, above + ROWS


cdef dispatched come_up(const Walk* walk, int64_t parent, int64_t child) noexcept nogil:
    """Credits the parent's feature for the leaves below, less what an earlier edge will."""
    cdef Edge edge = walk.edges[child]
    cdef int64_t row, point, size = walk.size, step = words_of(walk.n_points)
    cdef const double* passed = walk.depths + edge.earlier * step
    cdef double* passes = walk.depths + edge.depth * step
    cdef double* sums = passes + ROWS * (1 + walk.n_points)
    cdef double* shares = walk.shares + walk.nodes[parent].feature * ROWS
    cdef double t, weight, old, if_passes, if_stops, now = edge.before * edge.share
    cdef bint is_first = child == walk.nodes[parent].left
    for point in range(walk.n_points):
        t, weight = walk.points[2 * point], walk.points[2 * point + 1]
        old = (1 - edge.before) / (edge.before * (1 - t) + t)
        if_passes = weight * ((1 - now) / (now * (1 - t) + t) - old)
        if_stops = weight * (-1 / (1 - t) - old)
        for row in range(size):
            shares[row] += sums[row] * (if_passes if passes[row] != 0 else if_stops * passed[row])
        for row in range(size):
            (sums - step)[row] = sums[row] if is_first else sums[row] + (sums - step)[row]
        sums += ROWS
