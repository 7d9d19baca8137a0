"""Finds features that say nearly the same, from random projections of their bins.

Each sweep draws a number for every row, and adds those up by bin. Features that rank or group the
rows alike then have sums that move together from sweep to sweep, so no two are ever compared row
by row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Floats
from ooboost.boosting.job import Job
from ooboost.boosting.site import sum_store
from ooboost.draws import Purpose, draw_key
from ooboost.errors import ParameterError
from ooboost.store.bins import Bins

# With this many, 1 less a correlation is known to about a fifth.
_N_SWEEPS = 64
_DRAWS_VARIANCE = 2.0**32 / 12
_LEAST_LENGTH, _LEAST_ROWS_A_GROUP = 1e-3, 5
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
    sweeps = sum_store(job.store, job.site, keys)
    projected = np.stack([_project(bins, *sums) for sums in sweeps], axis=-1)
    lengths = np.linalg.norm(projected, axis=-1)
    is_flat = lengths < _LEAST_LENGTH
    projected *= (~is_flat / np.maximum(_LEAST_LENGTH, lengths))[..., None]
    is_numeric, is_original = bins.is_categorical == 0, ~is_flat.all(axis=0)
    originals: dict[int, int] = {}
    for at in np.flatnonzero(is_original)[1:].tolist():
        alike = np.abs(np.einsum("vfk,vk->vf", projected[:, :at], projected[:, at]))
        by_order = np.where(is_flat[:-1, :at] & is_flat[:-1, at, None], 1, alike[:-1]).min(axis=0)
        best = np.where(is_numeric[:at] & is_numeric[at], by_order, alike[-1]) * is_original[:at]
        if best.max() > job.params.max_correlation:
            originals[at], is_original[at] = int(best.argmax()), False
    return originals


def _project(bins: Bins, sums: NDArray[np.int64], counts: NDArray[np.int64]) -> Floats:
    """Four views of each feature. Numbers must agree in the first three, and levels in the last.

    They are its gaps, its ranks, its ranks without a value that most rows have, and its grouping.
    One correlation over all the rows would be ruled by shared gaps or shared zeros.
    """
    firsts, lasts = bins.starts[:-1], bins.starts[1:] - 1

    def totals(values: NDArray[Any]) -> NDArray[Any]:
        """Of each bin's feature."""
        return np.repeat(np.add.reduceat(values, firsts), bins.counts)

    def along_ranks(own: NDArray[np.int64]) -> Floats:
        below = np.cumsum(own) - own
        ranks = below - np.repeat(below[firsts], bins.counts) + (own - totals(own)) / 2
        return np.add.reduceat(ranks * sums * (own > 0), firsts)

    n_rows, present = counts[: bins.counts[0]].sum(), counts.copy()
    present[lasts] = 0
    centered = sums - counts * (sums[: bins.counts[0]].sum() / n_rows)
    squares = np.add.reduceat(centered**2 / np.maximum(1, counts), firsts) / _DRAWS_VARIANCE
    freedom = np.add.reduceat(counts > 0, firsts, dtype=int) - 1
    # Any two features with a bin for each row group the rows alike.
    is_grouped = n_rows - np.maximum.reduceat(counts, firsts) >= _LEAST_ROWS_A_GROUP * freedom
    unusual = present * (2 * present <= totals(present))
    grouping = (squares - freedom) * is_grouped
    return np.stack([centered[lasts], along_ranks(present), along_ranks(unusual), grouping])
