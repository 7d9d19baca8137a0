"""A tree while it grows: which nodes the next sweep expands, and where their histograms go."""
import numpy as np

from gain cimport minus
from growth cimport NO_SLOT, SEVERAL_FEATURES, Growth
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy
from records cimport first_record
from replay cimport Entry, replay
from routing cimport Node
from rules cimport draw

SUMS = [("gradient", "i8"), ("hessian", "i8")]
GROWTH = np.dtype([
    ("total", SUMS), ("left", SUMS), ("gain", "f8"), ("n_rows", "i8"), ("path", "u8"),
    ("lower", "f8"), ("upper", "f8"), ("middle", "f8"), ("direction", "i4"), ("parent", "i4"),
    ("depth", "i4"), ("slot", "i4"), ("is_applied", "i4"), ("path_feature", "i4"),
])


# Mirrors STATISTICS in ooboost/model/tree.py.
cdef struct Statistics:
    double gain
    double cover
    int64_t n_rows


cdef class Frontier:
    """A node with a gain has its best split in `nodes`. Its `left` is set once it has children.

    There is room for `n_slots` histograms, and a sweep can build `n_builds` of them. Both are at
    least 2, and neither changes the tree.
    """

    cdef readonly object nodes, growth, level_sets, flat_sets, lefts
    cdef readonly int32_t size
    cdef:
        Node[::1] node_at
        Growth[::1] growth_at
        int64_t[:, ::1] heap
        int32_t[::1] picked, waiting, free_slots
        int64_t n_picked, n_waiting, n_free, n_builds, max_depth, max_splits
        bint best_first
        double likely_gain, daring

    def __init__(
        self, node_type, level_bytes, n_outputs, best_first, max_depth, max_splits, n_slots,
        n_builds,
    ):
        self.best_first, self.max_depth, self.max_splits = best_first, max_depth, max_splits
        self.free_slots, self.n_builds = np.empty(n_slots, np.int32), n_builds
        self.nodes, self.growth = np.zeros(0, node_type), np.zeros(0, GROWTH)
        self.level_sets = np.zeros((0, max(1, 2 * level_bytes)), np.uint8)
        self.lefts = np.zeros((0, n_outputs, 2), np.int64)
        self.reserve(64)

    cdef reserve(self, capacity):
        self.node_at = self.nodes = np.resize(self.nodes, capacity)
        self.growth_at = self.growth = np.resize(self.growth, capacity)
        self.level_sets = np.resize(self.level_sets, (capacity, self.level_sets.shape[1]))
        self.flat_sets = self.level_sets.ravel()
        self.lefts = np.resize(self.lefts, (capacity, *self.lefts.shape[1:]))
        self.heap = np.empty((capacity, 2), np.int64)
        self.picked, self.waiting = np.empty((2, capacity), np.int32)

    def restart(self, double likely_gain, double daring):
        """Leaves a root, whose histogram goes to slot 0.

        Late picks, and those below the likely gain, are often displaced by the children of
        others. A sweep expands at most the `daring` share of the picks that are still in doubt.
        """
        cdef int64_t index
        self.likely_gain, self.n_waiting, self.size = likely_gain, 0, 0
        self.daring, self.n_free = daring if self.best_first else 1.0, self.free_slots.shape[0] - 1
        for index in range(self.n_free):
            self.free_slots[index] = self.n_free - index
        cdef Growth* root = self.add_node(0)
        root.depth, root.path, root.path_feature, root.slot = 0, 0, SEVERAL_FEATURES, 0

    def next_parents(self):
        """The nodes that the next sweep splits, or None when the tree is complete."""
        cdef int64_t index, n_taken = 0, n_kept = 0, most = self.n_builds
        cdef int32_t node
        cdef bint can_subtract = False
        while self.n_waiting == 0:
            if not self.expand_picks():
                return None
        # Those whose histogram is at hand go first, since their larger child comes by subtraction.
        for index in range(self.n_waiting):
            can_subtract |= self.growth_at[self.waiting[index]].slot != NO_SLOT
        most = min(most if can_subtract else most // 2, self.free_slots.shape[0] // 2)
        parents = np.empty(min(most, self.n_waiting), np.int32)
        cdef int32_t* taken = <int32_t*>first_record(parents, 4)
        for index in range(self.n_waiting):
            node = self.waiting[index]
            if n_taken < most and (self.growth_at[node].slot != NO_SLOT) == can_subtract:
                taken[n_taken] = node
                self.growth_at[node].is_applied = True
                n_taken += 1
            else:
                self.waiting[n_kept] = node
                n_kept += 1
        self.n_waiting = n_kept
        return parents[:n_taken]

    cdef bint expand_picks(self) except -1:
        """Gives children to the picks that have none, and says whether there were any."""
        cdef int64_t index, stop, n_sure = 0
        cdef int32_t node
        cdef double least_gain = 0
        cdef bint is_full, has_fresh = False
        # Each leaf may get two children.
        if 2 * self.size + 1 > self.node_at.shape[0]:
            self.reserve(3 * self.size)
        self.n_picked = replay(
            &self.node_at[0], &self.growth_at[0], self.best_first, self.max_splits,
            <Entry*>&self.heap[0, 0], &self.picked[0],
        )
        while n_sure < self.n_picked and self.node_at[self.picked[n_sure]].left != 0:
            n_sure += 1
        stop = min(self.n_picked, n_sure + 1 + <int64_t>(self.daring * (self.max_splits - n_sure)))
        # Picks below the likely gain wait while there are others.
        for index in range(n_sure, stop):
            node = self.picked[index]
            if self.node_at[node].left == 0 and self.growth_at[node].gain >= self.likely_gain:
                least_gain = self.likely_gain
        for index in range(n_sure, stop):
            node = self.picked[index]
            if self.node_at[node].left != 0 or self.growth_at[node].gain < least_gain:
                continue
            has_fresh = True
            self.add_children(node)
            # The last pick's children can never be picked. Depth-wise, nor can any others.
            is_full = (index + 1 if self.best_first else self.n_picked) == self.max_splits
            if self.growth_at[node].depth + 1 < self.max_depth and not is_full:
                self.waiting[self.n_waiting] = node
                self.n_waiting += 1
        return has_fresh

    cdef void add_children(self, int32_t parent) noexcept:
        cdef Growth known = self.growth_at[parent]
        cdef int32_t side, feature = self.node_at[parent].feature
        cdef Growth* child
        if known.depth and known.path_feature != feature:
            feature = SEVERAL_FEATURES
        self.node_at[parent].left = self.size
        for side in range(2):
            child = self.add_node(parent)
            child.depth, child.path_feature = known.depth + 1, feature
            child.path = draw(known.path, side)
            child.total = minus(known.total, known.left) if side else known.left
            child.lower = known.middle if known.direction == 2 * side - 1 else known.lower
            child.upper = known.middle if known.direction == 1 - 2 * side else known.upper

    cdef Growth* add_node(self, int32_t parent) noexcept:
        cdef Growth* added = &self.growth_at[self.size]
        added.gain, added.parent, added.slot, added.is_applied = 0, parent, NO_SLOT, False
        self.node_at[self.size].left = 0
        self.size += 1
        return added

    def assign_slots(self, chosen, const double[:, ::1] sides):
        """Chooses the children to build. `sides` estimates their rows, where hessians do not.

        Returns them and their slots, and then all the children and the slot to subtract from each.
        """
        cdef int64_t index, side, smaller, n_parents = len(chosen)
        cdef const int32_t* parents = <int32_t*>first_record(chosen, 4)
        cdef bint can_subtract = self.growth_at[parents[0]].slot != NO_SLOT
        cdef int64_t n_built = 0, n_needed = n_parents if can_subtract else 2 * n_parents
        cdef Growth* parent
        cdef Growth* children
        if n_needed > self.n_free:
            self.evict(n_needed - self.n_free)
        plan = np.empty((4, 2 * n_parents), np.int32)
        cdef int32_t[:, ::1] view = plan
        for index in range(n_parents):
            parent = &self.growth_at[parents[index]]
            children = &self.growth_at[self.node_at[parents[index]].left]
            if sides is not None and sides[index, 0] + sides[index, 1] > 0:
                smaller = sides[index, 1] < sides[index, 0]
            else:
                smaller = children[1].total.hessian < children[0].total.hessian
            for side in (smaller, 1 - smaller):
                view[2, 2 * index + side] = self.node_at[parents[index]].left + side
                if can_subtract and side != smaller:
                    children[side].slot, parent.slot = parent.slot, NO_SLOT
                    view[3, 2 * index + side] = children[smaller].slot
                else:
                    self.n_free -= 1
                    view[0, n_built] = view[2, 2 * index + side]
                    view[1, n_built] = children[side].slot = self.free_slots[self.n_free]
                    view[3, 2 * index + side] = NO_SLOT
                    n_built += 1
        return plan[0, :n_built], plan[1, :n_built], plan[2], plan[3]

    cdef evict(self, count):
        """Gives up the histograms that are cheapest to build again."""
        known = self.growth[:self.size]
        holders = np.flatnonzero((known["slot"] != <int>NO_SLOT) & (known["is_applied"] == 0))
        for node in holders[np.argsort(known["n_rows"][holders])[:count]]:
            self.free_slot(node)

    def ends(self):
        """Of a complete tree: its splits, how many of the first are applied, and their leaves."""
        cdef int64_t index, n_applied = 0, n_pending = 0, n_settled = 0
        cdef int32_t node, child
        cdef uint8_t[::1] is_picked = bytearray(self.size)
        found = np.zeros((2, self.n_picked + 1), np.int32)
        cdef int32_t[:, ::1] view = found
        for index in range(self.n_picked):
            is_picked[self.picked[index]] = True
            n_applied += self.growth_at[self.picked[index]].is_applied
        for index in range(self.n_picked):
            node = self.picked[index]
            if not self.growth_at[node].is_applied:
                view[0, n_applied + n_pending] = node
                n_pending += 1
                continue
            view[0, index - n_pending] = node
            for child in range(self.node_at[node].left, self.node_at[node].left + 2):
                if not is_picked[child]:
                    view[1, n_settled] = child
                    n_settled += 1
        return found[0, :self.n_picked], n_applied, found[1, :n_settled + (self.n_picked == 0)]

    def weakest_gain(self):
        """The least gain in a complete tree that ran out of leaves best-first, or else 0."""
        if not self.best_first or self.n_picked < self.max_splits or self.n_picked == 0:
            return 0.0
        cdef double least = INFINITY
        cdef int64_t index
        for index in range(self.n_picked):
            least = min(least, self.growth_at[self.picked[index]].gain)
        return least

    def compact(self, statistics_type, double hessian_scale):
        """A complete tree's nodes, level sets and statistics, and the ids that they have had.

        The root comes first, and then the children of each split in the policy's order. The
        rows are yet to be counted.
        """
        cdef int64_t index, size = 2 * self.n_picked + 1, n_bytes = 0
        tree, table = np.zeros(size, self.nodes.dtype), np.zeros(size, statistics_type)
        ids, sets = np.zeros(size, np.int32), bytearray(self.n_picked * self.level_sets.shape[1])
        cdef Node* nodes = <Node*>first_record(tree, sizeof(Node))
        cdef Statistics* statistics = <Statistics*>first_record(table, sizeof(Statistics))
        cdef int32_t* kept = <int32_t*>first_record(ids, 4)
        cdef const uint8_t* old_sets = <uint8_t*>first_record(self.level_sets, 1)
        cdef int32_t[::1] position = self.waiting  # Nothing is waiting any more.
        cdef int32_t node
        position[0] = 0
        for index in range(self.n_picked):
            node = self.picked[index]
            kept[2 * index + 1] = self.node_at[node].left
            kept[2 * index + 2] = self.node_at[node].left + 1
            position[kept[2 * index + 1]] = 2 * index + 1
            position[kept[2 * index + 2]] = 2 * index + 2
            nodes[position[node]] = self.node_at[node]
            nodes[position[node]].left = 2 * index + 1
            statistics[position[node]].gain = self.growth_at[node].gain
        for index in range(size):
            statistics[index].cover = self.growth_at[kept[index]].total.hessian / hessian_scale
            if nodes[index].level_bytes:
                memcpy(
                    <uint8_t*>sets + n_bytes, old_sets + nodes[index].levels_start,
                    2 * nodes[index].level_bytes,
                )
                nodes[index].levels_start = n_bytes
                n_bytes += 2 * nodes[index].level_bytes
        return tree, np.frombuffer(sets[:n_bytes], np.uint8), table, ids

    def set_rows(self, chosen, counts):
        cdef const int32_t* nodes = <int32_t*>first_record(chosen, 4)
        cdef const int64_t* n_rows = <int64_t*>first_record(counts, 8)
        cdef int64_t index
        for index in range(len(chosen)):
            self.growth_at[nodes[index]].n_rows = n_rows[index]

    def free_spent(self, chosen):
        """Frees the histograms of nodes whose children will never be searched."""
        cdef int64_t index
        cdef const Growth* known
        cdef const int32_t* searched = <int32_t*>first_record(chosen, 4)
        for index in range(len(chosen)):
            known = &self.growth_at[searched[index]]
            if known.gain == 0 or known.depth + 1 >= self.max_depth:
                self.free_slot(searched[index])

    cdef void free_slot(self, int32_t node) noexcept:
        self.free_slots[self.n_free] = self.growth_at[node].slot
        self.n_free += 1
        self.growth_at[node].slot = NO_SLOT
