"""Computes each row's gradient and hessian, and the spread of their sizes."""
import numpy as np

from cpu cimport dispatched, inlined
from cython.parallel cimport prange, threadid
from libc.float cimport FLT_MIN
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from losses cimport (
    BLOCK,
    CUSTOM,
    MEANS,
    MOST_TIMES,
    VOTES,
    Rows,
    Softmax,
    derive,
    part_of,
    rows_in,
    times_drawn,
    weigh,
)
from pages cimport Page, output_start
from records cimport first_record
from rules cimport draw, draw_share, exp


# The columns of a spread, as ooboost/growing/fixed_point.py reads them. The first two are the
# bits of float32 magnitudes, which sort like the numbers. All are over nonzero values.
cdef enum:
    HIGHEST, NEGATED_LOWEST, COUNT, EXPONENT_SUM, EXPONENT_SQUARES, SPREAD_SIZE


# See Recipe and Sample in ooboost/growing/shard.py.
cdef struct Recipe:
    int rule
    double setting
    double positive_weight
    bint is_first_order
    const double* centers
    uint64_t key
    int64_t n_before  # rows that other shards have, which draws count too
    const double* chances
    int most_times  # 0 where no row is drawn uniformly
    double sure_size
    double hessian_worth
    const uint8_t* parts  # NULL without a fold; see Fold in ooboost/blocks.py
    uint8_t held
    uint8_t stop


