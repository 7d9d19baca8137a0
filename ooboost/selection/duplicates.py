"""Finds features that say nearly the same, from random projections of their bins.

Each sweep draws a number for every row, and adds those up by bin. Features that rank or group the
rows alike then have sums that move together from sweep to sweep, so no two are ever compared row
by row.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.boosting.job import Job
from ooboost.boosting.plan import sum_store
from ooboost.draws import Purpose, draw_key
from ooboost.errors import ParameterError
from ooboost.store.bins import Bins

# With this many, 1 less a correlation is known to about a fifth.
_N_SWEEPS = 64
_DRAWS_VARIANCE = 2.0**32 / 12
MOST_FEATURES = 20_000


def find_duplicates(job: Job) -> dict[int, int]:
    """For each duplicate, the earlier feature that it repeats."""
    bins = job.store.bins
    if len(bins.counts) > MOST_FEATURES:
        raise ParameterError(
            f"Duplicates are sought among at most {MOST_FEATURES:,} features, and there are "
            f"{len(bins.counts):,}. Let steps have unused, or not have duplicates."
        )
    keys = (draw_key(job.params.seed, Purpose.SKETCHES, each) for each in range(_N_SWEEPS))
    sweeps = sum_store(job.store, job.resources, keys)
    ranks, gaps, groups = np.stack([_project(bins, *sums) for sums in sweeps], axis=-1)
    lengths = _lengths(np.hstack([ranks, gaps]))
    ranks, gaps, groups = ranks / lengths, gaps / lengths, groups / _lengths(groups)
    originals: dict[int, int] = {}
    is_original = np.ones(len(ranks), bool)
    for at in range(1, len(ranks)):
        by_rank = np.abs(ranks[:at] @ ranks[at]) + gaps[:at] @ gaps[at]
        alike = np.maximum(by_rank, groups[:at] @ groups[at]) * is_original[:at]
        if alike.max() > job.params.max_correlation:
            originals[at], is_original[at] = int(alike.argmax()), False
    return originals


def _lengths(vectors: Floats) -> Floats:
    return np.maximum(1e-6, np.linalg.norm(vectors, axis=1, keepdims=True))


def _project(bins: Bins, sums: NDArray[np.int64], counts: NDArray[np.int64]) -> Floats:
    """For each feature: along its ranks, along its missing values, and onto all its bins."""
    firsts, lasts = bins.starts[:-1], bins.starts[1:] - 1
    n_rows = counts[: bins.counts[0]].sum()
    centered = sums - counts * (sums[: bins.counts[0]].sum() / n_rows)
    middles = np.cumsum(counts) % n_rows - counts / 2
    middles[middles < 0] += n_rows
    ranks = (middles - np.repeat((n_rows - counts[lasts]) / 2, bins.counts)) / n_rows
    ranks[lasts] = 0
    is_numeric = bins.is_categorical == 0
    by_rank = np.add.reduceat(ranks * centered, firsts) * is_numeric
    squares = centered**2 / np.maximum(1, counts) / _DRAWS_VARIANCE
    freedom = np.add.reduceat(counts > 0, firsts, dtype=int) - 1
    return np.stack(
        [by_rank, centered[lasts] * is_numeric, np.add.reduceat(squares, firsts) - freedom]
    )
