"""Finds each node's best split from its histogram."""
import numpy as np

from batches cimport PLANE_PADDING, Batch, bins_of, may_use, start_search, turn_to
from candidates cimport NO_SPLIT, Candidate, Limits, Search, bounded_value, search_thresholds
from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from gain cimport Penalty, Sums, leaf_value, minus, plus
from growth cimport Growth
from level_sets cimport MAX_SET_LEVELS, Common, search_levels, write_sets
from libc.math cimport INFINITY, ceil
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t
from records cimport first_record
from routing cimport Node, goes_left
from rules cimport log


# A node that holds all the rows of its levels shows every tree the same noise, so there is little
# to overfit, and the full cost of choice would stop real effects from being learned.
cdef double MAIN_EFFECT_SHARE = 0.15
cdef int64_t BRIEF_BINS = 100_000
cdef object CANDIDATE = np.dtype(f"V{sizeof(Candidate)}")


cdef class SplitFinder:
    """For each batch of nodes, call `begin`, `search` and then `record`.

    A histogram has a plane for each of a tree's outputs, and perhaps one more that counts rows.
    """

    cdef:
        Batch batch
        const uint8_t[::1] is_categorical
        const double[::1] bin_values
        const int32_t[::1] zero_bins
        double[::1] log_factorials
        int32_t[:, :, ::1] common  # each thread's room for a Common
        const int32_t* subtracted
        object params, held, held_by_batch, held_by_search  # the arrays behind the pointers
        int n_threads
        bint is_even  # Equally many features are about equally much to search.
        int64_t n_outputs
        double gain_unit, value_unit, gamma, most_value

    def __init__(self, bins, histograms, n_outputs, directions, params, n_threads):
        if params.max_cat_threshold > MAX_SET_LEVELS:
            raise ValueError("max_cat_threshold is too large")
        self.is_categorical, self.bin_values = bins.is_categorical, bins.values
        self.zero_bins, self.n_outputs = bins.zero_bins, n_outputs
        self.params, self.n_threads = params, n_threads
        costs = (bins.counts + 32) * (1 + 3 * bins.is_categorical)
        parts = np.add.reduceat(costs, len(costs) * np.arange(n_threads) // n_threads)
        self.is_even = parts.max() * n_threads < 1.4 * costs.sum()
        self.log_factorials = np.zeros(8 * bins.max_level_bytes + 1)
        self.common = np.empty((n_threads, 2, 8 * bins.max_level_bytes + 16), np.int32)
        cdef int64_t count
        for count in range(2, self.log_factorials.shape[0]):
            self.log_factorials[count] = self.log_factorials[count - 1] + log(count)
        plane_sums = np.zeros((n_threads, 3 * (n_outputs + 1) + PLANE_PADDING, 2), np.int64)
        self.held = (bins.starts, directions, histograms, plane_sums)
        self.batch.n_features, self.batch.slot_bins = len(bins.counts), histograms[0].size // 2
        self.batch.bin_starts = <int64_t*>first_record(bins.starts, 8)
        self.batch.directions = <int8_t*>first_record(directions, 1)
        self.batch.histograms = <Sums*>first_record(histograms, 8)
        self.batch.plane_sums = <Sums*>first_record(plane_sums, 8)

    @property
    def batch_address(self):
        return <size_t>&self.batch

    def start_tree(self, fixed, double noise, bint has_tally):
        """Restates the parameters in the units of this tree's integer sums.

        `noise` is what a split at random would gain.
        """
        cdef double per_gradient = fixed.gradient_scale, per_hessian = fixed.hessian_scale
        params = self.params
        cdef int64_t min_rows = params.min_child_samples
        cdef double min_hessian = min(ceil(params.min_child_weight * per_hessian), 9e18)
        cdef bint reads_tally = has_tally and min_rows > 1
        self.batch.limits = Limits(
            penalty=Penalty(params.reg_alpha * per_gradient, params.reg_lambda * per_hessian),
            min_hessian=max(<int64_t>min_hessian, min_rows if fixed.counts_rows else 1),
            min_rows=min_rows * reads_tally,
            n_outputs=self.n_outputs,
            n_planes=self.n_outputs + reads_tally,
            plane_bins=self.bin_values.shape[0],
            set_l2=params.cat_l2 * per_hessian,
            choice_cost=params.cat_penalty * noise * per_gradient * per_gradient / per_hessian,
            log_factorials=&self.log_factorials[0],
            level_smoothing=params.cat_smooth * per_hessian,
            min_level_rows=params.cat_smooth,
            min_set_rows=params.min_cat_samples,
            max_set_levels=params.max_cat_threshold,
            max_one_hot_levels=params.max_cat_to_onehot,
        )
        self.value_unit = per_hessian / per_gradient
        self.gain_unit = self.value_unit / per_gradient
        self.batch.least_gain, self.gamma = fixed.min_gain / self.gain_unit, params.gamma
        self.most_value = params.max_delta_step / self.value_unit or INFINITY

    def begin(self, chosen, subtracted, growth_records):
        """Where `subtracted` is a slot, the node's own slot still holds its parent's histogram."""
        bests = np.empty(len(chosen), CANDIDATE)
        self.held_by_batch = (chosen, subtracted, growth_records, bests)
        self.batch.nodes, self.batch.n_nodes = <int32_t*>first_record(chosen, 4), len(chosen)
        self.batch.growth = <Growth*>first_record(growth_records, sizeof(Growth))
        self.batch.bests = <Candidate*>first_record(bests, sizeof(Candidate))
        self.subtracted = <int32_t*>first_record(subtracted, 4)
        if self.batch.nodes[0] == 0:
            self.batch.growth.lower, self.batch.growth.upper = -self.most_value, self.most_value
        # A single plane is subtracted as it is searched, while it is in cache.
        if self.batch.slot_bins > self.bin_values.shape[0]:
            self.subtract_all()

    cdef void subtract_all(self) noexcept:
        cdef int64_t node
        if self.subtracted == NULL:
            return
        for node in prange(self.batch.n_nodes, nogil=True, num_threads=self.n_threads):
            self.subtract_bins(node, 0, self.batch.slot_bins)
        self.subtracted = NULL

    cdef inline void subtract_bins(self, int64_t node, int64_t start, int64_t size) noexcept nogil:
        if self.subtracted != NULL and self.subtracted[node] >= 0:
            subtract(
                <int64_t*>(bins_of(&self.batch, node, 0) + start),
                <int64_t*>(
                    self.batch.histograms + self.subtracted[node] * self.batch.slot_bins + start
                ),
                2 * size,
            )

    def varied_features(self):
        """Whether each node has rows in more than one bin of each, as [node, feature]."""
        varied = np.empty((self.batch.n_nodes, self.batch.n_features), np.uint8)
        cdef uint8_t[:, ::1] view = varied
        cdef int64_t node, feature, total
        cdef const Sums* bins
        self.subtract_all()
        for node in prange(self.batch.n_nodes, nogil=True, num_threads=self.n_threads):
            total = self.batch.growth[self.batch.nodes[node]].total.hessian
            for feature in range(self.batch.n_features):
                bins = bins_of(&self.batch, node, feature)
                while bins.hessian == 0 and bins + 1 < bins_of(&self.batch, node, feature + 1):
                    bins = bins + 1
                view[node, feature] = bins.hessian < total
        return varied

    def search(self, is_allowed):
        """`is_allowed` is [node, feature], or None."""
        cdef int64_t n_features = self.batch.n_features, n_nodes = self.batch.n_nodes
        cdef int64_t n_parts = min(n_features, (8 * self.n_threads + n_nodes - 1) // n_nodes)
        cdef int64_t task, node, part
        # With little to do, each thread keeps to the features whose bins are in its own cache.
        cdef bint is_brief = self.is_even and n_nodes * self.batch.slot_bins < BRIEF_BINS
        if is_brief:
            n_parts = min(n_features, self.n_threads)
        by_part = np.empty(n_nodes * n_parts, CANDIDATE)
        cdef Candidate* found = <Candidate*>first_record(by_part, sizeof(Candidate))
        self.held_by_search, self.batch.is_allowed = is_allowed, NULL
        if is_allowed is not None:
            self.batch.is_allowed = <uint8_t*>first_record(is_allowed, 1)
        if is_brief:
            for part in prange(n_parts, nogil=True, schedule="static", num_threads=self.n_threads):
                for node in range(n_nodes):
                    found[node * n_parts + part] = self.search_part(node, part, n_parts, threadid())
        else:
            for task in prange(
                n_nodes * n_parts, nogil=True, schedule="guided", num_threads=self.n_threads
            ):
                found[task] = self.search_part(task // n_parts, task % n_parts, n_parts, threadid())
        for task in range(n_nodes * n_parts):
            node = task // n_parts
            if task % n_parts == 0 or found[task].gain > self.batch.bests[node].gain:
                self.batch.bests[node] = found[task]

    cdef Common common_of(self, int64_t thread) noexcept nogil:
        return Common(0, &self.common[thread, 0, 0], &self.common[thread, 1, 0])

    cdef Candidate search_part(
        self, int64_t node, int64_t part, int64_t n_parts, int64_t thread
    ) noexcept nogil:
        cdef const Batch* batch = &self.batch
        cdef const Growth* known = batch.growth + batch.nodes[node]
        cdef Search search = start_search(batch, node, thread)
        cdef int64_t feature, n_bins
        cdef int64_t most_in_a_bin = known.total.hessian - batch.limits.min_hessian
        cdef const Sums* bins
        # Its histogram will never be used again.
        if most_in_a_bin < batch.limits.min_hessian:
            return search.best
        for feature in range(
            batch.n_features * part // n_parts, batch.n_features * (part + 1) // n_parts
        ):
            bins = bins_of(batch, node, feature)
            n_bins = batch.bin_starts[feature + 1] - batch.bin_starts[feature]
            self.subtract_bins(node, batch.bin_starts[feature], n_bins)
            if not may_use(batch, node, feature):
                continue
            # Most features of a sparse table have too few of a small node's rows to split it.
            if max(bins[self.zero_bins[feature]].hessian, bins[n_bins - 1].hessian) > most_in_a_bin:
                continue
            turn_to(&search, batch, feature)
            if self.is_categorical[feature]:
                search.choice_cost = batch.limits.choice_cost
                if known.depth == 0 or known.path_feature == feature:
                    search.choice_cost *= MAIN_EFFECT_SHARE
                search_levels(&search, bins, n_bins, self.common_of(thread))
            else:
                search_thresholds(&search, bins, n_bins)
        return search.best

    def record(self, node_records, level_sets, lefts):
        """Writes each node's best split, or a gain of 0 where it has none.

        With several outputs, `lefts[node, output]` gets the left child's sums.
        """
        cdef Node* nodes = <Node*>first_record(node_records, sizeof(Node))
        cdef uint8_t* sets = <uint8_t*>first_record(level_sets, 1)
        cdef Sums* left_sums = <Sums*>first_record(lefts, 8)
        cdef int64_t index, node, set_bytes = level_sets.shape[1]
        for index in range(self.batch.n_nodes):
            node = self.batch.nodes[index]
            self.record_split(index, self.batch.bests[index], nodes + node, sets, node * set_bytes)
            if self.n_outputs > 1 and self.batch.growth[node].gain > 0:
                self.sum_left(index, nodes + node, sets, left_sums + node * self.n_outputs)

    cdef void record_split(
        self, int64_t index, Candidate best, Node* node, uint8_t* level_sets, int64_t sets_start
    ) noexcept:
        cdef Growth* growth = self.batch.growth + self.batch.nodes[index]
        cdef int64_t start = self.batch.bin_starts[best.feature]
        cdef int32_t n_levels = self.batch.bin_starts[best.feature + 1] - start - 1
        cdef Penalty penalty = self.batch.limits.penalty
        growth.gain = best.gain * self.gain_unit
        if best.kind == NO_SPLIT or growth.gain < self.gamma:
            growth.gain = 0
            return
        cdef Search search = start_search(&self.batch, index, 0)
        growth.left = best.left
        growth.direction = self.batch.directions[best.feature] if best.position else 0
        growth.middle = (
            bounded_value(&search, best.left, penalty)
            + bounded_value(&search, minus(growth.total, best.left), penalty)
        ) / 2
        node[0] = Node(0, best.feature, 0, 0, 0, best.missing_left)
        if self.is_categorical[best.feature]:
            node.levels_start, node.level_bytes = sets_start, (n_levels + 7) // 8
            write_sets(
                &search, best, bins_of(&self.batch, index, best.feature), n_levels,
                self.common_of(0), level_sets + sets_start,
            )
        else:
            node.threshold = self.bin_values[start + best.position]

    cdef void sum_left(
        self, int64_t index, const Node* node, const uint8_t* level_sets, Sums* sums
    ) noexcept:
        cdef const Sums* bins = bins_of(&self.batch, index, 0)
        cdef const int64_t* starts = self.batch.bin_starts
        cdef int64_t output, bin, plane_bins = self.bin_values.shape[0]
        for output in range(self.n_outputs):
            sums[output] = Sums(0, 0)
        for bin in range(starts[node.feature], starts[node.feature + 1]):
            if bins[bin].hessian and goes_left(node, self.bin_values[bin], level_sets):
                for output in range(self.n_outputs):
                    sums[output] = plus(sums[output], bins[output * plane_bins + bin])

    def leaf_values(self, growth_records, int64_t n_nodes, lefts, root):
        """As [node, output]. `root` has its sums for each output."""
        cdef const Growth* growth = <Growth*>first_record(growth_records, sizeof(Growth))
        cdef const Sums* left_sums = <Sums*>first_record(lefts, 8)
        cdef int64_t node, output, parent, width = self.n_outputs
        cdef double value
        values, sums = np.empty((n_nodes, width)), np.empty((n_nodes, width, 2), np.int64)
        sums[0] = root
        cdef double* value_at = <double*>first_record(values, 8)
        cdef Sums* totals = <Sums*>first_record(sums, 8)
        for node in range(n_nodes):
            parent = growth[node].parent * width
            for output in range(width):
                if width == 1:
                    totals[node] = growth[node].total
                elif node % 2:  # Children come in pairs, after the root.
                    totals[node * width + output] = left_sums[parent + output]
                elif node:
                    totals[node * width + output] = minus(
                        totals[parent + output], left_sums[parent + output]
                    )
                value = leaf_value(totals[node * width + output], self.batch.limits.penalty)
                value = min(max(value, growth[node].lower), growth[node].upper)
                value_at[node * width + output] = value * self.value_unit
        return values


cdef dispatched subtract(int64_t* parent, const int64_t* child, int64_t size) noexcept nogil:
    cdef int64_t index
    for index in range(size):
        parent[index] -= child[index]
