"""Makes a batch's splits exact, by searching inside each bin that could hold a better one."""
import numpy as np

from batches cimport Batch, bins_of, may_use, start_search, turn_to
from candidates cimport NO_SPLIT, THRESHOLD, Candidate, Search, offer_both_ways, start_planes
from cython.parallel cimport prange, threadid
from gain cimport Sums, minus, plus, score
from intervals cimport Entry, Interval, Mass, flip_negative, joined, rank_of
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from records cimport first_record

ENTRY_BYTES, INTERVAL_BYTES = sizeof(Entry), sizeof(Interval)


cdef enum:
    MOST_PIECE_BITS = 6
    LEAST_CAPACITY = 4  # with which a squeezed interval still gets on
    NO_BIN = -1


# Rows whose numbers are next to one another.
cdef struct Piece:
    Mass mass
    int64_t positive  # the sum of its positive gradients
    int64_t lowest
    int64_t highest
    int64_t size  # in entries


cdef struct NodeState:
    Search search
    Mass left  # of the bins before the cursor
    # The bins on each side of its best split between bins, and their ranks nearest to it.
    int32_t feature
    int32_t below_bin
    int32_t above_bin
    int64_t below
    int64_t above


cdef class Refiner:
    """Call `start`, and then `search` on each batch of intervals, once a shard has filled them.

    A histogram's second plane has each bin's sum of positive gradients and its count of rows.
    """

    cdef readonly object entries
    cdef:
        object intervals, states_in_use
        Batch* batch
        Interval* interval_at
        Entry* entry_at
        NodeState* states
        const int64_t[::1] first_keys, n_listed, mixed_features
        const double[::1] implied
        int64_t most_intervals, most_entries, n_intervals, n_entries
        int64_t feature_index, bin, node  # the cursor
        int n_threads

    def __init__(self, size_t batch_address, bins, n_listed, n_intervals, n_entries, n_threads):
        """`n_listed` counts each key's values in the whole store."""
        self.batch, self.n_threads = <Batch*>batch_address, n_threads
        self.first_keys, self.implied, self.n_listed = bins.first_keys, bins.implied, n_listed
        numeric = np.flatnonzero(bins.first_keys >= 0)
        is_mixed = np.add.reduceat(n_listed, bins.first_keys[numeric]) > 0
        self.mixed_features = numeric[is_mixed]
        self.most_intervals, self.most_entries = n_intervals, max(LEAST_CAPACITY, n_entries)
        self.intervals = np.empty(n_intervals, f"V{sizeof(Interval)}")
        # The second half is room to deal the first into.
        self.entries = np.empty(2 * self.most_entries, f"V{sizeof(Entry)}")
        self.interval_at = <Interval*>first_record(self.intervals, sizeof(Interval))
        self.entry_at = <Entry*>first_record(self.entries, sizeof(Entry))

    def start(self):
        cdef int64_t node
        self.states_in_use = np.zeros(self.batch.n_nodes, f"V{sizeof(NodeState)}")
        self.states = <NodeState*>first_record(self.states_in_use, sizeof(NodeState))
        self.feature_index = self.bin = self.node = self.n_intervals = 0
        for node in range(self.batch.n_nodes):
            self.states[node].search = start_search(self.batch, node, 0)
            self.find_neighbours(node, self.batch.bests[node], self.states + node)

    cdef void find_neighbours(self, int64_t node, Candidate best, NodeState* state) noexcept:
        cdef const Sums* bins = bins_of(self.batch, node, best.feature)
        state.feature, state.below_bin, state.above_bin = best.feature, NO_BIN, NO_BIN
        if not self.has_threshold(best):
            return
        state.below_bin, state.above_bin = best.position - 1, best.position
        while bins[state.above_bin].hessian == 0 and state.above_bin < self.last_bin(best.feature):
            state.above_bin += 1
        state.below = self.first_guess(best.feature, state.below_bin, INT64_MIN)
        state.above = self.first_guess(best.feature, state.above_bin, INT64_MAX)

    cdef bint has_threshold(self, Candidate best) noexcept:
        return best.kind == THRESHOLD and best.position > 0

    cdef int64_t last_bin(self, int64_t feature) noexcept nogil:
        """It is the one before that of missing values."""
        return self.batch.bin_starts[feature + 1] - self.batch.bin_starts[feature] - 2

    cdef int64_t first_guess(self, int64_t feature, int64_t bin, int64_t if_mixed) noexcept:
        if self.n_listed[self.first_keys[feature] + bin]:
            return if_mixed
        return rank_of(self.implied[self.batch.bin_starts[feature] + bin])

    def next_intervals(self):
        """As many as there is room for, or None when the splits are exact."""
        cdef Interval* first = self.interval_at
        if self.n_intervals and first.high != INT64_MAX:
            # One that did not fit was alone, and goes on from where it was cut.
            first.low, first.high, first.size = first.high, INT64_MAX, 0
            first.listed = Mass(Sums(0, 0), 0)
            return self.intervals[:1]
        self.n_intervals = self.n_entries = 0
        while self.feature_index < self.mixed_features.shape[0]:
            if not self.list_feature(self.mixed_features[self.feature_index]):
                break
            self.feature_index += 1
        return self.intervals[:self.n_intervals] if self.n_intervals else None

    cdef bint list_feature(self, int64_t feature) noexcept:
        """Says whether there was room for all of it."""
        while self.bin <= self.last_bin(feature):
            while self.node < self.batch.n_nodes:
                if may_use(self.batch, self.node, feature) and not self.list_bin(feature):
                    return False
                self.node += 1
            self.bin, self.node = self.bin + 1, 0
        self.bin = 0
        return True

    cdef bint list_bin(self, int64_t feature) noexcept:
        cdef NodeState* state = self.states + self.node
        cdef const Sums* bins = bins_of(self.batch, self.node, feature)
        cdef Sums tally = bins[self.batch.limits.plane_bins + self.bin]
        cdef Piece piece = Piece(Mass(bins[self.bin], tally.hessian), tally.gradient, 0, 0, 0)
        cdef int64_t key = self.first_keys[feature] + self.bin
        cdef int64_t capacity = min(tally.hessian, self.n_listed[key])
        cdef Interval* interval = self.interval_at + self.n_intervals
        if self.bin == 0:
            state.left = Mass(Sums(0, 0), 0)
        if capacity > 0 and (
            (feature == state.feature and self.bin in (state.below_bin, state.above_bin))
            or tally.hessian > 1 and may_reach(
                &state.search, state.left.sums, &piece, bins[self.last_bin(feature) + 1],
                self.batch.bests[self.node].gain,
            )
        ):
            capacity = min(self.most_entries, max(LEAST_CAPACITY, capacity + 2))
            if self.n_intervals == self.most_intervals:
                return False
            if self.n_entries + capacity > self.most_entries:
                return False
            interval.key, interval.node, interval.feature = key, self.node, feature
            interval.bin, interval.low, interval.high = self.bin, INT64_MIN, INT64_MAX
            interval.start, interval.capacity, interval.size = self.n_entries, capacity, 0
            interval.listed, interval.left = Mass(Sums(0, 0), 0), state.left
            self.n_intervals += 1
            self.n_entries += capacity
        state.left = joined(state.left, piece.mass)
        return True

    def search(self):
        cdef int64_t index
        cdef const Interval* interval
        cdef NodeState* state
        for index in prange(
            self.n_intervals, nogil=True, schedule="dynamic", chunksize=4,
            num_threads=self.n_threads,
        ):
            self.search_interval(self.interval_at + index, threadid())
        for index in range(self.n_intervals):
            interval = self.interval_at + index
            state = self.states + interval.node
            if beats(interval.best, self.batch.bests[interval.node]):
                self.batch.bests[interval.node] = interval.best
            if interval.feature == state.feature and interval.bin == state.below_bin:
                state.below = max(state.below, interval.highest)
            if interval.feature == state.feature and interval.bin == state.above_bin:
                state.above = min(state.above, interval.lowest)

    cdef void search_interval(self, Interval* interval, int64_t thread) noexcept nogil:
        cdef Search search = start_search(self.batch, interval.node, thread)
        cdef const Sums* bins = bins_of(self.batch, interval.node, interval.feature)
        cdef Entry* entries = self.entry_at + interval.start
        cdef int64_t index, missing_bin = self.last_bin(interval.feature) + 1
        cdef double floor = self.batch.bests[interval.node].gain
        cdef Entry implied = Entry(
            rank_of(self.implied[self.batch.bin_starts[interval.feature] + interval.bin]),
            Mass(
                minus(bins[interval.bin], interval.listed.sums),
                bins[self.batch.limits.plane_bins + interval.bin].hessian - interval.listed.n_rows,
            ),
        )
        if implied.mass.n_rows > 0 and interval.low <= implied.rank < interval.high:
            entries[interval.size] = implied
            interval.size += 1
        cdef Piece whole = EMPTY
        for index in range(interval.size):
            add_to_piece(&whole, entries + index)
        turn_to(&search, self.batch, interval.feature)
        start_planes(&search, bins, missing_bin)
        # An equal gain may still win, if it comes earlier.
        search.best.gain = max(search.best.gain, nextafter(floor, -INFINITY))
        search.offered.position = interval.bin + 1
        descend(
            &search, entries, entries + self.most_entries, &whole, interval.left, bins[missing_bin],
            &floor,
        )
        interval.left = joined(interval.left, whole.mass)
        if interval.high != INT64_MAX:
            offer_gap(&search, interval.left, bins[missing_bin], whole.highest, interval.high)
        interval.lowest, interval.highest, interval.best = whole.lowest, whole.highest, search.best

    def neighbours(self):
        """Which nodes have a threshold, and for each node the numbers on either side of it."""
        has_threshold = np.zeros(self.batch.n_nodes, bool)
        sides = np.zeros((2, self.batch.n_nodes), np.int64)
        cdef int64_t[:, ::1] view = sides
        cdef int64_t node
        cdef Candidate best
        for node in range(self.batch.n_nodes):
            best = self.batch.bests[node]
            if self.has_threshold(best):
                has_threshold[node] = True
                if not is_inside_a_bin(best):
                    best.below, best.above = self.states[node].below, self.states[node].above
                view[0, node], view[1, node] = flip_negative(best.below), flip_negative(best.above)
        return has_threshold, sides.view(np.float64)


