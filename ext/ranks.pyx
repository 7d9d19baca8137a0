"""Histograms of scores by class, which stand in for sorting them."""
from libc.stdint cimport int64_t
from rules cimport nearest_integer


# Mirrors BUCKET in ooboost/metrics/curves.py.
cdef struct Bucket:
    double lowest
    double highest
    int64_t negative
    int64_t positive


def fill_buckets(
    const double[::1] scores, const double[::1] negatives, const double[::1] positives,
    const double[::1] scales, const double[::1] lows, const double[::1] highs,
    Bucket[:, ::1] buckets,
):
    """Cuts each range, ends included, into one row of equal buckets. The ranges are sorted.

    A row's negative and positive weight are each rounded at their own scale.
    """
    cdef int64_t row, first, size, half, part, n_parts = buckets.shape[1]
    cdef double score
    cdef Bucket* bucket
    with nogil:
        for row in range(scores.shape[0]):
            score = scores[row]
            first, size = 0, lows.shape[0]
            while size > 1:
                half = size >> 1
                first += half * (score >= lows[first + half])
                size -= half
            if not (lows[first] <= score <= highs[first]):
                continue
            part = <int64_t>((score - lows[first]) / (highs[first] - lows[first]) * n_parts)
            bucket = &buckets[first, min(n_parts - 1, part)]
            bucket.negative += nearest_integer(negatives[row] * scales[0])
            bucket.positive += nearest_integer(positives[row] * scales[1])
            bucket.lowest = min(bucket.lowest, score)
            bucket.highest = max(bucket.highest, score)
