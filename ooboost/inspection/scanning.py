"""The passes over data that an inspection makes. None needs a label, or writes a store."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost._ext.counting import BinCounter
from ooboost.boosting.plan import estimate_least_memory
from ooboost.boosting.site import Site, sum_store
from ooboost.errors import DataError
from ooboost.params import Params
from ooboost.progress import Progress
from ooboost.readers import Batch, Kind, Request
from ooboost.resources import Resources
from ooboost.schema import Feature, Target
from ooboost.store.bins import Bins
from ooboost.store.encoding import Encoder, feature_sparsity, is_missing, request_rows
from ooboost.store.ingest import ingest_memory
from ooboost.store.labels import LabelSurvey
from ooboost.store.roles import (
    LEAST_BATCH_BYTES,
    Table,
    choose_features,
    fit_request,
    reading_memory,
    with_late_kinds,
)
from ooboost.store.store import Store
from ooboost.store.survey import Findings, Survey

Counts = NDArray[np.int64]


class Scan(NamedTuple):
    findings: Findings
    n_rows: int
    target: Target | None
    n_unlabelled: int
    # The least budget with which training would start.
    least_memory: int


def survey_table(table: Table, params: Params, resources: Resources) -> Scan:
    return with_late_kinds(table, resources, lambda: _survey(table, params, resources))


def _survey(table: Table, params: Params, resources: Resources) -> Scan:
    source, target = table.source, table.target
    chosen = choose_features(table, params)
    features = {
        name: kind
        for name, kind in chosen.items()
        if Kind.UNSUPPORTED not in (kind, source.kinds[name])
    }
    if not features:
        raise DataError(f"{source.name} has only nested or binary columns: {', '.join(chosen)}.")
    request = request_rows(table, features, source.kinds[target] if target else Kind.NUMBER)
    sparsity = feature_sparsity(source, request)
    own_memory = ingest_memory(request, sparsity, params, source.n_rows)
    smallest = dataclasses.replace(
        request, batch_bytes=LEAST_BATCH_BYTES, n_threads=resources.n_threads
    )
    later_memory = estimate_least_memory(sparsity, params, resources.n_threads)
    least = resources.budget_for(reading_memory(source, smallest) + max(own_memory, later_memory))
    request = fit_request(source, request, own_memory, resources)

    survey = Survey(features, sparsity, params, source.n_rows or 0, resources)
    labels = LabelSurvey(target, source.kinds[target]) if target else None
    n_unlabelled = 0
    for batch in _batches(table, request, "Reading"):
        survey.add(batch)
        if survey.has_many_levels:
            survey.require_level_memory(request.batch_bytes)
        if target and labels:
            labels.add(batch.columns[target])
            n_unlabelled += int(is_missing(batch.columns[target]).sum())
    found_target = labels.finish() if labels else None
    return Scan(survey.finish(), survey.n_rows, found_target, n_unlabelled, least)


def count_table(
    table: Table, features: Sequence[Feature], bins: Bins, resources: Resources
) -> tuple[Counts, dict[str, int]]:
    """The rows in each bin, and by column those with a level that the bins lack."""
    encoder = Encoder(features)
    request = fit_request(table.source, Request(encoder.kinds), 8 * len(bins.values), resources)
    sparsity = feature_sparsity(table.source, request)
    counter, n_rows = BinCounter(bins), 0
    for batch in _batches(table, request, "Counting"):
        counter.add(encoder.columns(batch), resources.n_threads)
        n_rows += batch.n_rows
    counts = counter.counts
    absent = bins.starts[:-1] + bins.blank_bins(sparsity.absent == 0)
    counts[absent] += n_rows - np.add.reduceat(counts, bins.starts[:-1])
    return counts, encoder.unseen


def count_store(store: Store, resources: Resources) -> Counts:
    return next(sum_store(store, Site(resources), [None]))[1]


def _batches(table: Table, request: Request, stage: str) -> Iterator[Batch]:
    is_empty = True
    with Progress(stage, "rows", table.source.n_rows) as progress:
        for batch in table.source.read(request):
            is_empty = False
            yield batch
            progress.advance(batch.n_rows, batch.progress)
        if is_empty:
            raise DataError(f"{table.source.name} gave no rows.")