cdef Piece EMPTY = Piece(Mass(Sums(0, 0), 0), 0, INT64_MAX, INT64_MIN, 0)


cdef inline bint is_inside_a_bin(Candidate candidate) noexcept nogil:
    return candidate.below != candidate.above


cdef bint beats(Candidate inside, Candidate best) noexcept:
    """Ties go to the lowest feature, and then the lowest threshold."""
    if inside.kind == NO_SPLIT or inside.gain != best.gain:
        return inside.kind != NO_SPLIT and inside.gain > best.gain
    if inside.feature != best.feature:
        return inside.feature < best.feature
    if inside.position != best.position:
        return inside.position < best.position
    return not is_inside_a_bin(best) or inside.below < best.below


cdef inline void add_to_piece(Piece* piece, const Entry* entry) noexcept nogil:
    piece.mass = joined(piece.mass, entry.mass)
    piece.positive += max(0, entry.mass.sums.gradient)
    piece.lowest, piece.highest = min(piece.lowest, entry.rank), max(piece.highest, entry.rank)
    piece.size += 1


cdef inline bint may_reach_one_way(
    const Search* search, Sums left, const Piece* piece, double bar
) noexcept nogil:
    """A gain is convex in the left sums, so over the box that they can lie in, a corner is best."""
    cdef int64_t least = search.limits.min_hessian, lightest = max(least, left.hessian)
    cdef int64_t heaviest = min(
        search.total.hessian - least, left.hessian + piece.mass.sums.hessian
    )
    cdef int64_t corner
    cdef double best = 0
    cdef Sums sums
    if lightest > heaviest:
        return False
    for corner in range(4):
        sums.hessian = heaviest if corner & 1 else lightest
        sums.gradient = left.gradient + (
            piece.positive if corner & 2 else piece.mass.sums.gradient - piece.positive
        )
        best = max(
            best,
            score(sums, search.limits.penalty)
            + score(minus(search.total, sums), search.limits.penalty),
        )
    return best * (1 + 1e-12) >= bar


