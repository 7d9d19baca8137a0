# How rows lie in a store. The structs mirror the dtypes in ooboost/store/layout.py.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t


cdef enum:
    MAX_PAGE_ROWS = 65536
    BYTE_CODES = 256
    MAX_TILE_BYTES = 8  # what one load fetches
    LISTED = 4  # the `code_bytes` of the tile that leads to a page's listing; see listing.pxd
    AHEAD = 32  # rows between a prefetch and its use


cdef struct Page:
    uint64_t address
    uint64_t values  # the address of its raw numbers, if the store keeps them; see values.pxd
    int64_t first_row
    int32_t n_rows
    int32_t capacity  # its rows and some padding; a tile takes this many times its row's bytes


# A few bytes of each row, row after row. A page is its tiles, one after another.
cdef struct Tile:
    int32_t start  # the bytes that a row has in the tiles before this one
    int32_t row_bytes
    int32_t code_bytes  # 1, 2 in a tile that has a single code, or LISTED
    int32_t first_cell


# A feature's digit is (code // divisor) % radix, where the code is read from its tile. The digit
# is its bin, apart from `missing`, since levels may have been added after the page was written.
cdef struct Placement:
    Tile tile
    int32_t offset  # of its code in the tile's row, or of its cells among the listing's
    int32_t divisor
    int32_t radix
    int32_t n_codes
    int32_t first_cell  # where its codes start in a node's cells
    int32_t first_bin  # where its bins start in a node's histogram
    int32_t n_bins  # the last is for missing values; 0 if the feature is left out
    int32_t missing  # the digit of a missing value
    int32_t usual  # the digit of a row that has no entry


cdef inline const uint8_t* codes_of(const Page* page, const Tile* tile) noexcept nogil:
    return <const uint8_t*>page.address + <int64_t>tile.start * page.capacity


cdef inline int64_t output_start(
    const Page* page, int64_t output, int64_t n_outputs
) noexcept nogil:
    """Where one output of a page starts in row state that is laid out [page][output][row]."""
    return page.first_row * n_outputs + output * page.n_rows
