# Where a page's row state lies, for the tree that is being grown.
from libc.stdint cimport int32_t, int64_t, uint16_t
from pages cimport Page, output_start
from records cimport first_record


cdef struct State:
    uint16_t* order  # or for streamed sweeps, each row's node
    float* gradients
    int32_t* rounded  # the tree's own gradients, as narrow cells take them
    int64_t n_outputs
    int64_t output
    int64_t width
    bint is_sampled


cdef inline State state_of(rows, planes) except *:
    """The caller keeps the rows alive."""
    return State(
        <uint16_t*>first_record(rows.order, 2), <float*>first_record(rows.gradients, 4),
        <int32_t*>first_record(rows.rounded, 4), rows.n_outputs, planes.output, planes.width,
        planes.is_sampled,
    )


cdef inline float* pairs_of(const State* state, const Page* page, int64_t plane) noexcept nogil:
    return state.gradients + 2 * output_start(page, state.output + plane, state.n_outputs)


cdef inline int32_t* rounded_of(const State* state, const Page* page, int64_t plane) noexcept nogil:
    return state.rounded + output_start(page, plane, state.width)
