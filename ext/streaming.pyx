"""Sweeps that read each page once from front to back, and keep each row's place, not an order.

With the rows staged by node, a deep level costs little more than a shallow one.
"""
import numpy as np

from cpu cimport claim, prefetch_far
from cython.parallel cimport prange, threadid
from leaves cimport Outcome, outcome_of, settle_rows
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset
from pages cimport BYTE_CODES, MAX_PAGE_ROWS, Page, Tile, codes_of
from partition cimport Route, Span
from records cimport first_record
from routing cimport Node
from staging cimport (
    MOST_TILES,
    STAGED_ROWS,
    Stage,
    aim_stage,
    drain,
    set_stage,
    shelve_rows,
)
from state cimport State, pairs_of, rounded_of, state_of
from summing cimport CellTable
from turns cimport (
    BLOCK,
    MOST_NODES,
    UNDRAWN,
    Turns,
    aim_turns,
    keep_at,
    list_moving,
    split_at,
    turn_all,
    turn_listed,
    walk_from_root,
    write_nexts,
)


# One thread's.
cdef struct Desk:
    Turns turns
    Stage stage
    int64_t[MOST_NODES + 1] counts
    uint16_t[MAX_PAGE_ROWS] places


MOST_STREAMED_NODES, MOST_STREAMED_TILES = MOST_NODES, MOST_TILES
THREAD_BYTES = sizeof(Desk)


def staging_bytes(n_tiles):
    """For one node in one thread."""
    return STAGED_ROWS * 8 * (1 + n_tiles)


