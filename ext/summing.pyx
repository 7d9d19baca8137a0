"""Owns the cells that a sweep adds its rows into, and turns them into histograms at its end."""
import numpy as np

cimport openmp
from cells cimport FixedPoint, move_cells
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset
from pages cimport MAX_PAGE_ROWS, Placement, Tile
from records cimport first_record
from summing cimport LOCKS, CellTable, cells_of, flush_tile


cdef class Cells:
    """For one layout. In a sweep, call `begin`, have the rows added, and call `finish`."""

    cdef:
        CellTable table
        int64_t n_cells
        tuple held, held_by_sweep  # the arrays behind the pointers
    cdef readonly int64_t most_nodes

    def __cinit__(self):
        cdef int index
        for index in range(LOCKS):
            openmp.omp_init_lock(&self.table.locks[index])

    def __dealloc__(self):
        cdef int index
        for index in range(LOCKS):
            openmp.omp_destroy_lock(&self.table.locks[index])

    def __init__(self, layout, cells, most_nodes):
        """`cells` has a row of zeros for each thread."""
        cdef CellTable* table = &self.table
        tiles, places = layout.tiles, layout.by_digit
        tile_starts = np.searchsorted(places["first_cell"], [*tiles["first_cell"], layout.n_cells])
        # Padded, so that threads do not share cache lines.
        unflushed = np.zeros((len(cells), most_nodes + 16), np.int64)
        is_stale = np.zeros(len(tiles) * most_nodes, np.uint8)
        self.held = (tiles, places, tile_starts, cells, unflushed, is_stale)
        self.n_cells, self.most_nodes = layout.n_cells, most_nodes
        table.tiles, table.n_tiles = <Tile*>first_record(tiles, sizeof(Tile)), len(tiles)
        table.placements = <Placement*>first_record(places, sizeof(Placement))
        table.tile_starts = <int64_t*>first_record(tile_starts, 8)
        table.cells, table.thread_words = <int64_t*>first_record(cells, 8), cells.shape[1]
        table.unflushed = <int64_t*>first_record(unflushed, 8)
        table.unflushed_stride, table.n_threads = unflushed.shape[1], len(cells)
        table.is_stale = <uint8_t*>first_record(is_stale, 1)

    @property
    def address(self):
        return <size_t>&self.table

    def start_tree(self, planes, fixed):
        cdef CellTable* table = &self.table
        table.n_planes = planes.width + planes.has_tally
        table.fixed = FixedPoint(fixed.gradient_scale, fixed.hessian_scale, fixed.shift)
        table.plane_words = self.n_cells * (1 if table.fixed.shift else 2)
        table.node_words = table.n_planes * table.plane_words

    def begin(self, nodes, histograms, slots, bint overwrite):
        """Sums of `nodes` go to `histograms[slots]`, replacing what is there if `overwrite`."""
        cdef CellTable* table = &self.table
        if len(nodes) > min(self.most_nodes, table.thread_words // table.node_words):
            raise ValueError("too many nodes for one sweep")
        self.held_by_sweep = (nodes, histograms, slots)
        table.nodes, table.n_nodes = <int32_t*>first_record(nodes, 4), len(nodes)
        table.slots = <int32_t*>first_record(slots, 4)
        table.histograms = <int64_t*>first_record(histograms, 8)
        table.slot_words, table.plane_bins = histograms.strides[0] // 8, histograms.shape[2]
        memset(table.is_stale, overwrite, table.n_tiles * table.n_nodes)

    def finish(self):
        cdef CellTable* table = &self.table
        cdef int64_t task, thread, n_tasks = table.n_tiles * table.n_nodes
        if not has_work(table):
            return
        # Where threads have shared a page, each meets the cells that it has filled itself.
        for task in prange(n_tasks, nogil=True, schedule="static", num_threads=table.n_threads):
            pool(table, task % table.n_nodes, task // table.n_nodes)
        for thread in range(table.n_threads):
            memset(table.unflushed + thread * table.unflushed_stride, 0, 8 * table.n_nodes)


cdef bint has_work(const CellTable* table) noexcept nogil:
    cdef int64_t thread, node
    for node in range(table.n_nodes):
        for thread in range(table.n_threads):
            if table.is_stale[node] or table.unflushed[thread * table.unflushed_stride + node]:
                return True
    return False


cdef void pool(CellTable* table, int64_t node, int64_t tile) noexcept nogil:
    """Adding cells to the first thread's costs less than unpacking them."""
    cdef int64_t thread, plane, n_rows, n_pooled = table.unflushed[node]
    cdef int64_t* pooled
    for thread in range(1, table.n_threads):
        n_rows = table.unflushed[thread * table.unflushed_stride + node]
        if table.fixed.shift and n_pooled + n_rows > MAX_PAGE_ROWS:
            flush_tile(table, thread, node, tile)
        elif n_rows:
            n_pooled += n_rows
            for plane in range(table.n_planes):
                pooled = cells_of(table, 0, node, plane, tile)
                move_cells(
                    cells_of(table, thread, node, plane, tile), pooled,
                    cells_of(table, 0, node, plane, tile + 1) - pooled,
                )
    flush_tile(table, 0, node, tile)
