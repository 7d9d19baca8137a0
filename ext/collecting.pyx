"""Fills intervals with their rows' raw numbers and gradients."""
import numpy as np

from cells cimport FixedPoint, rounded_pair
from cython.parallel cimport prange, threadid
from gain cimport Sums
from intervals cimport Entry, Interval, Mass, joined, rank_of
from libc.stdint cimport int32_t, int64_t, uint16_t
from libc.stdlib cimport qsort
from libc.string cimport memset
from pages cimport MAX_PAGE_ROWS, Page
from partition cimport Span
from records cimport first_record
from state cimport State, pairs_of, rounded_of, state_of
from values cimport Values, values_in_bin


cdef class Collector:
    """The intervals ascend by key. Each key is one thread's, so no entry needs a lock."""

    cdef:
        Interval* intervals
        Entry* entries
        tuple in_use  # the arrays behind the pointers
        const int32_t[::1] nodes
        int64_t[::1] key_starts
        int64_t n_keys
        # Both count nodes from 1, so that 0 is none.
        uint16_t[::1] node_of
        int32_t[:, ::1] interval_of
        FixedPoint fixed
        State state

    def __init__(self, nodes, intervals, entries, fixed, n_threads):
        self.nodes, self.in_use = nodes, (intervals, entries)
        self.intervals = <Interval*>first_record(intervals, sizeof(Interval))
        self.entries = <Entry*>first_record(entries, sizeof(Entry))
        self.fixed = FixedPoint(fixed.gradient_scale, fixed.hessian_scale, fixed.shift)
        self.node_of = np.zeros(MAX_PAGE_ROWS, np.uint16)
        self.interval_of = np.full((n_threads, len(nodes) + 17), -1, np.int32)
        self.key_starts = np.empty(len(intervals) + 1, np.int64)
        cdef int64_t index
        for index in range(len(intervals)):
            if index == 0 or self.intervals[index].key != self.intervals[index - 1].key:
                self.key_starts[self.n_keys] = index
                self.n_keys += 1
        self.key_starts[self.n_keys] = len(intervals)

    def add_pages(self, page_records, span_records, rows, planes):
        self.state = state_of(rows, planes)
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef const Span* spans = <Span*>first_record(span_records, sizeof(Span))
        cdef int64_t index, key, n_pages = len(page_records), n_spans = span_records.shape[1]
        cdef int n_threads = self.interval_of.shape[0]
        with nogil:
            for index in range(n_pages):
                self.find_nodes(pages + index, spans + index * n_spans)
                for key in prange(self.n_keys, schedule="static", num_threads=n_threads):
                    self.add_bin(pages + index, key, &self.interval_of[threadid(), 0])

    cdef void find_nodes(self, const Page* page, const Span* spans) noexcept nogil:
        cdef const uint16_t* order = self.state.order + page.first_row
        cdef int64_t node, index
        cdef uint16_t* node_of = &self.node_of[0]
        if self.nodes[0] == 0 and not self.state.is_sampled:
            # The root has all the rows, whatever the last tree left in the order.
            for index in range(page.n_rows):
                node_of[index] = 1
            return
        memset(node_of, 0, 2 * page.n_rows)
        for node in range(self.nodes.shape[0]):
            for index in range(spans[self.nodes[node]].start, spans[self.nodes[node]].stop):
                node_of[order[index]] = node + 1

    cdef void add_bin(self, const Page* page, int64_t key, int32_t* interval_of) noexcept nogil:
        cdef const float* pairs = pairs_of(&self.state, page, 0)
        cdef const int32_t* rounded = rounded_of(&self.state, page, 0)
        cdef int64_t index, first = self.key_starts[key], stop = self.key_starts[key + 1]
        cdef Values listed = values_in_bin(page, self.intervals[first].key)
        cdef const uint16_t* node_of = &self.node_of[0]
        cdef int32_t[256] wanted
        cdef int64_t n_wanted, entry, start = 0
        cdef Sums sums
        if listed.size == 0:
            return
        for index in range(first, stop):
            interval_of[self.intervals[index].node + 1] = index
        while start < listed.size:
            # Few rows are wanted, and a branch on each could not be predicted.
            n_wanted = 0
            for entry in range(start, min(listed.size, start + 256)):
                wanted[n_wanted] = entry
                n_wanted += interval_of[node_of[listed.rows[entry]]] >= 0
            for index in range(n_wanted):
                entry = wanted[index]
                sums = rounded_pair(pairs, rounded, listed.rows[entry], self.fixed)
                add_entry(
                    self.intervals + interval_of[node_of[listed.rows[entry]]], self.entries,
                    Entry(rank_of(listed.values[entry]), Mass(sums, 1)),
                )
            start += 256
        for index in range(first, stop):
            interval_of[self.intervals[index].node + 1] = -1


cdef inline void add_entry(Interval* interval, Entry* entries, Entry entry) noexcept nogil:
    """It leaves the last place free, for the rows with the bin's implied value."""
    interval.listed = joined(interval.listed, entry.mass)
    if interval.size + 1 == interval.capacity:
        squeeze(interval, entries + interval.start)
    if interval.low <= entry.rank < interval.high:
        entries[interval.start + interval.size] = entry
        interval.size += 1


cdef void squeeze(Interval* interval, Entry* entries) noexcept nogil:
    """Merges equal numbers, and if that frees too little, leaves the higher ones for later."""
    cdef int64_t index, size = 1
    qsort(entries, interval.size, sizeof(Entry), compare_ranks)
    for index in range(1, interval.size):
        if entries[index].rank == entries[size - 1].rank:
            entries[size - 1].mass = joined(entries[size - 1].mass, entries[index].mass)
        else:
            entries[size] = entries[index]
            size += 1
    interval.size = min(size, interval.capacity // 2)
    if interval.size < size:
        interval.high = entries[interval.size].rank


cdef int compare_ranks(const void* first, const void* second) noexcept nogil:
    cdef int64_t one = (<const Entry*>first).rank, other = (<const Entry*>second).rank
    return (one > other) - (one < other)
