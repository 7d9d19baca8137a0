"""Finds each node's best split from its histogram."""
import numpy as np

from candidates cimport NO_SPLIT, ONE_LEVEL, THRESHOLD, Candidate, Limits, Search, search_thresholds
from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from gain cimport Penalty, Sums, leaf_value, score
from growth cimport Growth
from level_sets cimport (
    MAX_SET_LEVELS,
    Common,
    least_level_hessian,
    list_common,
    rank_levels,
    search_levels,
)
from libc.math cimport ceil
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from records cimport first_record
from routing cimport Node
from rules cimport log


# A node that holds all the rows of its levels shows every tree the same noise, so there is little
# to overfit, and the full cost of choice would stop real effects from being learned.
cdef double MAIN_EFFECT_SHARE = 0.15


cdef class SplitFinder:
    """Feature f has the bins from `bin_starts[f]` to `bin_starts[f + 1]`."""

    cdef:
        const int64_t[::1] bin_starts
        const uint8_t[::1] is_categorical
        const double[::1] bin_values
        const int32_t[::1] zero_bins
        double[::1] log_factorials
        int32_t[:, :, ::1] common  # each thread's room for a Common
        int64_t[:, :, ::1] histograms
        object params
        int n_threads
        Limits limits
        double gain_unit, value_unit, min_gain, gamma

    def __init__(self, bins, histograms, params, n_threads):
        if params.max_cat_threshold > MAX_SET_LEVELS:
            raise ValueError("max_cat_threshold is too large")
        self.bin_starts, self.is_categorical = bins.starts, bins.is_categorical
        self.bin_values, self.zero_bins, self.histograms = bins.values, bins.zero_bins, histograms
        self.params, self.n_threads = params, n_threads
        self.log_factorials = np.zeros(8 * bins.max_level_bytes + 1)
        self.common = np.empty((n_threads, 2, 8 * bins.max_level_bytes + 16), np.int32)
        cdef int64_t count
        for count in range(2, self.log_factorials.shape[0]):
            self.log_factorials[count] = self.log_factorials[count - 1] + log(count)

    def start_tree(self, fixed, double noise):
        """Restates the parameters in the units of this tree's integer sums.

        `noise` is what a split at random would gain.
        """
        cdef double per_gradient = fixed.gradient_scale, per_hessian = fixed.hessian_scale
        params = self.params
        self.limits = Limits(
            penalty=Penalty(params.reg_alpha * per_gradient, params.reg_lambda * per_hessian),
            min_hessian=<int64_t>max(1.0, min(ceil(params.min_child_weight * per_hessian), 9e18)),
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
        self.min_gain, self.gamma = fixed.min_gain, params.gamma

    def leaf_values(self, const Growth[::1] growth):
        values = np.empty(growth.shape[0])
        cdef double[::1] view = values
        cdef int64_t node
        for node in range(growth.shape[0]):
            view[node] = leaf_value(growth[node].total, self.limits.penalty) * self.value_unit
        return values

    def search(
        self, const int32_t[::1] chosen, const int32_t[::1] subtracted, node_records,
        growth_records, uint8_t[:, ::1] level_sets, const uint8_t[:, ::1] is_allowed,
    ):
        """Records the best split of each chosen node, or a gain of 0 where it has none.

        Where `subtracted` is a slot, the node's own slot still holds its parent's histogram, and
        first has that one taken from it. `is_allowed` is [chosen node, feature], or None.
        """
        cdef Node* nodes = <Node*>first_record(node_records, sizeof(Node))
        cdef Growth* growth = <Growth*>first_record(growth_records, sizeof(Growth))
        cdef int64_t n_features = self.is_categorical.shape[0], n_nodes = chosen.shape[0]
        cdef int64_t n_parts = min(n_features, (8 * self.n_threads + n_nodes - 1) // n_nodes)
        cdef int64_t task, node, part
        cdef bint is_limited = is_allowed is not None
        cdef Candidate best
        cdef Candidate* found = <Candidate*>malloc(n_nodes * n_parts * sizeof(Candidate))
        if found == NULL:
            raise MemoryError
        with nogil:
            for task in prange(n_nodes * n_parts, schedule="guided", num_threads=self.n_threads):
                node = task // n_parts
                part = task % n_parts
                found[task] = self.search_features(
                    &growth[chosen[node]], subtracted[node], n_features * part // n_parts,
                    n_features * (part + 1) // n_parts,
                    &is_allowed[node, 0] if is_limited else NULL, self.common_of(threadid()),
                )
            for node in range(n_nodes):
                best = found[node * n_parts]
                for part in range(1, n_parts):
                    if found[node * n_parts + part].gain > best.gain:
                        best = found[node * n_parts + part]
                self.record(
                    best, &nodes[chosen[node]], &growth[chosen[node]], &level_sets[0, 0],
                    chosen[node] * level_sets.shape[1],
                )
        free(found)

    cdef Common common_of(self, int64_t thread) noexcept nogil:
        return Common(0, &self.common[thread, 0, 0], &self.common[thread, 1, 0])

    cdef Search start_search(self, const Growth* node) noexcept nogil:
        cdef double own_score = score(node.total, self.limits.penalty)
        # A gain is a difference of scores, so one far below them is rounding error.
        cdef double least = max(self.min_gain / self.gain_unit, own_score * 1e-12)
        return Search(
            &self.limits, node.total, own_score, <double>node.total.hessian / node.n_rows, 0, 0,
            Candidate(least, Sums(0, 0), 0, NO_SPLIT, 0, False),
        )

    cdef Candidate search_features(
        self, const Growth* node, int32_t subtracted, int64_t first, int64_t stop,
        const uint8_t* is_allowed, Common common,
    ) noexcept nogil:
        cdef Search search = self.start_search(node)
        cdef int64_t feature, start, n_bins
        cdef int64_t most_in_a_bin = node.total.hessian - self.limits.min_hessian
        cdef int64_t* bins
        for feature in range(first, stop):
            start = self.bin_starts[feature]
            n_bins = self.bin_starts[feature + 1] - start
            bins = &self.histograms[node.slot, start, 0]
            if subtracted >= 0:
                subtract(bins, &self.histograms[subtracted, start, 0], 2 * n_bins)
            if is_allowed != NULL and not is_allowed[feature]:
                continue
            # Most features of a sparse table have too few of a small node's rows to split it.
            if max(bins[2 * self.zero_bins[feature] + 1], bins[2 * n_bins - 1]) > most_in_a_bin:
                continue
            search.feature = feature
            if self.is_categorical[feature]:
                search.choice_cost = self.limits.choice_cost
                if node.depth == 0 or node.path_feature == feature:
                    search.choice_cost *= MAIN_EFFECT_SHARE
                search_levels(&search, <const Sums*>bins, n_bins, common)
            else:
                search_thresholds(&search, <const Sums*>bins, n_bins)
        return search.best

    cdef void record(
        self, Candidate best, Node* node, Growth* growth, uint8_t* level_sets, int64_t sets_start
    ) noexcept nogil:
        cdef int64_t start = self.bin_starts[best.feature]
        cdef int32_t n_levels = self.bin_starts[best.feature + 1] - start - 1
        growth.gain = best.gain * self.gain_unit
        if best.kind == NO_SPLIT or growth.gain < self.gamma:
            growth.gain = 0
            return
        growth.left = best.left
        node[0] = Node(0, best.feature, 0, 0, 0, best.missing_left)
        if self.is_categorical[best.feature]:
            node.levels_start, node.level_bytes = sets_start, (n_levels + 7) // 8
            self.record_levels(
                best, growth, <const Sums*>&self.histograms[growth.slot, start, 0], n_levels,
                level_sets + sets_start, node.level_bytes,
            )
        else:
            node.threshold = self.bin_values[start + best.position]

    cdef void record_levels(
        self, Candidate best, const Growth* node, const Sums* bins, int32_t n_levels,
        uint8_t* left, int64_t level_bytes,
    ) noexcept nogil:
        cdef Search search = self.start_search(node)
        cdef int32_t[MAX_SET_LEVELS + 1] ranked
        cdef Common common = self.common_of(0)
        cdef Sums rare = Sums(0, 0)
        cdef uint8_t* right = left + level_bytes
        cdef int64_t least = least_level_hessian(
            &search, ONE_LEVEL if best.kind == THRESHOLD else best.kind
        )
        cdef int32_t index, level, n_left = 0
        memset(left, 0, 2 * level_bytes)
        for level in range(n_levels):
            right[level >> 3] |= (bins[level].hessian >= least) << (level & 7)
        if best.kind == ONE_LEVEL:
            ranked[0], n_left = best.position, 1
        elif best.kind != THRESHOLD:
            n_left = best.position
            list_common(&search, bins, n_levels, &common, &rare)
            rank_levels(&common, best.kind, n_left, ranked)
        for index in range(n_left):
            level = ranked[index]
            left[level >> 3] |= 1 << (level & 7)
            right[level >> 3] &= ~(1 << (level & 7))


cdef dispatched subtract(int64_t* parent, const int64_t* child, int64_t size) noexcept nogil:
    cdef int64_t index
    for index in range(size):
        parent[index] -= child[index]