cdef class StreamedSweep:
    """Call `begin`, and then one of the methods that take pages, for each window.

    After `add_pages`, call `finish` before the cells' own. `memory` has a row of zeros for each
    thread, with room for its own needs and for staging.
    """

    cdef:
        CellTable* table
        State state
        object cells, rows, held  # what is behind the pointers
        uint8_t[:, ::1] memory
        uint8_t[::1] is_wanted
        uint16_t[::1] nexts
        int32_t[::1] positions  # of the nodes that are summed, among the cells' nodes
        const Route* routes
        int64_t n_routes, n_nodes, block
        const int32_t[::1] ordered
        int n_threads
        bint is_ready, are_few

    def __init__(self, cells, memory):
        self.cells, self.table = cells, <CellTable*><size_t>cells.address
        self.memory, self.n_threads = memory, len(memory)
        self.is_wanted, self.positions = bytearray(MOST_NODES), np.empty(MOST_NODES, np.int32)
        self.block = min(BLOCK, 64 + 2048 // self.table.n_tiles // 8 * 8)
        n_staged = cells.most_nodes * staging_bytes(self.table.n_tiles)
        if memory.shape[1] < THREAD_BYTES + n_staged or self.table.n_tiles > MOST_TILES:
            raise ValueError("the rows are too long to stream")

    def begin(self, rows, planes, routes, int64_t n_nodes, ordered):
        """While the rows are still in order, `ordered` has the nodes that hold them."""
        if n_nodes > MOST_NODES:
            raise ValueError("too many nodes to stream")
        self.rows, self.state, self.is_ready = rows, state_of(rows, planes), False
        self.held, self.n_nodes, self.ordered = routes, n_nodes, ordered
        self.routes, self.n_routes = <Route*>first_record(routes, sizeof(Route)), len(routes)
        memset(&self.is_wanted[0], False, n_nodes)

    def add_pages(self, page_records, span_records, bint are_few):
        """`are_few` says that the routes move a small share of the rows."""
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef const Span* spans = <Span*>first_record(span_records, sizeof(Span))
        cdef int64_t index, thread, n_pages = len(page_records), n_spans = span_records.shape[1]
        if not self.is_ready:
            for index in range(self.table.n_nodes):
                self.positions[self.table.nodes[index]] = index
                self.is_wanted[self.table.nodes[index]] = True
            for thread in range(self.n_threads):
                set_stage(&self.desk(thread).stage, self.table, <uint8_t*>(self.desk(thread) + 1))
        self.get_ready(NULL)
        self.are_few = are_few
        for index in prange(n_pages, nogil=True, schedule="dynamic", num_threads=self.n_threads):
            self.add_page(pages + index, spans + index * n_spans, threadid())

    def finish(self):
        cdef int64_t thread, position
        for thread in prange(self.n_threads, nogil=True, num_threads=self.n_threads):
            self.desk(thread).stage.n_rows = 0
            for position in range(self.table.n_nodes):
                self.add_staged(thread, position)

    def count_pages(self, page_records, span_records):
        """Counts the rows that the routes would send to each node, and moves none."""
        self.get_ready(NULL)
        self.settle(page_records, span_records, NULL)

    def settle_pages(self, page_records, span_records, tree, values, bint marks):
        """Takes every row to its leaf, for a complete tree whose splits are the routes.

        Without spans, all rows start from the root.
        """
        cdef Outcome outcome = outcome_of(values, self.rows, marks)
        cdef int64_t index
        for index in range(self.n_routes):
            self.is_wanted[self.routes[index].node] = True
        self.get_ready(<Node*>first_record(tree, sizeof(Node)))
        self.settle(page_records, span_records, &outcome)

    def take_counts(self):
        """The rows at each node that was summed, or else at each node after one step."""
        counts = np.zeros(self.n_nodes, np.int64)
        cdef int64_t* totals = <int64_t*>first_record(counts, 8)
        cdef int64_t thread, node
        for thread in range(self.n_threads):
            for node in range(self.n_nodes):
                totals[node] += self.desk(thread).counts[node]
            memset(self.desk(thread).counts, 0, 8 * self.n_nodes)
        return counts

    cdef settle(self, page_records, span_records, const Outcome* outcome):
        cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
        cdef const Span* spans = NULL
        cdef int64_t index, n_pages = len(page_records), n_spans = 0
        if span_records is not None:
            spans, n_spans = <Span*>first_record(span_records, sizeof(Span)), span_records.shape[1]
        for index in prange(n_pages, nogil=True, schedule="dynamic", num_threads=self.n_threads):
            self.settle_page(pages + index, spans + index * n_spans, outcome, threadid())

    cdef get_ready(self, const Node* complete):
        cdef int64_t index, thread, size = 0
        if self.is_ready:
            return
        for index in range(self.n_routes):
            size += max(BYTE_CODES, self.routes[index].n_codes)
        self.nexts, self.is_ready = np.empty(size + 1, np.uint16), True
        for index in reversed(range(self.n_routes)):
            size -= max(BYTE_CODES, self.routes[index].n_codes)
            write_nexts(self.routes + index, &self.is_wanted[0], &self.nexts[size])
        for thread in prange(self.n_threads, nogil=True, num_threads=self.n_threads):
            self.set_turns(thread, complete)

    cdef void set_turns(self, int64_t thread, const Node* complete) noexcept nogil:
        cdef Turns* turns = &self.desk(thread).turns
        cdef uint16_t* nexts = &self.nexts[0]
        cdef int64_t node
        turns.has_long_codes = False
        keep_at(turns, UNDRAWN, 2 * UNDRAWN if complete == NULL else self.is_wanted[0])
        for node in range(self.n_nodes):
            keep_at(turns, node, 2 * node)
        # Rows have gone on below some nodes that end up as leaves.
        for node in range(0 if complete == NULL else self.n_nodes):
            if complete[node].left and not self.is_wanted[node]:
                keep_at(turns, complete[node].left, turns.only_nexts[node])
                keep_at(turns, complete[node].left + 1, turns.only_nexts[node])
        for node in range(self.n_routes):
            split_at(turns, self.routes + node, nexts)
            nexts += max(BYTE_CODES, self.routes[node].n_codes)

    cdef void find_places(self, const Page* page, const Span* spans, Desk* desk) noexcept nogil:
        cdef const uint16_t* order = self.state.order + page.first_row
        cdef int64_t index, row
        cdef Span span
        if self.ordered is None:
            memcpy(desk.places, order, 2 * page.n_rows)
        elif self.ordered[0] == 0 and not self.state.is_sampled:
            # The root has all the rows, whatever the last tree left in the order.
            memset(desk.places, 0, 2 * page.n_rows)
        else:
            for index in range(self.ordered.shape[0]):
                span = spans[self.ordered[index]]
                for row in range(span.start, span.stop):
                    desk.places[order[row]] = 2 * self.ordered[index]
            for row in range(spans[0].stop, page.n_rows):
                desk.places[order[row]] = 2 * UNDRAWN

    cdef void add_page(self, const Page* page, const Span* spans, int64_t thread) noexcept nogil:
        cdef Desk* desk = self.desk(thread)
        cdef uint16_t* places = self.state.order + page.first_row
        cdef uint16_t[BLOCK] rows
        cdef int64_t index, stop, n_rows, start = 0
        aim_turns(&desk.turns, page, self.routes, self.n_routes)
        aim_stage(
            &desk.stage, self.table, page, pairs_of(&self.state, page, 0),
            rounded_of(&self.state, page, 0),
        )
        claim(places, 2 * page.n_rows)
        if self.ordered is not None:
            self.find_places(page, spans, desk)
            memcpy(places, desk.places, 2 * page.n_rows)
        while start < page.n_rows:
            stop = min(page.n_rows, start + (BLOCK if self.are_few else self.block))
            if self.are_few:
                list_moving(&desk.turns, start, stop, places, rows, &n_rows)
                turn_listed(&desk.turns, places, rows, &n_rows)
            else:
                turn_all(&desk.turns, start, stop, places, rows, &n_rows)
            shelve_rows(&desk.stage, places, rows, n_rows)
            start = stop
            desk.stage.n_passed = page.n_rows if self.are_few else stop
            for index in range(desk.stage.n_full):
                self.add_staged(thread, self.positions[desk.stage.full[index]])

    cdef inline void add_staged(self, int64_t thread, int64_t position) noexcept nogil:
        cdef Desk* desk = self.desk(thread)
        desk.counts[self.table.nodes[position]] += drain(&desk.stage, self.table, thread, position)

    cdef void settle_page(
        self, const Page* page, const Span* spans, const Outcome* outcome, int64_t thread
    ) noexcept nogil:
        """It works on a copy of the places, which spares writing them out."""
        cdef Desk* desk = self.desk(thread)
        cdef uint16_t* places = desk.places
        cdef uint16_t[BLOCK] rows
        cdef int64_t row, stop, n_rows, start = 0
        aim_turns(&desk.turns, page, self.routes, self.n_routes)
        if spans != NULL:
            self.find_places(page, spans, desk)
        while start < page.n_rows:
            stop = min(page.n_rows, start + self.block)
            self.fetch(page, stop)
            if spans == NULL:
                walk_from_root(&desk.turns, start, stop, places)
            else:
                turn_all(&desk.turns, start, stop, places, rows, &n_rows)
                for row in range(start, stop):
                    desk.counts[places[row] >> 1] += 1
                while n_rows:
                    turn_listed(&desk.turns, places, rows, &n_rows)
            if outcome != NULL:
                for row in range(start, stop):
                    places[row] >>= 1
                settle_rows(outcome, page, self.state.output, places, start, stop)
            start = stop

    cdef void fetch(self, const Page* page, int64_t start) noexcept nogil:
        cdef const Tile* tile
        cdef int64_t index, line
        for index in range(self.table.n_tiles):
            tile = self.table.tiles + index
            for line in range(self.block * tile.row_bytes // 64):
                prefetch_far(codes_of(page, tile) + start * tile.row_bytes + 64 * line)

    cdef inline Desk* desk(self, int64_t thread) noexcept nogil:
        return <Desk*>&self.memory[thread, 0]
