# Each thread's cells for the nodes of one sweep, and the way from those into the histograms.
#
# A node is a position in the sweep. It has a plane of cells for each output of the tree, and
# perhaps one more for a tally.
cimport openmp
from cells cimport WIDE_CODES, FixedPoint, Lookahead, Run, add_rows, unpack_features
from libc.stdint cimport int32_t, int64_t, uint8_t
from pages cimport BYTE_CODES, MAX_PAGE_ROWS, Placement, Tile


cdef enum:
    LOCKS = 61


cdef struct CellTable:
    const Tile* tiles
    int64_t n_tiles
    const Placement* placements  # tile after tile, from a code's highest digit down
    const int64_t* tile_starts  # among the placements
    int n_threads
    int64_t* cells  # all zeros between sweeps
    int64_t thread_words
    int64_t node_words
    int64_t plane_words
    int64_t n_planes
    FixedPoint fixed
    const int32_t* nodes
    int64_t n_nodes
    int64_t* histograms
    const int32_t* slots
    int64_t slot_words
    int64_t plane_bins
    int64_t* unflushed  # the rows in the cells, as [thread, node]
    int64_t unflushed_stride
    uint8_t* is_stale  # whether a histogram has yet to be cleared, as [tile, node]
    openmp.omp_lock_t[LOCKS] locks


cdef inline int64_t* cells_of(
    const CellTable* table, int64_t thread, int64_t node, int64_t plane, int64_t tile
) noexcept nogil:
    """A tile's cells end where the next one's start."""
    cdef int64_t* cells = table.cells + thread * table.thread_words + node * table.node_words
    if tile == table.n_tiles:
        return cells + (plane + 1) * table.plane_words
    return cells + plane * table.plane_words + (
        <int64_t>table.tiles[tile].first_cell << (table.fixed.shift == 0)
    )


cdef inline void add_codes_to(
    Run* run, const Tile* tile, Lookahead* ahead
) noexcept nogil:
    """Adds all the codes of a tile, in as many passes as its cells call for. It uses `run` up."""
    cdef int64_t n_left = tile.row_bytes if tile.code_bytes == 1 else 0
    while True:
        run.n_codes = min(n_left, WIDE_CODES) if run.wide else n_left
        add_rows(run, ahead)
        n_left -= run.n_codes
        if n_left == 0:
            return
        run.codes += run.n_codes
        run.cells += (run.n_codes * BYTE_CODES) << run.wide


cdef inline void flush_tile(
    CellTable* table, int64_t thread, int64_t node, int64_t tile
) noexcept nogil:
    cdef const Placement* places = table.placements + table.tile_starts[tile]
    cdef int64_t plane, n_features = table.tile_starts[tile + 1] - table.tile_starts[tile]
    cdef int64_t* histogram = table.histograms + table.slots[node] * table.slot_words
    cdef uint8_t* is_stale = table.is_stale + tile * table.n_nodes + node
    for plane in range(table.n_planes):
        unpack_features(
            cells_of(table, thread, node, plane, 0), places, n_features, table.fixed.shift,
            is_stale[0], histogram,
        )
        histogram += 2 * table.plane_bins
    is_stale[0] = False


cdef inline void make_room(
    CellTable* table, int64_t thread, int64_t node, int64_t n_rows
) noexcept nogil:
    """A narrow cell has room for one full page of rows."""
    cdef int64_t* unflushed = table.unflushed + thread * table.unflushed_stride + node
    cdef openmp.omp_lock_t* lock
    cdef int64_t tile
    if table.fixed.shift and unflushed[0] + n_rows > MAX_PAGE_ROWS:
        # Threads that flush the same node follow one another through its tiles.
        for tile in range(table.n_tiles):
            lock = &table.locks[(node * table.n_tiles + tile) % LOCKS]
            openmp.omp_set_lock(lock)
            flush_tile(table, thread, node, tile)
            openmp.omp_unset_lock(lock)
        unflushed[0] = 0
    unflushed[0] += n_rows
