"""Finds each row's leaf, and adds its values to the row's margins, or marks the row with it."""
import numpy as np

from cython.parallel cimport prange, threadid
from leaves cimport Outcome, outcome_of, settle_rows
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from pages cimport MAX_PAGE_ROWS, Page
from partition cimport (
    PartitionScratch,
    Route,
    Span,
    bit_at,
    divide_span,
    look_up_sides,
    partition,
    reset_order,
)
from records cimport first_record


cdef struct Scratch:
    int32_t[MAX_PAGE_ROWS] leaf_of
    uint16_t[MAX_PAGE_ROWS] order
    PartitionScratch partition


cdef class LeafFinder:
    """For trees end to end, in which `left` counts from the start of the first.

    `routes` has each tree's splits in turn, parents first. For `values`, see leaves.pxd.
    """

    cdef:
        const Route* routes
        int64_t n_routes, n_nodes
        tuple in_use  # the arrays behind the pointers
        uint8_t[::1] is_split
        Outcome outcome
        uint8_t[:, ::1] scratch
        Span* own_spans

    def __init__(self, routes, values, rows, marks, scratch):
        if scratch.shape[1] < sizeof(Scratch):
            raise ValueError("the scratch space is too small")
        self.outcome, self.n_nodes = outcome_of(values, rows, marks), len(values)
        self.scratch, self.is_split = scratch, bytearray(len(values))
        spans = np.empty((len(scratch), len(values)), np.int64)
        self.own_spans = <Span*>first_record(spans, sizeof(Span))
        self.in_use = (routes, values, rows, spans)
        self.routes, self.n_routes = <Route*>first_record(routes, sizeof(Route)), len(routes)
        cdef int64_t index
        for index in range(self.n_routes):
            self.is_split[self.routes[index].node] = True

    def add_trees(self, page_records, const int64_t[::1] roots, const int32_t[::1] outputs):
        """Each page meets all the trees while it is in cache."""
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef int64_t index, n_pages = len(page_records)
        cdef int n_threads = self.scratch.shape[0]
        for index in prange(n_pages, nogil=True, schedule="dynamic", num_threads=n_threads):
            self.add_trees_to(pages + index, roots, outputs, threadid())

    def finish_tree(
        self, page_records, span_records, uint16_t[::1] order, int64_t n_applied,
        const int32_t[::1] settled, bint is_sampled, int64_t output,
    ):
        """For a tree that has been grown on these spans, and whose first routes are applied.

        `settled` are the leaves that applied splits lead to. Their routes are needed only for a
        sampled tree.
        """
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef Span* spans = <Span*>first_record(span_records, sizeof(Span))
        cdef int64_t index, n_pages = len(page_records), n_spans = span_records.shape[1]
        cdef int n_threads = self.scratch.shape[0]
        for index in prange(n_pages, nogil=True, schedule="static", num_threads=n_threads):
            self.find_last_leaves(
                pages + index, spans + index * n_spans, &order[pages[index].first_row], n_applied,
                settled, is_sampled, threadid(),
            )
            self.settle(pages + index, output, threadid())

    cdef void add_trees_to(
        self, const Page* page, const int64_t[::1] roots, const int32_t[::1] outputs, int64_t thread
    ) noexcept nogil:
        cdef Scratch* scratch = self.scratch_of(thread)
        cdef Span* spans = self.own_spans + thread * self.n_nodes
        cdef int64_t tree, stop, first = 0
        for tree in range(roots.shape[0]):
            stop = self.n_nodes if tree + 1 == roots.shape[0] else roots[tree + 1]
            stop = first + (stop - roots[tree]) // 2
            reset_order(page, scratch.order, spans + roots[tree])
            self.mark_if_leaf(roots[tree], scratch.order, spans, scratch)
            self.follow(first, stop, page, scratch.order, spans, scratch)
            self.settle(page, outputs[tree], thread)
            first = stop

    cdef void find_last_leaves(
        self, const Page* page, Span* spans, uint16_t* order, int64_t n_applied,
        const int32_t[::1] settled, bint is_sampled, int64_t thread,
    ) noexcept nogil:
        cdef Scratch* scratch = self.scratch_of(thread)
        cdef Span* others = self.own_spans + thread * self.n_nodes
        cdef int64_t index
        if not is_sampled and (settled[0] == 0 if settled.shape[0] else self.routes.node == 0):
            reset_order(page, order, spans)
        for index in range(settled.shape[0]):
            self.mark_if_leaf(settled[index], order, spans, scratch)
        self.follow(n_applied, self.n_routes, page, order, spans, scratch)
        if is_sampled:
            # The rows that were not drawn have waited behind the root's.
            others[0] = Span(spans[0].stop, page.n_rows)
            self.mark_if_leaf(0, order, others, scratch)
            self.follow(0, self.n_routes, page, order, others, scratch)

    cdef void follow(
        self, int64_t first, int64_t stop, const Page* page, uint16_t* order, Span* spans,
        Scratch* scratch,
    ) noexcept nogil:
        cdef const Route* route
        cdef int64_t index
        for index in range(first, stop):
            route = self.routes + index
            if self.is_split[route.left] or self.is_split[route.left + 1]:
                partition(page, route, order, spans, &scratch.partition)
                self.mark_if_leaf(route.left, order, spans, scratch)
                self.mark_if_leaf(route.left + 1, order, spans, scratch)
            else:
                mark_twins(page, route, order, spans, scratch)

    cdef void mark_if_leaf(
        self, int32_t node, const uint16_t* order, const Span* spans, Scratch* scratch
    ) noexcept nogil:
        cdef int64_t row, start = spans[node].start
        for row in range(start, start if self.is_split[node] else spans[node].stop):
            scratch.leaf_of[order[row]] = node

    cdef void settle(self, const Page* page, int64_t output, int64_t thread) noexcept nogil:
        """Going through leaf_of lets the margins, which are not in cache, stream in order."""
        cdef const int32_t* leaf_of = self.scratch_of(thread).leaf_of
        settle_rows(&self.outcome, page, output, leaf_of, 0, page.n_rows)

    cdef inline Scratch* scratch_of(self, int64_t thread) noexcept nogil:
        return <Scratch*>&self.scratch[thread, 0]


cdef void mark_twins(
    const Page* page, const Route* route, const uint16_t* order, Span* spans, Scratch* scratch
) noexcept nogil:
    """Two leaves' rows are counted but not moved, since nothing will ask for them again."""
    cdef const uint16_t* rows = order + spans[route.node].start
    cdef int64_t index, n_left = 0, n_rows = spans[route.node].stop - spans[route.node].start
    cdef uint8_t* goes_left = scratch.partition.goes_left
    cdef int32_t side, right = route.left + 1
    look_up_sides(page, route, rows, n_rows, goes_left)
    for index in range(n_rows):
        side = bit_at(goes_left, index)
        scratch.leaf_of[rows[index]] = right - side
        n_left += side
    divide_span(route, spans, n_left)
