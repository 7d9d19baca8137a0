"""The last sweep of a tree: finds each row's leaf, and adds its value to the row's margin."""
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t
from pages cimport MAX_PAGE_ROWS, Page, output_start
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


cdef struct Scratch:
    int32_t[MAX_PAGE_ROWS] leaf_of
    PartitionScratch partition


cdef struct Job:
    const Route* routes
    int64_t n_routes
    const int32_t* leaves
    int64_t n_leaves
    const uint8_t* kinds
    const double* values


# What a node is to this sweep. Twins are the two leaves of a route that is yet to be applied.
cdef enum:
    INNER, LEAF, TWIN


def add_leaf_values(
    const Page[::1] pages, Span[:, ::1] spans, const Route[::1] routes, const int32_t[::1] leaves,
    const double[::1] values, uint16_t[::1] order, double[::1] margins, int64_t output,
    int64_t n_outputs, uint8_t[:, ::1] scratch,
):
    """Applies `routes`, parents first, and then adds `values[leaf]` to each row."""
    cdef uint8_t[::1] kinds = bytearray(values.shape[0])
    cdef int64_t index, left
    for index in range(leaves.shape[0]):
        kinds[leaves[index]] = LEAF
    for index in range(routes.shape[0]):
        left = routes[index].left
        if kinds[left] == LEAF and kinds[left + 1] == LEAF:
            kinds[left] = kinds[left + 1] = TWIN
    cdef Job job
    job.routes, job.n_routes = &routes[0] if routes.shape[0] else NULL, routes.shape[0]
    job.leaves, job.n_leaves = &leaves[0], leaves.shape[0]
    job.kinds, job.values = &kinds[0], &values[0]
    if scratch.shape[1] < <Py_ssize_t>sizeof(Scratch):
        raise ValueError("the scratch space is too small")
    for index in prange(
        pages.shape[0], nogil=True, schedule="static", num_threads=scratch.shape[0]
    ):
        update_page(
            &job, &pages[index], &spans[index, 0], &order[pages[index].first_row],
            &margins[output_start(&pages[index], output, n_outputs)],
            <Scratch*>&scratch[threadid(), 0],
        )


cdef void update_page(
    const Job* job, const Page* page, Span* spans, uint16_t* order, double* margins,
    Scratch* scratch,
) noexcept nogil:
    cdef const Route* route
    cdef int64_t index, row
    cdef int32_t leaf
    cdef int32_t* leaf_of = scratch.leaf_of
    cdef const double* values = job.values
    if job.kinds[0] == LEAF or (job.n_routes and job.routes[0].node == 0):
        reset_order(page, order, spans)
    for index in range(job.n_routes):
        route = &job.routes[index]
        if job.kinds[route.left] == TWIN:
            mark_twins(page, route, order, spans, scratch)
        else:
            partition(page, route, order, spans, &scratch.partition)
    for index in range(job.n_leaves):
        leaf = job.leaves[index]
        if job.kinds[leaf] == LEAF:
            for row in range(spans[leaf].start, spans[leaf].stop):
                leaf_of[order[row]] = leaf
    # Going through leaf_of lets the margins, which are larger and not in cache, stream in order.
    for row in range(page.n_rows):
        margins[row] += values[leaf_of[row]]


cdef void mark_twins(
    const Page* page, const Route* route, const uint16_t* order, Span* spans, Scratch* scratch
) noexcept nogil:
    """Their rows are counted but not moved, since nothing will ask for them again."""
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
