# What becomes of a page's rows once each one's leaf is known.
from cpu cimport claim
from libc.stdint cimport int32_t, int64_t, uint16_t
from pages cimport Page, output_start
from records cimport first_record


ctypedef fused Leaf:
    uint16_t
    int32_t


# `values` is [node, part], and goes to the margins. Or it has each leaf's number, which goes over
# the gradients, as refits.pyx reads them. One of `margins` and `marks` is NULL.
cdef struct Outcome:
    const double* values
    int64_t width
    double* margins
    int32_t* marks
    int64_t n_outputs


cdef inline Outcome outcome_of(values, rows, bint marks) except *:
    """The caller keeps the arrays alive."""
    cdef Outcome outcome = Outcome(
        <double*>first_record(values, 8), values.shape[1], NULL, NULL, rows.n_outputs
    )
    if marks:
        outcome.marks = <int32_t*>first_record(rows.gradients, 4)
    else:
        outcome.margins = <double*>first_record(rows.margins, 8)
    return outcome


cdef inline void settle_rows(
    const Outcome* outcome, const Page* page, int64_t output, const Leaf* leaf_of, int64_t start,
    int64_t stop,
) noexcept nogil:
    cdef int64_t part, row, width = outcome.width
    cdef const double* values = outcome.values
    cdef double* margins
    cdef int32_t* marks
    if outcome.marks != NULL:
        marks = outcome.marks + 2 * output_start(page, output, outcome.n_outputs)
        claim(marks + 2 * start, 8 * (stop - start))
        for row in range(start, stop):
            # A row that was not drawn has a hessian of 0.
            marks[2 * row] = <int32_t>values[leaf_of[row]] ^ -<int32_t>(marks[2 * row + 1] == 0)
        return
    for part in range(width):
        margins = outcome.margins + output_start(page, output + part, outcome.n_outputs)
        claim(margins + start, 8 * (stop - start))
        for row in range(start, stop):
            margins[row] += values[leaf_of[row] * width + part]
