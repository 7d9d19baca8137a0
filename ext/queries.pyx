"""NDCG and its LambdaRank gradients, for whole groups of rows end to end."""
import numpy as np

from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from libc.math cimport fabsf
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset
from rules cimport exp, log

cdef double LN2 = 0.6931471805599453


cdef enum:
    PAIRED_RANKS = 30  # A pair counts if its higher row ranks this high.
    SHORT_RUN = 64  # Up to here, counting in vectors sorts faster than merging.
    LANES = 8
    TOP = 32  # the paired ranks, in whole vectors


cdef struct Item:
    double key
    int64_t row


# One thread's arrays, each as long as the largest group.
cdef struct Room:
    Item* items
    Item* spare
    double* gains
    double* odds
    double* gradient
    double* hessian


cdef class Groups:
    """Group g has the rows from `starts[g]` to `starts[g + 1]`. Tied rows rank in their order."""

    cdef:
        const double[::1] scores, labels
        const int64_t[::1] starts
        double[::1] discounts
        double[:, :, ::1] rooms

    def __init__(self, scores, labels, starts, n_threads):
        self.scores, self.labels, self.starts = scores, labels, starts
        cdef int64_t rank, largest = max(TOP, np.diff(starts).max())
        self.discounts, self.rooms = np.empty(largest), np.empty((n_threads, 8, largest))
        for rank in range(largest):
            self.discounts[rank] = LN2 / log(rank + 2)

    def ndcg(self, int64_t cutoff):
        """A group without a relevant row has 1."""
        found = np.empty(self.starts.shape[0] - 1)
        cdef double[::1] view = found
        cdef int64_t group
        for group in prange(view.shape[0], nogil=True, num_threads=self.rooms.shape[0]):
            view[group] = self.group_ndcg(group, cutoff, self.room_of(threadid()))
        return found

    def derivatives(self):
        """As [gradient or hessian, row]."""
        found = np.zeros((2, self.scores.shape[0]))
        cdef double[:, ::1] view = found
        cdef int64_t group
        for group in prange(
            self.starts.shape[0] - 1, nogil=True, schedule="guided", num_threads=self.rooms.shape[0]
        ):
            self.derive(
                group, self.room_of(threadid()), &view[0, self.starts[group]],
                &view[1, self.starts[group]],
            )
        return found

    cdef Room room_of(self, int64_t thread) noexcept nogil:
        cdef double* first = &self.rooms[thread, 0, 0]
        cdef int64_t size = self.rooms.shape[2]
        return Room(
            <Item*>first, <Item*>(first + 2 * size), first + 4 * size, first + 5 * size,
            first + 6 * size, first + 7 * size,
        )

    cdef double rank(
        self, const double* keys, int64_t group, int64_t cutoff, Room room
    ) noexcept nogil:
        """Leaves the group's rows and gains in descending order of key, and returns their DCG."""
        cdef int64_t index, start = self.starts[group], size = self.starts[group + 1] - start
        cdef double label, total = 0
        for index in range(size):
            room.items[index] = Item(keys[start + index], index)
        sort_descending(room.items, room.spare, size)
        for index in range(size):
            label = self.labels[start + room.items[index].row]
            room.gains[index] = -1 + (
                <double>(<int64_t>1 << <int32_t>label) if label == <int32_t>label
                else exp(label * LN2)
            )
        for index in range(min(size, cutoff)):
            total += room.gains[index] * self.discounts[index]
        return total

    cdef double best_dcg(self, int64_t group, int64_t cutoff, Room room) noexcept nogil:
        """Whole grades, as nearly all are, can be counted instead of sorted."""
        cdef int32_t[32] counts
        cdef int64_t row, grade, _tie, rank = 0
        cdef double total = 0
        memset(counts, 0, sizeof(counts))
        for row in range(self.starts[group], self.starts[group + 1]):
            grade = <int64_t>self.labels[row] & 31
            if grade != self.labels[row]:
                return self.rank(&self.labels[0], group, cutoff, room)
            counts[grade] += 1
        for grade in range(31, 0, -1):
            for _tie in range(min(counts[grade], cutoff - rank)):
                total += ((<int64_t>1 << grade) - 1) * self.discounts[rank]
                rank += 1
        return total

    cdef double group_ndcg(self, int64_t group, int64_t cutoff, Room room) noexcept nogil:
        cdef double ideal = self.best_dcg(group, cutoff, room)
        return self.rank(&self.scores[0], group, cutoff, room) / ideal if ideal > 0 else 1

    cdef void derive(
        self, int64_t group, Room room, double* gradient, double* hessian
    ) noexcept nogil:
        cdef int64_t index, size = self.starts[group + 1] - self.starts[group]
        cdef double total = 0, ideal = self.best_dcg(group, PAIRED_RANKS, room)
        if ideal == 0:
            return
        self.rank(&self.scores[0], group, 0, room)
        add_pairs(room, size, &self.discounts[0], 1 / ideal, &total)
        # Damped, so that groups with many pairs do not drown out the others.
        total = log(1 + total) / LN2 / total if total > 1e-9 else 1
        for index in range(size):
            gradient[room.items[index].row] = room.gradient[index] * total
            hessian[room.items[index].row] = room.hessian[index] * total


