"""A sweep that keeps each page's rows in the order of their nodes, and sums the chosen nodes."""
import numpy as np

from cells cimport LINE, STEP, Lookahead, Run, add_listed, add_squares, gather, make_tallies
from cpu cimport claim, prefetch_far
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset
from listing cimport Listing, listing_of
from pages cimport AHEAD, BYTE_CODES, LISTED, MAX_PAGE_ROWS, Page, Tile, codes_of
from partition cimport PartitionScratch, Route, Span, order_drawn_first, partition, reset_order
from records cimport first_record
from state cimport State, pairs_of, rounded_of, state_of
from summing cimport CellTable, add_codes_to, cells_of, flush_tile, make_room


cdef enum:
    # A page of so few tiles can be fetched whole while another is in use.
    FEW_TILES = 8
    # One thread partitions and gathers so few rows faster than it could hand them to others.
    FEW_ROWS = 16384


cdef struct Scratch:
    # The rows of the nodes being summed, end to end, and their rounded gradients.
    uint16_t[MAX_PAGE_ROWS + AHEAD] rows
    int64_t[2 * MAX_PAGE_ROWS] values
    PartitionScratch partition


SCRATCH_BYTES = sizeof(Scratch)


cdef class OrderedSweep:
    """Call `add_pages` for each window, between the cells' `begin` and `finish`."""

    cdef:
        CellTable* table
        State state
        object cells, rows  # what is behind the pointers
        uint8_t[:, ::1] scratch
        int n_threads
        const Route* routes
        int64_t n_routes
        int64_t[:, ::1] offsets  # of each node's gradients in a thread's scratch
        int64_t[:, ::1] squares  # of the root's gradients, by thread
        double square_scale

    def __init__(self, cells, scratch):
        self.cells, self.table = cells, <CellTable*><size_t>cells.address
        self.scratch, self.n_threads = scratch, len(scratch)
        # Padded, so that threads do not share cache lines.
        self.offsets = np.zeros((self.n_threads, cells.most_nodes + 16), np.int64)
        self.squares = np.zeros((self.n_threads, 16), np.int64)

    def start_tree(self, rows, planes, fixed):
        self.rows, self.state, self.square_scale = rows, state_of(rows, planes), fixed.square_scale

    def add_pages(self, routes, page_records, span_records):
        """Applies the routes first."""
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef Span* spans = <Span*>first_record(span_records, sizeof(Span))
        cdef int64_t n_pages = len(page_records), n_spans = span_records.shape[1]
        cdef int64_t index, later, n_whole = n_pages
        self.routes, self.n_routes = <Route*>first_record(routes, sizeof(Route)), len(routes)
        # A last few pages would leave most threads idle, so those are shared out by columns.
        if n_whole % self.n_threads <= min(
            self.n_threads // 2, self.table.n_tiles * self.table.n_nodes
        ):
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
                self.share_page(pages + index, spans + index * n_spans, n_pages == 1)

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
        cdef int64_t index, plane, node, n_nodes = self.table.n_nodes
        cdef Lookahead ahead
        claim(self.state.order + page.first_row, 2 * page.n_rows if self.n_routes else 0)
        for index in range(self.n_routes):
            self.split(page, spans, index, thread)
        self.place_nodes(page, spans, thread)
        for plane in range(self.table.n_planes):
            for node in range(n_nodes):
                self.gather_node(page, spans, node, plane, thread)
            for index in range(self.table.n_tiles):
                ahead = self.look_ahead(page, later, index, thread)
                for node in range(n_nodes):
                    if later != NULL and n_nodes >= 8:
                        self.fetch_row_state(later, index * n_nodes + node)
                    self.add_tile(page, index, node, plane, thread, &ahead)
            later = NULL

    cdef void share_page(self, const Page* page, Span* spans, bint is_alone) noexcept nogil:
        """As `add_page`, with all threads on the first one's cells."""
        cdef int64_t index, plane, n_nodes = self.table.n_nodes
        cdef bint has_few_rows = page.n_rows <= FEW_ROWS
        # A small table's cells are best unpacked at once, while they are in cache.
        cdef bint flushes = is_alone and self.table.is_stale[0] and self.table.n_planes == 1
        cdef Lookahead nothing = Lookahead(NULL, NULL, 0, NULL, NULL)
        if has_few_rows:
            for index in range(self.n_routes):
                self.split(page, spans, index, 0)
        else:
            for index in prange(self.n_routes, schedule="dynamic", num_threads=self.n_threads):
                self.split(page, spans, index, threadid())
        self.place_nodes(page, spans, 0)
        for plane in range(self.table.n_planes):
            if has_few_rows:
                for index in range(n_nodes):
                    self.gather_node(page, spans, index, plane, 0)
            else:
                for index in prange(n_nodes, schedule="dynamic", num_threads=self.n_threads):
                    self.gather_node(page, spans, index, plane, 0)
            for index in prange(
                self.table.n_tiles * n_nodes, schedule="static", num_threads=self.n_threads
            ):
                self.share_tile(page, index // n_nodes, index % n_nodes, plane, nothing)
                if flushes:
                    flush_tile(self.table, 0, index % n_nodes, index // n_nodes)
        if flushes:
            memset(self.table.unflushed, 0, 8 * n_nodes)

    cdef inline void share_tile(
        self, const Page* page, int64_t index, int64_t node, int64_t plane, Lookahead own
    ) noexcept nogil:
        self.add_tile(page, index, node, plane, 0, &own)

    cdef void split(
        self, const Page* page, Span* spans, int64_t route, int64_t thread
    ) noexcept nogil:
        cdef uint16_t* order = self.state.order + page.first_row
        if self.routes[route].node == 0 and not self.state.is_sampled:
            reset_order(page, order, spans)
        partition(page, &self.routes[route], order, spans, &self.scratch_of(thread).partition)

    cdef void place_nodes(self, const Page* page, Span* spans, int64_t thread) noexcept nogil:
        cdef int64_t node
        cdef Span span
        if not self.state.is_sampled:
            spans[0] = Span(0, page.n_rows)
        elif self.table.nodes[0] == 0:
            order_drawn_first(
                page, pairs_of(&self.state, page, 0), self.state.order + page.first_row, spans,
                &self.scratch_of(thread).partition,
            )
        for node in range(self.table.n_nodes):
            span = spans[self.table.nodes[node]]
            self.offsets[thread, node + 1] = self.offsets[thread, node] + span.stop - span.start

    cdef void gather_node(
        self, const Page* page, const Span* spans, int64_t node, int64_t plane, int64_t thread
    ) noexcept nogil:
        cdef CellTable* table = self.table
        cdef int64_t n_rows = self.offsets[thread, node + 1] - self.offsets[thread, node]
        cdef uint16_t* rows = self.rows_of(thread, node)
        cdef int64_t* values = self.values_of(thread, node)
        if plane == self.state.width:
            make_tallies(values, n_rows, table.fixed.shift)
            return
        cdef const float* pairs = pairs_of(&self.state, page, plane)
        cdef int32_t* rounded = rounded_of(&self.state, page, plane)
        if plane == 0:
            make_room(table, thread, node, n_rows)
        if table.nodes[node] == 0:
            add_squares(pairs, page.n_rows, self.square_scale, &self.squares[thread, 0])
            gather(pairs, rounded, NULL, page.n_rows, table.fixed, values)
        if rows != NULL:
            memcpy(
                rows, self.state.order + page.first_row + spans[table.nodes[node]].start, 2 * n_rows
            )
            gather(pairs, rounded, rows, n_rows, table.fixed, values)

    cdef void add_tile(
        self, const Page* page, int64_t index, int64_t node, int64_t plane, int64_t thread,
        Lookahead* ahead,
    ) noexcept nogil:
        cdef const Tile* tile = self.table.tiles + index
        cdef Listing listing
        cdef Run run = Run(
            codes_of(page, tile), tile.row_bytes, 0, self.table.fixed.shift == 0,
            self.rows_of(thread, node), self.values_of(thread, node),
            self.offsets[thread, node + 1] - self.offsets[thread, node],
            cells_of(self.table, thread, node, plane, index),
        )
        if tile.code_bytes == LISTED:
            listing = listing_of(page, tile)
            add_listed(&run, &listing)
            return
        ahead.cells = ahead.cells_end = <const uint8_t*>(run.cells + self.table.node_words)
        if node + 1 < self.table.n_nodes and tile.code_bytes == 1 and page.n_rows > FEW_ROWS:
            ahead.cells_end += (8 * BYTE_CODES * tile.row_bytes) << run.wide
        add_codes_to(&run, tile, ahead)

    cdef void fetch_row_state(self, const Page* page, int64_t part) noexcept nogil:
        """Fetches a share of a later page's order and gradients, one for each tile and node."""
        cdef const int32_t* rounded = rounded_of(&self.state, page, 0)
        cdef const uint16_t* order = self.state.order + page.first_row
        cdef int64_t line, n_parts = self.table.n_tiles * self.table.n_nodes
        cdef int64_t n_lines = 2 * page.n_rows // LINE
        for line in range(n_lines * part // n_parts, n_lines * (part + 1) // n_parts):
            prefetch_far(order + line * (LINE // 2))
            prefetch_far(rounded + line * (LINE // 2))
            prefetch_far(rounded + line * (LINE // 2) + LINE // 4)

    cdef Lookahead look_ahead(
        self, const Page* page, const Page* later, int64_t index, int64_t thread
    ) noexcept nogil:
        """Spreads the fetching of a later tile over the adding of this one's rows."""
        cdef const CellTable* table = self.table
        cdef Lookahead ahead = Lookahead(NULL, NULL, 0, NULL, NULL)
        cdef int64_t n_bytes, n_rows = self.offsets[thread, table.n_nodes]
        # The CPU sees for itself that a few large nodes read in order. And with few rows, most
        # of a tile is never read.
        if table.n_nodes < 4 or n_rows * 24 <= page.n_rows:
            return ahead
        if later != NULL and table.n_tiles <= FEW_TILES:
            page = later
        elif index + 1 < table.n_tiles:
            index += 1
        else:
            return ahead
        n_bytes = <int64_t>table.tiles[index].row_bytes * page.n_rows
        ahead.codes = codes_of(page, table.tiles + index)
        ahead.codes_end = ahead.codes + n_bytes
        ahead.code_lines = n_bytes * STEP // (LINE * n_rows) + 1
        return ahead

    cdef inline Scratch* scratch_of(self, int64_t thread) noexcept nogil:
        return <Scratch*>&self.scratch[thread, 0]

    cdef inline int64_t* values_of(self, int64_t thread, int64_t node) noexcept nogil:
        return self.scratch_of(thread).values + (
            self.offsets[thread, node] * (1 if self.table.fixed.shift else 2)
        )

    cdef inline uint16_t* rows_of(self, int64_t thread, int64_t node) noexcept nogil:
        if self.table.nodes[node] == 0 and not self.state.is_sampled:
            return NULL
        return self.scratch_of(thread).rows + self.offsets[thread, node]
