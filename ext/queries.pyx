"""NDCG and its LambdaRank gradients, for whole groups of rows end to end."""
import numpy as np

from cpu cimport dispatched
from cython.parallel cimport prange, threadid
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from rules cimport exp, log

cdef double LN2 = 0.6931471805599453


cdef enum:
    PAIRED_RANKS = 30  # A pair counts if its higher row ranks this high.
    SHORT_RUN = 12


cdef struct Item:
    double key
    int64_t row


# One thread's arrays, each as long as the largest group.
cdef struct Room:
    Item* items
    Item* spare
    double* gains
    double* scores
    double* odds
    double* gradient
    double* hessian
    double* pull
    double* stiffness


cdef class Groups:
    """Group g has the rows from `starts[g]` to `starts[g + 1]`. Tied rows rank in their order."""

    cdef:
        const double[::1] scores, labels
        const int64_t[::1] starts
        double[::1] discounts
        double[:, :, ::1] rooms

    def __init__(self, scores, labels, starts, n_threads):
        self.scores, self.labels, self.starts = scores, labels, starts
        cdef int64_t rank, largest = np.diff(starts).max()
        self.discounts, self.rooms = np.empty(largest), np.empty((n_threads, 11, largest))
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
            first + 6 * size, first + 7 * size, first + 8 * size, first + 9 * size,
            first + 10 * size,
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

    cdef double group_ndcg(self, int64_t group, int64_t cutoff, Room room) noexcept nogil:
        cdef double ideal = self.rank(&self.labels[0], group, cutoff, room)
        return self.rank(&self.scores[0], group, cutoff, room) / ideal if ideal > 0 else 1

    cdef void derive(
        self, int64_t group, Room room, double* gradient, double* hessian
    ) noexcept nogil:
        cdef int64_t index, size = self.starts[group + 1] - self.starts[group]
        cdef double total = 0, ideal = self.rank(&self.labels[0], group, PAIRED_RANKS, room)
        if room.gains[0] == room.gains[size - 1]:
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
    """Each pair's logistic loss counts by how much swapping it would change NDCG."""
    cdef int64_t high, low
    cdef bint is_flat = room.items[0].key == room.items[size - 1].key
    cdef double difference, change, wrong, pull, stiffness, size_of_pulls = 0
    for low in range(size):
        room.scores[low], room.gradient[low], room.hessian[low] = room.items[low].key, 0, 0
    for low in range(size):
        room.odds[low] = exp(room.scores[low] - room.scores[0])
    for high in range(min(size, PAIRED_RANKS)):
        for low in range(high + 1, size):
            difference = room.gains[high] - room.gains[low]
            change = difference * per_gain * (discounts[high] - discounts[low])
            change /= 1.0 if is_flat else 0.01 + room.scores[high] - room.scores[low]
            wrong = room.odds[low] if difference > 0 else room.odds[high]
            wrong /= room.odds[low] + room.odds[high]
            room.pull[low], room.stiffness[low] = change * wrong, fabs(change) * wrong * (1 - wrong)
        pull = stiffness = 0
        for low in range(high + 1, size):
            room.gradient[low] += room.pull[low]
            room.hessian[low] += room.stiffness[low]
            pull += room.pull[low]
            stiffness += room.stiffness[low]
            size_of_pulls += fabs(room.pull[low])
        room.gradient[high] -= pull
        room.hessian[high] += stiffness
    total[0] = 2 * size_of_pulls


cdef void sort_descending(Item* items, Item* spare, int64_t size) noexcept nogil:
    """It is stable."""
    cdef int64_t index, place, first = 0, half = size // 2, second = half
    cdef bint takes_second
    if size <= SHORT_RUN:
        for index in range(size):
            place = 0
            for second in range(size):
                place += (items[second].key > items[index].key) | (
                    (items[second].key == items[index].key) & (second < index)
                )
            spare[place] = items[index]
        memcpy(items, spare, size * sizeof(Item))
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
