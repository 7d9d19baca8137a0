# Replays a growth policy over the nodes known so far.
from growth cimport Growth
from libc.stdint cimport int32_t, int64_t
from routing cimport Node


cdef struct Entry:
    double priority
    int32_t arrival
    int32_t node


cdef inline bint comes_first(Entry first, Entry second) noexcept nogil:
    if first.priority != second.priority:
        return first.priority > second.priority
    return first.arrival < second.arrival


cdef inline void push(Entry* heap, int64_t size, Entry entry) noexcept nogil:
    while size > 0 and comes_first(entry, heap[(size - 1) // 2]):
        heap[size] = heap[(size - 1) // 2]
        size = (size - 1) // 2
    heap[size] = entry


cdef inline Entry pop(Entry* heap, int64_t size) noexcept nogil:
    cdef Entry first = heap[0], last = heap[size - 1]
    cdef int64_t child, hole = 0
    size -= 1
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += child + 1 < size and comes_first(heap[child + 1], heap[child])
        if not comes_first(heap[child], last):
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = last
    return first


cdef inline int64_t replay(
    const Node* nodes, const Growth* growth, bint best_first, int64_t max_splits, Entry* heap,
    int32_t* picked,
) noexcept nogil:
    """Lists the nodes that the policy would split, in its order, if unknown children had no split.

    Best-first takes the highest gain, and depth-wise the oldest node. Ties go by the order of
    arrival in the replay, so the order in which nodes happened to be expanded cannot matter.
    """
    cdef int64_t size = growth[0].gain > 0, n_picked = 0
    cdef int32_t node, child, arrivals = 0
    heap[0] = Entry(0, 0, 0)
    while size and n_picked < max_splits:
        picked[n_picked] = node = pop(heap, size).node
        n_picked += 1
        size -= 1
        if nodes[node].left == 0:
            continue
        for child in range(nodes[node].left, nodes[node].left + 2):
            if growth[child].gain > 0:
                arrivals += 1
                push(heap, size, Entry(growth[child].gain if best_first else 0, arrivals, child))
                size += 1
    return n_picked
