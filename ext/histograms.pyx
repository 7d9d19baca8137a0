"""The sweep of one level: partitions the nodes being split, and sums the chosen children."""
import numpy as np

cimport openmp
from cells cimport (
    EVERY_ROW,
    EVERY_SHORT,
    GROUP,
    LINE,
    LISTED_ROWS,
    LISTED_SHORTS,
    STEP,
    TILED_ROWS,
    FixedPoint,
    Lookahead,
    Run,
    add_rows,
    gather,
    interleave,
    unpack_feature,
)
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memset
from pages cimport MAX_PAGE_ROWS, Page, Placement, output_start, plane_of
from partition cimport PartitionScratch, Route, Span, partition, reset_order


# Planes that are added up in one pass. Mirrors PLANE_GROUP in ooboost/store/layout.py.
cdef struct PlaneGroup:
    int32_t plane
    int32_t n_planes
    int32_t width
    int32_t first_cell


cdef struct Scratch:
    int64_t[2 * MAX_PAGE_ROWS] values  # rounded gradients, in the order of the nodes' rows
    uint8_t[GROUP * MAX_PAGE_ROWS] tile
    PartitionScratch partition


import os
cdef int64_t TILE_K = int(os.environ.get('K', 32))
SCRATCH_BYTES = sizeof(Scratch)
GROUP_PLANES = GROUP


cdef inline bint is_worth_a_tile(const Page* page, int64_t n_nodes, int64_t n_rows) noexcept nogil:
    """Many rows, in nodes so small that each row has a cache line of every plane to itself."""
    return page.n_rows > 8192 and n_rows * 6 > page.n_rows and n_rows * TILE_K < n_nodes * page.n_rows


