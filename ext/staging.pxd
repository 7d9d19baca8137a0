# Copies rows aside by node, until a node has enough to pay for bringing its cells into cache.
#
# A staged row has a word for its gradients as they are stored, and then a word for each tile.
from cells cimport LINE, STEP, Lookahead, Run, gather, make_tallies
from cpu cimport dispatched, inlined, prefetch
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy
from pages cimport Page, Tile, codes_of
from summing cimport CellTable, add_codes_to, cells_of, make_room
from turns cimport BLOCK, MOST_NODES


cdef enum:
    ENOUGH_ROWS = 1024
    STAGED_ROWS = ENOUGH_ROWS + BLOCK + 1  # odd, to keep the nodes on different cache sets
    MOST_TILES = 9  # With more, copying them costs more than it saves.
    GROUP = 5  # words that are copied in one go
    WRITTEN_AHEAD = 256
    GATHERED_ROWS = 512  # whose offsets must fit 16 bits
    BYTES_AHEAD = 300000  # of a page, that may wait in cache to be used


cdef struct Shelf:
    uint8_t* end
    uint8_t* enough  # the end at which it is drained


# Where one word of each staged row comes from.
cdef struct Part:
    const uint8_t* start
    int64_t step


# One thread's.
cdef struct Stage:
    Shelf[MOST_NODES] shelves
    int32_t[BLOCK] full
    int64_t n_full
    int64_t row_bytes
    Part[MOST_TILES + 1] parts
    # The page's rows that are next in line, of which those before `n_fetched` are on their way.
    int64_t n_passed
    int64_t n_fetched
    int64_t n_rows
    uint16_t[GATHERED_ROWS] offsets
    int64_t[2 * STAGED_ROWS] values


cdef inline void set_stage(Stage* stage, const CellTable* table, uint8_t* memory) noexcept nogil:
    cdef int64_t index
    stage.row_bytes = 8 * (1 + table.n_tiles)
    for index in range(table.n_nodes):
        stage.shelves[table.nodes[index]] = Shelf(memory, memory + ENOUGH_ROWS * stage.row_bytes)
        memory += STAGED_ROWS * stage.row_bytes
    for index in range(GATHERED_ROWS):
        stage.offsets[index] = index * stage.row_bytes // (4 if table.fixed.shift else 8)


cdef inline void aim_stage(
    Stage* stage, const CellTable* table, const Page* page, const float* pairs,
    const int32_t* rounded,
) noexcept nogil:
    cdef const Tile* tile
    cdef int64_t index
    stage.parts[0] = Part(<const uint8_t*>rounded, 4)
    if table.fixed.shift == 0:
        stage.parts[0] = Part(<const uint8_t*>pairs, 8)
    for index in range(table.n_tiles):
        tile = table.tiles + index
        stage.parts[1 + index] = Part(codes_of(page, tile), tile.row_bytes)
    stage.n_passed, stage.n_fetched, stage.n_rows = 0, 0, page.n_rows


cdef inline inlined copy_words(
    const Part* parts, int n_parts, int64_t row, uint8_t* target
) noexcept nogil:
    cdef int64_t[GROUP] words
    cdef int64_t part
    for part in range(n_parts):
        words[part] = (<const int64_t*>(parts[part].start + row * parts[part].step))[0]
    for part in range(n_parts):
        (<int64_t*>target)[part] = words[part]


cdef inline inlined shelve_as(
    Stage* stage, int n_first, const uint16_t* places, const uint16_t* rows, int64_t n_rows
) noexcept nogil:
    """It copies that many words, and then whole groups."""
    cdef int64_t index, row, done, row_bytes = stage.row_bytes, n_parts = row_bytes // 8
    cdef Part[GROUP] first
    cdef Shelf* shelf
    cdef uint8_t* target
    memcpy(first, stage.parts, sizeof(first))
    for index in range(n_rows):
        row = rows[index]
        shelf = <Shelf*>(<int64_t*>stage.shelves + places[row] - 1)  # A wanted row's place is odd.
        target = shelf.end
        shelf.end = target + row_bytes
        prefetch(target + WRITTEN_AHEAD)
        copy_words(first, n_first, row, target)
        done = n_first
        while done < n_parts:
            prefetch(target + 8 * done + WRITTEN_AHEAD)
            copy_words(stage.parts + done, GROUP, row, target + 8 * done)
            done += GROUP
        if target == shelf.enough:
            stage.full[stage.n_full] = shelf - stage.shelves
            stage.n_full += 1


cdef inline dispatched shelve_rows(
    Stage* stage, const uint16_t* places, const uint16_t* rows, int64_t n_rows
) noexcept nogil:
    """Copies the rows to their nodes' shelves, and lists the nodes that now have enough."""
    cdef int64_t n_first = stage.row_bytes // 8 % GROUP
    stage.n_full = 0
    if n_first == 1:
        shelve_as(stage, 1, places, rows, n_rows)
    elif n_first == 2:
        shelve_as(stage, 2, places, rows, n_rows)
    elif n_first == 3:
        shelve_as(stage, 3, places, rows, n_rows)
    elif n_first == 4:
        shelve_as(stage, 4, places, rows, n_rows)
    else:
        shelve_as(stage, GROUP, places, rows, n_rows)


cdef inline int64_t drain(
    Stage* stage, CellTable* table, int64_t thread, int64_t position
) noexcept nogil:
    """Adds a node's rows to its cells, and returns their number.

    Adding waits on no memory, so this is the time to fetch the page's next rows.
    """
    cdef Shelf* shelf = stage.shelves + table.nodes[position]
    cdef uint8_t* staged = shelf.enough - ENOUGH_ROWS * stage.row_bytes
    cdef int64_t plane, tile, start = 0, n_rows = (shelf.end - staged) // stage.row_bytes
    cdef int64_t first = max(stage.n_passed, stage.n_fetched)
    cdef int64_t stop = min(stage.n_rows, stage.n_passed + BYTES_AHEAD // stage.row_bytes)
    cdef int wide = table.fixed.shift == 0
    cdef Lookahead ahead = Lookahead(NULL, NULL, 0, NULL, NULL)
    cdef const Part* part
    cdef uint8_t* at
    cdef Run run
    stage.n_fetched = stop = max(first, min(stop, first + 5 * n_rows))
    while start < n_rows:
        at = staged + start * stage.row_bytes
        gather(
            <float*>at, <int32_t*>at, stage.offsets, min(GATHERED_ROWS, n_rows - start),
            table.fixed, stage.values + (start << wide),
        )
        start += GATHERED_ROWS
    make_room(table, thread, position, n_rows)
    for plane in range(table.n_planes):
        if plane:
            make_tallies(stage.values, n_rows, table.fixed.shift)
        for tile in range(table.n_tiles):
            part = stage.parts + 1 + tile
            run = Run(
                staged + 8 + 8 * tile, stage.row_bytes, 0, wide, NULL,
                &stage.values[0], n_rows, cells_of(table, thread, position, plane, tile),
            )
            if plane == 0 and first < stop:
                ahead.codes = part.start + first * part.step
                ahead.codes_end = part.start + stop * part.step
                ahead.code_lines = (stop - first) * part.step * STEP // (LINE * n_rows) + 1
            if table.n_nodes > 8 and tile + 1 < table.n_tiles:
                ahead.cells = <const uint8_t*>cells_of(table, thread, position, plane, tile + 1)
                ahead.cells_end = <const uint8_t*>cells_of(table, thread, position, plane, tile + 2)
            add_codes_to(&run, table.tiles + tile, &ahead)
    shelf.end = staged
    return n_rows