cdef dispatched add_pairs(
    Room room, int64_t size, const double* discounts, double per_gain, double* total
) noexcept nogil:
    """Each pair's logistic loss counts by how much swapping it would change NDCG.

    Each row meets all the top ranks at once, in vectors of float32.
    """
    cdef float[TOP] gains, scores, odds, top_discounts, pulls, stiffnesses, sizes, pull, stiffness
    cdef int32_t high, n_higher
    cdef int64_t low
    # Pairs that are far apart count less, unless no round has parted any yet.
    cdef float floor = 1 if room.items[0].key == room.items[size - 1].key else 0.01
    cdef float zero = 0, one = 1
    cdef float gain, score, own_odds, discount, difference, whole, wrong
    for low in range(size):
        room.odds[low] = exp(max(-60.0, room.items[low].key - room.items[0].key))
    for high in range(TOP):
        low = min(high, size - 1)
        gains[high], odds[high] = room.gains[low] * per_gain, room.odds[low]
        scores[high], top_discounts[high] = room.items[low].key - room.items[0].key, discounts[high]
        pulls[high] = stiffnesses[high] = sizes[high] = 0
    for low in range(size):
        gain, own_odds = room.gains[low] * per_gain, room.odds[low]
        score, discount = room.items[low].key - room.items[0].key, discounts[low]
        n_higher = min(low, PAIRED_RANKS)
        for high in range(TOP):
            difference = gains[high] - gain
            difference = difference if high < n_higher else zero
            whole = one / (odds[high] + own_odds)
            wrong = (own_odds if difference > zero else odds[high]) * whole
            pull[high] = difference * (top_discounts[high] - discount) * wrong / (
                floor + fabsf(scores[high] - score)
            )
            stiffness[high] = fabsf(pull[high]) * (one - wrong)
            pulls[high] += pull[high]
            stiffnesses[high] += stiffness[high]
            sizes[high] += fabsf(pull[high])
        room.gradient[low], room.hessian[low] = sum_top(pull), sum_top(stiffness)
    for high in range(min(size, TOP)):
        room.gradient[high] -= pulls[high]
        room.hessian[high] += stiffnesses[high]
    total[0] = 2 * sum_top(sizes)


cdef inline float sum_top(const float* values) noexcept nogil:
    """In a fixed order that suits vectors."""
    cdef float[4] sums
    cdef int lane
    for lane in range(4):
        sums[lane] = (
            (values[lane] + values[lane + 4]) + (values[lane + 8] + values[lane + 12])
        ) + ((values[lane + 16] + values[lane + 20]) + (values[lane + 24] + values[lane + 28]))
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


cdef dispatched sort_short(Item* items, Item* spare, int64_t size) noexcept nogil:
    """An item's place is the count of those that come before it."""
    cdef double[SHORT_RUN] keys
    cdef int64_t[SHORT_RUN] places
    cdef int64_t index, other, padded = (size + LANES - 1) & -LANES
    cdef double key
    for index in range(padded):
        keys[index], places[index] = items[min(index, size - 1)].key, 0
    for other in range(size):
        key = keys[other]
        for index in range(padded):
            places[index] += (key > keys[index]) | ((key == keys[index]) & (other < index))
    for index in range(size):
        spare[index] = items[index]
    for index in range(size):
        items[places[index]] = spare[index]


cdef void sort_descending(Item* items, Item* spare, int64_t size) noexcept nogil:
    """It is stable."""
    cdef int64_t first = 0, half = size // 2, second = half
    cdef bint takes_second
    if size <= SHORT_RUN:
        sort_short(items, spare, size)
        return
    sort_descending(items, spare, half)
    sort_descending(items + half, spare, size - half)
    memcpy(spare, items, half * sizeof(Item))
    while first < half and second < size:
        takes_second = items[second].key > spare[first].key
        items[first + second - half] = (items + second if takes_second else spare + first)[0]
        second += takes_second
        first += 1 - takes_second
    memcpy(items + first + second - half, spare + first, (half - first) * sizeof(Item))
