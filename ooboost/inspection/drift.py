"""Measures how far data has moved from a reference, feature by feature."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooboost.inspection.reports import ColumnDrift, Drift
from ooboost.inspection.scanning import Counts, count_table
from ooboost.model.profile import Profile
from ooboost.readers.names import matching_names
from ooboost.resources import Resources
from ooboost.schema import Feature, Missing
from ooboost.store.bins import Bins
from ooboost.store.roles import Table

# Bins in which the smaller data set would have fewer rows than this are pooled.
_LEAST_ROWS = 10


class Reference(NamedTuple):
    name: str
    features: Sequence[Feature]
    missing: Missing
    profile: Profile


def measure_drift(reference: Reference, table: Table, resources: Resources) -> Drift:
    source, profile = table.source, reference.profile
    bins = Bins(reference.features, profile.cuts, profile.cut_counts)
    before = np.split(profile.counts, bins.starts[1:-1])
    n_before = int(before[0].sum())
    is_present = np.array(
        [
            source.label is not None or bool(matching_names(f.name, source.kinds))
            for f in reference.features
        ]
    )
    if not is_present.any():
        source.resolve(reference.features[0].name)
    present = list(itertools.compress(reference.features, is_present))
    is_kept = is_present[bins.is_categorical == 0]
    bins = Bins(
        present, profile.cuts[np.repeat(is_kept, profile.cut_counts)], profile.cut_counts[is_kept]
    )
    counts, unseen = count_table(table, present, bins, resources)
    after = iter(np.split(counts, bins.starts[1:-1]))
    n_rows = int(counts[: bins.counts[0]].sum())

    columns = []
    for feature, old, is_there in zip(reference.features, before, is_present, strict=True):
        name, was_missing = feature.name, int(old[-1]) / n_before
        if not is_there:
            columns.append(ColumnDrift(name, None, was_missing))
            continue
        new = next(after)
        unseen_share = unseen[name] / n_rows if name in unseen else None
        psi = stability_index(old, new)
        columns.append(ColumnDrift(name, psi, was_missing, int(new[-1]) / n_rows, unseen_share))
    columns.sort(key=lambda column: -np.inf if column.psi is None else -column.psi)
    return Drift(reference.name, n_before, source.name, n_rows, columns)


def stability_index(first: Counts, second: Counts) -> float:
    """The population stability index, less what two samples of one population would show."""
    counts = np.stack([first, second])
    sizes = counts.sum(axis=1)
    is_small = counts.sum(axis=0) * float(sizes.min()) < _LEAST_ROWS * sizes.sum()
    # A bin with few of the larger set's rows is not small if the other set fills it.
    is_small &= counts[sizes.argmin()] < _LEAST_ROWS
    counts = np.column_stack([counts[:, ~is_small], counts[:, is_small].sum(axis=1)])
    counts = counts[:, counts.any(axis=0)]
    old, new = np.maximum(counts, 0.5) / sizes[:, None]
    by_chance = (counts.shape[1] - 1) * (1 / sizes).sum()
    return max(0.0, float(((new - old) * np.log(new / old)).sum() - by_chance))
