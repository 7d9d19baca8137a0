"""Copies the rows that a sample has drawn into pages of their own."""
from cpu cimport dispatched, prefetch_far
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy
from pages cimport Page, Tile, codes_of
from records cimport first_record
from state cimport State, pairs_of, state_of
from turns cimport BLOCK


cdef inline bint is_drawn(const float* pairs, int64_t row) noexcept nogil:
    return (<const int32_t*>pairs)[2 * row + 1] != 0


def count_drawn(page_records, rows, planes, int64_t[::1] counts, int n_threads):
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef State state = state_of(rows, planes)
    cdef int64_t index
    for index in prange(counts.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        count_hessians(pairs_of(&state, pages + index, 0), pages[index].n_rows, &counts[index])


cdef dispatched count_hessians(const float* pairs, int64_t n_rows, int64_t* count) noexcept nogil:
    cdef int32_t total = 0
    cdef int64_t row
    for row in range(n_rows):
        total += is_drawn(pairs, row)
    count[0] = total


def copy_drawn(
    page_records, rows, planes, tile_records, target_records, float[::1] gradients, int n_threads
):
    """Each page has a target, of as many rows as it has drawn. `gradients` gets theirs."""
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef const Page* targets = <Page*>first_record(target_records, sizeof(Page))
    cdef const Tile* tiles = <Tile*>first_record(tile_records, sizeof(Tile))
    cdef State state = state_of(rows, planes)
    cdef int64_t index, n_pages = len(page_records), n_tiles = len(tile_records)
    for index in prange(n_pages, nogil=True, schedule="dynamic", num_threads=n_threads):
        copy_page(
            pages + index, pairs_of(&state, pages + index, 0), tiles, n_tiles, targets + index,
            <int64_t*>&gradients[0] + targets[index].first_row,
        )


cdef void copy_page(
    const Page* page, const float* pairs, const Tile* tiles, int64_t n_tiles, const Page* target,
    int64_t* target_pairs,
) noexcept nogil:
    cdef uint16_t[BLOCK] rows
    cdef int64_t row, index, tile, size, step, start = 0, n_copied = 0
    cdef const uint8_t* codes
    cdef uint8_t* copies
    while start < page.n_rows:
        size = 0
        for row in range(start, min(page.n_rows, start + BLOCK)):
            rows[size] = row
            size += is_drawn(pairs, row)
        for index in range(size):
            target_pairs[n_copied + index] = (<const int64_t*>pairs)[rows[index]]
        for tile in range(n_tiles):
            codes, step = codes_of(page, tiles + tile), tiles[tile].row_bytes
            copies = <uint8_t*>codes_of(target, tiles + tile) + n_copied * step
            for index in range(size):
                prefetch_far(codes + step * (rows[index] + BLOCK))
                # The next row cuts this word short.
                memcpy(copies + step * index, codes + step * rows[index], 8)
        start, n_copied = start + BLOCK, n_copied + size