def compute_gradients(
    recipe, sample, page_records, int64_t n_outputs, margins, labels, weights,
    float[::1] gradients, int n_threads, parts=None, fold=None, int64_t n_before=0,
):
    """Writes (gradient, hessian) pairs. Returns spreads, as [thread, output, which, column].

    A hessian is 0 only for a row that the sample or the fold leaves out.
    """
    spreads = np.zeros((n_threads, n_outputs + 2, 2, SPREAD_SIZE), np.int64)  # 2: no shared line
    spreads[..., NEGATED_LOWEST] = -0x7fffffff
    cdef int64_t[:, :, :, ::1] view = spreads
    cdef Rows rows = rows_in(margins, labels, weights)
    cdef int64_t blocks_a_page = 0, n_pages = len(page_records), task, start
    cdef const Page* pages = <Page*>first_record(page_records, sizeof(Page))
    cdef const Page* page
    chances = sample.chances
    cdef Recipe job = Recipe(
        recipe.rule, recipe.setting, recipe.positive_weight, recipe.is_first_order,
        NULL, draw(sample.key, 0), n_before, <double*>first_record(chances, 8),
        len(chances) * (sample.is_partial and not sample.sure_size), sample.sure_size,
        sample.hessian_worth, NULL, 0, 0,
    )
    if fold is not None:
        job.parts, job.held, job.stop = <uint8_t*>first_record(parts, 1), fold.held, fold.stop
    if recipe.centers is not None:
        job.centers = <double*>first_record(recipe.centers, 8)
    for task in range(n_pages):
        blocks_a_page = max(blocks_a_page, (pages[task].n_rows + BLOCK - 1) // BLOCK)
    for task in prange(
        n_pages * blocks_a_page, nogil=True, schedule="static", num_threads=n_threads
    ):
        page = &pages[task // blocks_a_page]
        start = task % blocks_a_page * BLOCK
        if start < page.n_rows:
            compute_block(
                &job, part_of(rows_of_page(rows, page, n_outputs), start, BLOCK),
                page.first_row + start, &gradients[2 * (output_start(page, 0, n_outputs) + start)],
                &view[threadid(), 0, 0, 0],
            )
    return spreads[:, :n_outputs]


cdef inline Rows rows_of_page(Rows rows, const Page* page, int64_t n_outputs) noexcept nogil:
    cdef Rows own = part_of(rows, page.first_row, page.n_rows)
    own.margins = rows.margins + output_start(page, 0, n_outputs)
    own.stride, own.n_outputs = page.n_rows, n_outputs
    return own


cdef dispatched compute_block(
    const Recipe* job, Rows rows, int64_t first_row, float* pairs, int64_t* spreads
) noexcept nogil:
    cdef double[BLOCK] gradient, hessian, weights
    cdef Softmax sums
    cdef int64_t row, output, size = rows.size
    cdef double[MOST_TIMES] chances
    cdef uint64_t key = job.key
    if job.most_times or job.positive_weight != 1 or job.rule == VOTES or job.parts != NULL:
        weigh(&rows, job.positive_weight, weights)
    if job.parts != NULL:
        mask(job.parts + first_row, job.held, job.stop, size, weights)
    first_row += job.n_before
    for row in range(job.most_times):
        chances[row] = job.chances[row]
    if job.most_times > 1:
        for row in range(size):
            weights[row] *= times_drawn(draw_share(key, first_row + row), chances, MOST_TIMES)
    elif job.most_times:
        for row in range(size):
            weights[row] *= times_drawn(draw_share(key, first_row + row), chances, 1)
    if job.rule == VOTES:
        weigh_by_votes(&rows, job.setting, weights)
    for output in range(rows.n_outputs):
        if job.rule == CUSTOM:
            for row in range(size):
                gradient[row], hessian[row] = pairs[2 * row], max(FLT_MIN, pairs[2 * row + 1])
        elif job.rule == MEANS or job.rule == VOTES:
            differ_from(&rows, output, job.centers[output], gradient)
        else:
            derive(job.rule, job.setting, &rows, output, &sums, gradient, hessian)
        for row in range(size if job.is_first_order else 0):
            hessian[row] = 1
        store(gradient, hessian, rows.weights, size, pairs, NULL if job.sure_size else spreads)
        pairs += 2 * rows.stride
        spreads += 2 * SPREAD_SIZE
    if job.sure_size:
        draw_by_size(
            job, &rows, first_row, pairs - 2 * rows.stride * rows.n_outputs,
            spreads - 2 * SPREAD_SIZE * rows.n_outputs,
        )


cdef inline inlined mask(
    const uint8_t* parts, int32_t held, int32_t stop, int64_t size, double* weights
) noexcept nogil:
    cdef int32_t[BLOCK] is_trained
    cdef int64_t row
    for row in range(size):
        is_trained[row] = (parts[row] != held) & (parts[row] < stop)
    for row in range(size):
        weights[row] *= is_trained[row]


cdef inline inlined draw_by_size(
    const Recipe* job, const Rows* rows, int64_t first_row, float* pairs, int64_t* spreads
) noexcept nogil:
    cdef double[BLOCK] gradient, hessian, weights
    cdef double sure = job.sure_size, worth = job.hessian_worth
    cdef int64_t row, output, size = rows.size
    cdef uint64_t key = job.key
    cdef float* own
    for row in range(size):
        weights[row] = 0
    for output in range(rows.n_outputs):
        own = pairs + 2 * rows.stride * output
        for row in range(size):
            gradient[row], hessian[row] = own[2 * row], worth * own[2 * row + 1]
            weights[row] += gradient[row] * gradient[row] + hessian[row] * hessian[row]
    for row in range(size):
        weights[row] = max(1.0, sure / sqrt(weights[row]))
        weights[row] = weights[row] if draw_share(key, first_row + row) * weights[row] < 1 else 0.0
    for output in range(rows.n_outputs):
        own = pairs + 2 * rows.stride * output
        for row in range(size):
            gradient[row], hessian[row] = own[2 * row], own[2 * row + 1]
        store(gradient, hessian, weights, size, own, spreads + 2 * SPREAD_SIZE * output)


cdef inline inlined weigh_by_votes(const Rows* rows, double least, double* weights) noexcept nogil:
    """AdaBoost's weights, which fall with the votes for a row's class. The highest is 1."""
    cdef double[BLOCK] votes
    cdef int64_t row
    for row in range(rows.size):
        if rows.n_outputs == 1:
            votes[row] = rows.margins[row] * (rows.labels[row] - 0.5)
        else:
            votes[row] = rows.margins[<int64_t>rows.labels[row] * rows.stride + row]
    for row in range(rows.size):
        weights[row] *= exp(least - votes[row])


cdef inline inlined differ_from(
    const Rows* rows, int64_t output, double center, double* gradient
) noexcept nogil:
    """With several outputs, each one's label is whether the row has its class."""
    cdef int64_t row
    for row in range(rows.size):
        if rows.n_outputs == 1:
            gradient[row] = center - rows.labels[row]
        else:
            gradient[row] = center - (1.0 if rows.labels[row] == output else 0.0)


cdef union Single:
    float value
    int32_t bits


cdef inline inlined store(
    double* gradient, double* hessian, const double* weights, int64_t size, float* pairs,
    int64_t* spreads,
) noexcept nogil:
    cdef Single[BLOCK] short_gradient, short_hessian
    cdef int64_t row
    if weights != NULL:
        for row in range(size):
            gradient[row] *= weights[row]
            hessian[row] = max(hessian[row] * weights[row], FLT_MIN) if weights[row] else 0.0
    for row in range(size):
        short_gradient[row].value = pairs[2 * row] = <float>gradient[row]
        short_hessian[row].value = pairs[2 * row + 1] = <float>hessian[row]
    if spreads != NULL:
        widen_spread(short_gradient, size, spreads)
        widen_spread(short_hessian, size, spreads + SPREAD_SIZE)


cdef inline inlined widen_spread(
    const Single* values, int64_t size, int64_t* spread
) noexcept nogil:
    cdef uint32_t magnitude, exponent, is_counted, highest = 0, below_lowest = 0x7ffffffe, one = 1
    cdef uint32_t count = 0, total = 0, squares = 0
    cdef int64_t row
    for row in range(size):
        magnitude = values[row].bits & 0x7fffffff
        highest = max(highest, magnitude)
        below_lowest = min(below_lowest, magnitude - one)  # 0 wraps round, and is left out.
        # A hessian at its floor stands for 0, and says nothing of the precision that is needed.
        is_counted = min(magnitude >> 24, one)
        exponent = (magnitude >> 23) * is_counted
        count += is_counted
        total += exponent
        squares += exponent * exponent
    spread[HIGHEST] = max(spread[HIGHEST], <int64_t>highest)
    spread[NEGATED_LOWEST] = max(spread[NEGATED_LOWEST], -1 - <int64_t>below_lowest)
    spread[COUNT] += count
    spread[EXPONENT_SUM] += total
    spread[EXPONENT_SQUARES] += squares