cdef class HistogramBuilder:
    """Call `begin`, then `add_pages` for each window, then `finish`.

    Each thread adds into its own row of `cells`, which is all zeros between sweeps.
    """

    cdef:
        const Placement[::1] placements
        const PlaneGroup[::1] groups
        int64_t[:, ::1] cells
        uint8_t[:, ::1] scratch
        uint16_t[::1] order
        const float[::1] gradients
        int64_t n_cells, n_outputs, output, node_words
        int n_threads
        FixedPoint fixed
        const Route[::1] routes
        const int32_t[::1] nodes
        const int32_t[::1] slots
        int64_t[:, :, ::1] histograms
        int64_t[:, ::1] unflushed  # rows in each thread's cells, for each node
        int64_t[:, ::1] offsets  # of each node's gradients in a thread's scratch
        uint8_t[::1] is_blank
        openmp.omp_lock_t flush_lock

    def __cinit__(self):
        openmp.omp_init_lock(&self.flush_lock)

    def __dealloc__(self):
        openmp.omp_destroy_lock(&self.flush_lock)

    def __init__(self, placements, groups, n_cells, cells, scratch, order, gradients, n_outputs):
        self.placements, self.groups, self.n_cells = placements, groups, n_cells
        self.cells, self.scratch, self.n_threads = cells, scratch, len(scratch)
        self.order, self.gradients, self.n_outputs = order, gradients, n_outputs

    def begin(self, output, fixed, routes, nodes, histograms, slots, bint overwrite):
        """Sums of `nodes` go to `histograms[slots]`, replacing what is there if `overwrite`."""
        self.output = output
        self.fixed = FixedPoint(fixed.gradient_scale, fixed.hessian_scale, fixed.shift)
        self.node_words = self.n_cells * (1 if self.fixed.shift else 2)
        if len(nodes) * self.node_words > self.cells.shape[1]:
            raise ValueError("too many nodes for one sweep")
        self.routes, self.nodes, self.histograms, self.slots = routes, nodes, histograms, slots
        self.unflushed = np.zeros((self.n_threads, len(nodes) + 8), np.int64)
        self.offsets = np.zeros((self.n_threads, len(nodes) + 8), np.int64)
        self.is_blank = np.full(len(nodes), overwrite, np.uint8)

    def add_pages(self, const Page[::1] pages, Span[:, ::1] spans):
        cdef int64_t index, n_whole = pages.shape[0]
        # A last few pages would leave most threads idle, so those are shared out by columns.
        if n_whole % self.n_threads <= min(self.n_threads // 2, self.groups.shape[0]):
            n_whole -= n_whole % self.n_threads
        with nogil:
            if n_whole:
                for index in prange(n_whole, schedule="dynamic", num_threads=self.n_threads):
                    self.add_page(&pages[index], &spans[index, 0], threadid())
            for index in range(n_whole, pages.shape[0]):
                self.share_page(&pages[index], &spans[index, 0])

    def finish(self):
        cdef int64_t node, thread
        for node in prange(
            self.nodes.shape[0], nogil=True, schedule="dynamic", num_threads=self.n_threads
        ):
            self.clear_if_blank(node)
            for thread in range(self.n_threads):
                self.flush(thread, node)

    cdef void add_page(self, const Page* page, Span* spans, int64_t thread) noexcept nogil:
        cdef int64_t index
        for index in range(self.routes.shape[0]):
            self.split(page, spans, index, thread)
        self.place_nodes(page, spans, thread)
        for index in range(self.nodes.shape[0]):
            self.gather_node(page, spans, index, thread)
        for index in range(self.groups.shape[0]):
            self.add_group(page, spans, index, thread)

    cdef void share_page(self, const Page* page, Span* spans) noexcept nogil:
        """As `add_page`, with all threads on the first one's cells, each in its own columns."""
        cdef int64_t index
        for index in prange(self.routes.shape[0], schedule="dynamic", num_threads=self.n_threads):
            self.split(page, spans, index, threadid())
        self.place_nodes(page, spans, 0)
        for index in prange(self.nodes.shape[0], schedule="dynamic", num_threads=self.n_threads):
            self.gather_node(page, spans, index, 0)
        for index in prange(self.groups.shape[0], schedule="static", num_threads=self.n_threads):
            self.add_group(page, spans, index, 0)

    cdef void split(
        self, const Page* page, Span* spans, int64_t route, int64_t thread
    ) noexcept nogil:
        cdef uint16_t* order = &self.order[page.first_row]
        if self.routes[route].node == 0:
            reset_order(page, order, spans)
        partition(page, &self.routes[route], order, spans, &self.scratch_of(thread).partition)

    cdef void place_nodes(self, const Page* page, Span* spans, int64_t thread) noexcept nogil:
        cdef int64_t node
        cdef Span span
        spans[0] = Span(0, page.n_rows)
        for node in range(self.nodes.shape[0]):
            span = spans[self.nodes[node]]
            self.offsets[thread, node + 1] = self.offsets[thread, node] + span.stop - span.start

    cdef void gather_node(
        self, const Page* page, const Span* spans, int64_t node, int64_t thread
    ) noexcept nogil:
        cdef int64_t n_rows = self.offsets[thread, node + 1] - self.offsets[thread, node]
        # A narrow cell has room for one full page of rows.
        if self.fixed.shift and self.unflushed[thread, node] + n_rows > MAX_PAGE_ROWS:
            openmp.omp_set_lock(&self.flush_lock)
            self.clear_if_blank(node)
            self.flush(thread, node)
            openmp.omp_unset_lock(&self.flush_lock)
        self.unflushed[thread, node] += n_rows
        gather(
            &self.gradients[2 * output_start(page, self.output, self.n_outputs)],
            self.rows_of(page, spans, node), n_rows, self.fixed, self.values_of(thread, node),
        )

    cdef void add_group(
        self, const Page* page, const Span* spans, int64_t index, int64_t thread
    ) noexcept nogil:
        cdef PlaneGroup group = self.groups[index]
        cdef int64_t node, n_nodes = self.nodes.shape[0], n_rows = self.offsets[thread, n_nodes]
        cdef bint is_root = self.nodes[0] == 0
        cdef uint8_t* tile = self.scratch_of(openmp.omp_get_thread_num()).tile
        cdef Lookahead ahead = self.look_ahead(page, index + 1, n_rows)
        cdef Run run
        run.n_planes, run.codes, run.stride = group.n_planes, plane_of(page, group.plane), page.stride
        run.wide = self.fixed.shift == 0
        run.cells = &self.cells[thread, group.first_cell << run.wide]
        if group.width == 2:
            run.reading = EVERY_SHORT if is_root else LISTED_SHORTS
        elif group.n_planes == GROUP and is_worth_a_tile(page, n_nodes, n_rows):
            interleave(run.codes, page.stride, page.n_rows, tile)
            run.reading, run.codes = TILED_ROWS, tile
        else:
            run.reading = EVERY_ROW if is_root else LISTED_ROWS
        for node in range(n_nodes):
            run.rows, run.values = self.rows_of(page, spans, node), self.values_of(thread, node)
            run.n_rows = self.offsets[thread, node + 1] - self.offsets[thread, node]
            ahead.cells = <const uint8_t*>(run.cells + self.node_words * (node + 1 < n_nodes))
            add_rows(&run, &ahead)
            run.cells += self.node_words

    cdef Lookahead look_ahead(self, const Page* page, int64_t index, int64_t n_rows) noexcept nogil:
        """Spreads the fetching of a group's codes over the adding of `n_rows` rows."""
        cdef Lookahead ahead = Lookahead(NULL, NULL, 0, NULL, NULL)
        cdef int64_t n_bytes
        # With few rows most lines are never read, and fetching them all would cost more.
        if index < self.groups.shape[0] and n_rows * LINE > page.n_rows:
            n_bytes = <int64_t>self.groups[index].n_planes * self.groups[index].width * page.stride
            ahead.codes = plane_of(page, self.groups[index].plane)
            ahead.codes_end = ahead.codes + n_bytes
            ahead.code_lines = min(2 * STEP, n_bytes * STEP // (LINE * n_rows) + 1)
        return ahead

    cdef void flush(self, int64_t thread, int64_t node) noexcept nogil:
        cdef int64_t* cells = &self.cells[thread, node * self.node_words]
        cdef int64_t feature
        if self.unflushed[thread, node] == 0:
            return
        for feature in range(self.placements.shape[0]):
            unpack_feature(
                cells, &self.placements[feature], self.fixed.shift,
                &self.histograms[self.slots[node], 0, 0],
            )
        memset(cells, 0, 8 * self.node_words)
        self.unflushed[thread, node] = 0

    cdef void clear_if_blank(self, int64_t node) noexcept nogil:
        if self.is_blank[node]:
            memset(&self.histograms[self.slots[node], 0, 0], 0, 16 * self.histograms.shape[1])
            self.is_blank[node] = False

    cdef inline Scratch* scratch_of(self, int64_t thread) noexcept nogil:
        return <Scratch*>&self.scratch[thread, 0]

    cdef inline int64_t* values_of(self, int64_t thread, int64_t node) noexcept nogil:
        return self.scratch_of(thread).values + (
            self.offsets[thread, node] * (1 if self.fixed.shift else 2)
        )

    cdef inline const uint16_t* rows_of(
        self, const Page* page, const Span* spans, int64_t node
    ) noexcept nogil:
        if self.nodes[node] == 0:
            return NULL
        return &self.order[page.first_row] + spans[self.nodes[node]].start