cdef inline bint may_reach(
    const Search* search, Sums left, const Piece* piece, Sums missing, double gain
) noexcept nogil:
    """Whether some split inside the piece could gain that much."""
    return may_reach_one_way(search, left, piece, gain + search.score) or (
        missing.hessian != 0
        and may_reach_one_way(search, plus(left, missing), piece, gain + search.score)
    )


cdef inline void offer_gap(
    Search* search, Mass left, Sums missing, int64_t below, int64_t above
) noexcept nogil:
    search.offered.below, search.offered.above = below, above
    if search.limits.min_rows:
        search.lefts[1].hessian = left.n_rows
    offer_both_ways(
        search, left.sums, missing, search.limits.penalty, search.limits.min_hessian, THRESHOLD,
        search.offered.position,
    )


cdef void descend(
    Search* search, Entry* entries, Entry* spare, const Piece* whole, Mass left, Sums missing,
    double* floor,
) noexcept nogil:
    """Offers the gaps in a piece in ascending order, apart from those that cannot reach `floor`."""
    cdef Piece[1 << MOST_PIECE_BITS] pieces
    cdef int64_t[1 << MOST_PIECE_BITS] places
    cdef uint64_t offset, width = <uint64_t>whole.highest - <uint64_t>whole.lowest
    cdef int64_t index, n_pieces, n_kept = 0, previous = 0, shift = 0
    cdef Mass before = left
    cdef Search trial = search[0]
    if whole.lowest >= whole.highest:
        return
    while width >> shift >= <uint64_t>min(1 << MOST_PIECE_BITS, 2 * whole.size):
        shift += 1
    n_pieces = (width >> shift) + 1
    for index in range(n_pieces):
        pieces[index] = EMPTY
    for index in range(whole.size):
        offset = <uint64_t>entries[index].rank - <uint64_t>whole.lowest
        add_to_piece(pieces + (offset >> shift), entries + index)

    # The gaps between the pieces raise the floor for what is inside them.
    for index in range(n_pieces - 1):
        if pieces[index].size:
            before = joined(before, pieces[index].mass)
            offer_gap(&trial, before, missing, 0, 0)
    floor[0], before = max(floor[0], trial.best.gain), left
    for index in range(n_pieces):
        places[index] = -1
        if pieces[index].lowest < pieces[index].highest and may_reach(
            search, before.sums, pieces + index, missing, floor[0]
        ):
            places[index] = n_kept
            n_kept += pieces[index].size
        before = joined(before, pieces[index].mass)
    if n_kept == 0 and trial.best.gain == search.best.gain:
        return
    for index in range(whole.size if n_kept else 0):
        offset = (<uint64_t>entries[index].rank - <uint64_t>whole.lowest) >> shift
        if places[offset] >= 0:
            spare[places[offset]] = entries[index]
            places[offset] += 1

    for index in range(n_pieces):
        if pieces[index].size == 0:
            continue
        if index:
            offer_gap(search, left, missing, previous, pieces[index].lowest)
        if places[index] >= 0:
            n_kept = places[index] - pieces[index].size
            descend(search, spare + n_kept, entries + n_kept, pieces + index, left, missing, floor)
        left, previous = joined(left, pieces[index].mass), pieces[index].highest
