"""The sweep of one level: partitions the nodes being split, and sums the chosen children."""
import numpy as np

cimport openmp
from cells cimport (
    LINE,
    STEP,
    WIDE_CODES,
    FixedPoint,
    Lookahead,
    Run,
    add_listed,
    add_rows,
    add_squares,
    gather,
    make_tallies,
    move_cells,
    unpack_features,
)
from cpu cimport prefetch_far
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset
from listing cimport Listing, listing_of
from pages cimport (
    AHEAD,
    BYTE_CODES,
    LISTED,
    MAX_PAGE_ROWS,
    Page,
    Placement,
    Tile,
    codes_of,
    output_start,
)
from partition cimport PartitionScratch, Route, Span, order_drawn_first, partition, reset_order
from records cimport first_record


# A page of so few tiles can be fetched whole while another is in use, in time for its partition.
cdef enum:
    FEW_TILES = 8


cdef struct Scratch:
    # The rows of the nodes being summed, end to end, and their rounded gradients.
    uint16_t[MAX_PAGE_ROWS + AHEAD] rows
    int64_t[2 * MAX_PAGE_ROWS] values
    PartitionScratch partition


SCRATCH_BYTES = sizeof(Scratch)


cdef class HistogramBuilder:
    """For a sweep, call `begin`, then `add_pages` for each window, then `finish`.

    Each thread adds into its own row of `cells`, which is all zeros between sweeps. A node
    has a plane of cells for each output of the tree, and perhaps one more for a tally.
    """

    cdef:
        const Placement[::1] placements
        const Tile[::1] tiles
        int64_t[:, ::1] cells
        uint8_t[:, ::1] scratch
        uint16_t[::1] order
        float[::1] gradients
        int64_t n_cells, n_outputs, output, width, n_planes, plane_words, node_words
        int n_threads
        bint is_sampled
        FixedPoint fixed
        tuple in_use  # the arrays behind the pointers
        const Route* routes
        const int32_t* nodes
        const int32_t* slots
        int64_t* histograms
        int64_t n_routes, n_nodes, slot_words, plane_bins
        int64_t[:, ::1] unflushed  # rows in each thread's cells, for each node
        int64_t[:, ::1] offsets  # of each node's gradients in a thread's scratch
        uint8_t[::1] is_blank
        int64_t[:, ::1] squares  # of the root's gradients, by thread
        double square_scale
        openmp.omp_lock_t flush_lock

    def __cinit__(self):
        openmp.omp_init_lock(&self.flush_lock)

    def __dealloc__(self):
        openmp.omp_destroy_lock(&self.flush_lock)

    def __init__(self, layout, cells, most_nodes, scratch, order, gradients, n_outputs):
        self.placements, self.tiles, self.n_cells = layout.by_digit, layout.tiles, layout.n_cells
        self.cells, self.scratch, self.n_threads = cells, scratch, len(scratch)
        self.order, self.gradients, self.n_outputs = order, gradients, n_outputs
        # Padded, so that threads do not share cache lines.
        self.unflushed, self.offsets = np.zeros((2, self.n_threads, most_nodes + 16), np.int64)
        self.is_blank = np.zeros(most_nodes, np.uint8)
        self.squares = np.zeros((self.n_threads, 16), np.int64)

    def start_tree(self, planes, fixed):
        self.output, self.width, self.is_sampled = planes.output, planes.width, planes.is_sampled
        self.n_planes = planes.width + planes.has_tally
        self.fixed = FixedPoint(fixed.gradient_scale, fixed.hessian_scale, fixed.shift)
        self.square_scale = fixed.square_scale
        self.plane_words = self.n_cells * (1 if self.fixed.shift else 2)
        self.node_words = self.n_planes * self.plane_words

    def begin(self, routes, nodes, histograms, slots, bint overwrite):
        """Sums of `nodes` go to `histograms[slots]`, replacing what is there if `overwrite`."""
        if len(nodes) > min(self.is_blank.shape[0], self.cells.shape[1] // self.node_words):
            raise ValueError("too many nodes for one sweep")
        self.in_use = (routes, nodes, histograms, slots)
        self.routes, self.n_routes = <Route*>first_record(routes, sizeof(Route)), len(routes)
        self.nodes, self.n_nodes = <int32_t*>first_record(nodes, 4), len(nodes)
        self.slots = <int32_t*>first_record(slots, 4)
        self.histograms = <int64_t*>first_record(histograms, 8)
        self.slot_words, self.plane_bins = histograms.strides[0] // 8, histograms.shape[2]
        memset(&self.is_blank[0], overwrite, self.n_nodes)

    def add_pages(self, page_records, span_records):
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef Span* spans = <Span*>first_record(span_records, sizeof(Span))
        cdef int64_t n_pages = len(page_records), n_spans = span_records.shape[1]
        cdef int64_t index, later, n_whole = n_pages
        # A last few pages would leave most threads idle, so those are shared out by columns.
        if n_whole % self.n_threads <= min(self.n_threads // 2, self.tiles.shape[0]):
            n_whole -= n_whole % self.n_threads
        with nogil:
            if n_whole == self.n_threads:
                # Each thread has the same page in every sweep, and finds it in its own cache.
                for index in prange(n_whole, schedule="static", num_threads=self.n_threads):
                    self.add_page(pages + index, NULL, spans + index * n_spans, threadid())
            elif n_whole:
                for index in prange(n_whole, schedule="dynamic", num_threads=self.n_threads):
                    later = index + self.n_threads
                    self.add_page(
                        pages + index, pages + later if later < n_pages else NULL,
                        spans + index * n_spans, threadid(),
                    )
            for index in range(n_whole, n_pages):
                self.share_page(
                    pages + index, pages + index + 1 if index + 1 < n_pages else NULL,
                    spans + index * n_spans,
                )

    def finish(self):
        cdef int64_t node, thread
        cdef int n_threads = self.n_threads if self.n_nodes > 1 else 1
        for node in prange(self.n_nodes, nogil=True, schedule="dynamic", num_threads=n_threads):
            self.clear_if_blank(node)
            for thread in range(1, self.n_threads):
                self.pool(thread, node)
            self.flush(0, node)

    def take_squares(self):
        """The root's sum of squared gradients, at the square scale."""
        cdef int64_t thread, total = 0
        for thread in range(self.n_threads):
            total += self.squares[thread, 0]
            self.squares[thread, 0] = 0
        return total

    cdef void add_page(
        self, const Page* page, const Page* later, Span* spans, int64_t thread
    ) noexcept nogil:
        cdef int64_t index, plane
        for index in range(self.n_routes):
            self.split(page, spans, index, thread)
        self.place_nodes(page, spans, thread)
        for plane in range(self.n_planes):
            for index in range(self.n_nodes):
                self.gather_node(page, spans, index, plane, thread)
            for index in range(self.tiles.shape[0]):
                self.add_tile(page, later, index, plane, thread)

    cdef void share_page(self, const Page* page, const Page* later, Span* spans) noexcept nogil:
        """As `add_page`, with all threads on the first one's cells, each in its own columns."""
        cdef int64_t index, plane
        for index in prange(self.n_routes, schedule="dynamic", num_threads=self.n_threads):
            self.split(page, spans, index, threadid())
        self.place_nodes(page, spans, 0)
        for plane in range(self.n_planes):
            for index in prange(self.n_nodes, schedule="dynamic", num_threads=self.n_threads):
                self.gather_node(page, spans, index, plane, 0)
            for index in prange(self.tiles.shape[0], schedule="static", num_threads=self.n_threads):
                self.add_tile(page, later, index, plane, 0)

    cdef void split(
        self, const Page* page, Span* spans, int64_t route, int64_t thread
    ) noexcept nogil:
        cdef uint16_t* order = &self.order[page.first_row]
        if self.routes[route].node == 0 and not self.is_sampled:
            reset_order(page, order, spans)
        partition(page, &self.routes[route], order, spans, &self.scratch_of(thread).partition)

    cdef void place_nodes(self, const Page* page, Span* spans, int64_t thread) noexcept nogil:
        cdef int64_t node
        cdef Span span
        if not self.is_sampled:
            spans[0] = Span(0, page.n_rows)
        elif self.nodes[0] == 0:
            order_drawn_first(
                page, self.pairs_of(page, 0), &self.order[page.first_row], spans,
                &self.scratch_of(thread).partition,
            )
        for node in range(self.n_nodes):
            span = spans[self.nodes[node]]
            self.offsets[thread, node + 1] = self.offsets[thread, node] + span.stop - span.start

    cdef void gather_node(
        self, const Page* page, const Span* spans, int64_t node, int64_t plane, int64_t thread
    ) noexcept nogil:
        cdef int64_t n_rows = self.offsets[thread, node + 1] - self.offsets[thread, node]
        cdef uint16_t* rows = self.rows_of(thread, node)
        cdef int64_t* values = self.values_of(thread, node)
        if plane == self.width:
            make_tallies(values, n_rows, self.fixed.shift)
            return
        cdef float* pairs = self.pairs_of(page, plane)
        if plane == 0:
            self.make_room(thread, node, n_rows)
        if self.nodes[node] == 0:
            add_squares(pairs, page.n_rows, self.square_scale, &self.squares[thread, 0])
            gather(pairs, NULL, page.n_rows, self.fixed, values)
        if rows != NULL:
            memcpy(rows, &self.order[page.first_row] + spans[self.nodes[node]].start, 2 * n_rows)
            gather(pairs, rows, n_rows, self.fixed, values)

    cdef void make_room(self, int64_t thread, int64_t node, int64_t n_rows) noexcept nogil:
        """A narrow cell has room for one full page of rows."""
        if self.fixed.shift and self.unflushed[thread, node] + n_rows > MAX_PAGE_ROWS:
            openmp.omp_set_lock(&self.flush_lock)
            self.clear_if_blank(node)
            self.flush(thread, node)
            openmp.omp_unset_lock(&self.flush_lock)
        self.unflushed[thread, node] += n_rows

    cdef void add_tile(
        self, const Page* page, const Page* later, int64_t index, int64_t plane, int64_t thread
    ) noexcept nogil:
        cdef const Tile* tile = &self.tiles[index]
        cdef int64_t node, first = 0, n_nodes = self.n_nodes
        if plane:
            later = NULL
        cdef Lookahead ahead = self.look_ahead(page, later, index, thread)
        cdef Listing listing
        cdef Run run
        run.row_bytes, run.wide = tile.row_bytes, self.fixed.shift == 0
        while first < tile.row_bytes:
            run.codes, run.n_codes = codes_of(page, tile) + first, tile.row_bytes - first
            if tile.code_bytes != 1:
                run.n_codes = 0
            elif run.wide:
                run.n_codes = min(run.n_codes, WIDE_CODES)
            run.cells = &self.cells[thread, (tile.first_cell + first * BYTE_CODES) << run.wide]
            run.cells += plane * self.plane_words
            for node in range(n_nodes):
                run.rows, run.values = self.rows_of(thread, node), self.values_of(thread, node)
                run.n_rows = self.offsets[thread, node + 1] - self.offsets[thread, node]
                ahead.cells = ahead.cells_end = <const uint8_t*>(run.cells + self.node_words)
                if node + 1 < n_nodes:
                    ahead.cells_end += (8 * BYTE_CODES * run.n_codes) << run.wide
                if later != NULL and first == 0 and n_nodes >= 8:
                    self.fetch_row_state(later, index * n_nodes + node)
                if tile.code_bytes == LISTED:
                    listing = listing_of(page, tile)
                    add_listed(&run, &listing)
                else:
                    add_rows(&run, &ahead)
                run.cells += self.node_words
            first += run.n_codes or tile.row_bytes

    cdef void fetch_row_state(self, const Page* page, int64_t part) noexcept nogil:
        """Fetches a share of a later page's order and gradients, one for each tile and node."""
        cdef const float* pairs = self.pairs_of(page, 0)
        cdef const uint16_t* order = &self.order[page.first_row]
        cdef int64_t line, n_parts = self.tiles.shape[0] * self.n_nodes
        cdef int64_t n_lines = 2 * page.n_rows // LINE
        for line in range(n_lines * part // n_parts, n_lines * (part + 1) // n_parts):
            prefetch_far(order + line * (LINE // 2))
            prefetch_far(pairs + line * (LINE // 2))
            prefetch_far(pairs + line * (LINE // 2) + LINE // 4)

    cdef Lookahead look_ahead(
        self, const Page* page, const Page* later, int64_t index, int64_t thread
    ) noexcept nogil:
        """Spreads the fetching of a later tile over the adding of this one's rows."""
        cdef Lookahead ahead = Lookahead(NULL, NULL, 0, NULL, NULL)
        cdef int64_t n_bytes, n_rows = self.offsets[thread, self.n_nodes]
        # The CPU sees for itself that a few large nodes read in order. And with few rows, most
        # of a tile is never read.
        if self.n_nodes < 4 or n_rows * 24 < page.n_rows:
            return ahead
        if later != NULL and self.tiles.shape[0] <= FEW_TILES:
            page = later
        elif index + 1 < self.tiles.shape[0]:
            index += 1
        else:
            return ahead
        n_bytes = <int64_t>self.tiles[index].row_bytes * page.n_rows
        ahead.codes = codes_of(page, &self.tiles[index])
        ahead.codes_end = ahead.codes + n_bytes
        ahead.code_lines = n_bytes * STEP // (LINE * n_rows) + 1
        return ahead

    cdef void pool(self, int64_t thread, int64_t node) noexcept nogil:
        """Adding cells to the first thread's costs less than unpacking them."""
        cdef int64_t n_rows = self.unflushed[thread, node] + self.unflushed[0, node]
        if self.fixed.shift and n_rows > MAX_PAGE_ROWS:
            self.flush(thread, node)
        elif self.unflushed[thread, node]:
            move_cells(
                &self.cells[thread, node * self.node_words], &self.cells[0, node * self.node_words],
                self.node_words,
            )
            self.unflushed[0, node], self.unflushed[thread, node] = n_rows, 0

    cdef void flush(self, int64_t thread, int64_t node) noexcept nogil:
        cdef int64_t* cells = &self.cells[thread, node * self.node_words]
        cdef int64_t plane
        if self.unflushed[thread, node] == 0:
            return
        for plane in range(self.n_planes):
            unpack_features(
                cells + plane * self.plane_words, &self.placements[0], self.placements.shape[0],
                self.fixed.shift, self.histogram_of(node) + 2 * plane * self.plane_bins,
            )
        memset(cells, 0, 8 * self.node_words)
        self.unflushed[thread, node] = 0

    cdef void clear_if_blank(self, int64_t node) noexcept nogil:
        if self.is_blank[node]:
            memset(self.histogram_of(node), 0, 16 * self.n_planes * self.plane_bins)
            self.is_blank[node] = False

    cdef inline int64_t* histogram_of(self, int64_t node) noexcept nogil:
        return self.histograms + self.slots[node] * self.slot_words

    cdef inline float* pairs_of(self, const Page* page, int64_t plane) noexcept nogil:
        return &self.gradients[2 * output_start(page, self.output + plane, self.n_outputs)]

    cdef inline Scratch* scratch_of(self, int64_t thread) noexcept nogil:
        return <Scratch*>&self.scratch[thread, 0]

    cdef inline int64_t* values_of(self, int64_t thread, int64_t node) noexcept nogil:
        return self.scratch_of(thread).values + (
            self.offsets[thread, node] * (1 if self.fixed.shift else 2)
        )

    cdef inline uint16_t* rows_of(self, int64_t thread, int64_t node) noexcept nogil:
        if self.nodes[node] == 0 and not self.is_sampled:
            return NULL
        return self.scratch_of(thread).rows + self.offsets[thread, node]
