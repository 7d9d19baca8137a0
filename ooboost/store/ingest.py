"""From a table to a store: one pass to choose the bins, and one to write the pages."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from ooboost.errors import DataError
from ooboost.objectives import Objective
from ooboost.params import BINS, COLUMNS, READING, Params
from ooboost.progress import Progress, logger
from ooboost.readers import Batch, Kind, Levels, Request, Sparsity
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources, require_disk, writing_to
from ooboost.store.bins import Bins
from ooboost.store.encoding import Encoder, Rows, feature_sparsity, labelled_batches, request_rows
from ooboost.store.labels import LabelSurvey
from ooboost.store.layout import MAX_PAGE_BYTES, MAX_PAGE_ROWS, Layout
from ooboost.store.listing import LISTING_MEMORY
from ooboost.store.packing import Occupancy, pack_layout, planned_segment, typical_row_bytes
from ooboost.store.roles import Table, choose_features, fit_request, reading_memory, with_late_kinds
from ooboost.store.sources import Fingerprint, locations
from ooboost.store.spool import Spool
from ooboost.store.store import Store, close_all
from ooboost.store.survey import Survey, survey_memory
from ooboost.store.writer import PageWriter


class Destination(NamedTuple):
    folder: str
    create_file: Callable[[str], IO[bytes]]
    is_temporary: bool

    @classmethod
    def temporary(cls, resources: Resources) -> Destination:
        return cls(resources.work_dir, lambda _: resources.scratch_file(), is_temporary=True)


def ingest(
    table: Table,
    params: Params,
    resources: Resources,
    destination: Destination,
    later_memory: Callable[[Sparsity], int] = lambda sparsity: 0,
) -> Store:
    """`later_memory` is what the job will need next, so that a refusal can come before the work."""
    return with_late_kinds(
        table, resources, lambda: _ingest(table, params, resources, destination, later_memory)
    )


def _ingest(
    table: Table,
    params: Params,
    resources: Resources,
    destination: Destination,
    later_memory: Callable[[Sparsity], int],
) -> Store:
    assert table.target is not None
    source = table.source
    features = choose_features(table, params)
    request = request_rows(table, features, source.kinds[table.target])
    sparsity = feature_sparsity(source, request)
    own_memory = ingest_memory(request, sparsity, params, source.n_rows)
    request = fit_request(source, request, max(own_memory, later_memory(sparsity)), resources)
    if source.n_rows is not None and table.weight is None:
        require_disk(destination.folder, 9 * source.n_rows)
    taken = (Fingerprint.take(path, not destination.is_temporary) for path in source.files)
    fingerprints = [each for each in taken if each is not None]

    least_rows = 0 if table.weight is not None else source.n_rows or 0
    survey = Survey(features, sparsity, params, least_rows, resources)
    labels = LabelSurvey(table.target, source.kinds[table.target])
    # Half, because a batch's arrays can keep more of the reader's buffers alive than their own.
    allowance = (resources.spare_memory() - own_memory - reading_memory(source, request)) // 2
    if source.cheap_to_reread:
        # Past this, taking fresh memory from the system costs as much as reading again.
        allowance = min(allowance, 128 * MIB)
        if (source.n_rows or 0) * typical_row_bytes(sparsity) > allowance // 2:
            allowance = 0  # It is unlikely to fit, so none of it is worth holding.
    with Spool[Batch](allowance, resources, may_spill=not source.cheap_to_reread) as spool:
        for batch in labelled_batches(table, request, "Reading"):
            survey.add(batch)
            labels.add(batch)
            if survey.has_many_levels:
                spool.stop_holding()
                survey.require_level_memory(request.batch_bytes)
            # Its mistakes have been found by now, and what would locate them cannot be pickled.
            spool.add(dataclasses.replace(batch, locate=str), _held_bytes(batch))
        found = survey.finish()
        for name, suspicion in found.suspects.items():
            logger.warning("Column %r %s", name, suspicion)
        schema, bins = table.schema(found.features, labels.finish(), params), found.bins
        layout = pack_layout(bins, found.occupancy)
        codes_bytes = planned_segment(layout, found.occupancy, survey.n_rows).codes_bytes
        require_disk(destination.folder, codes_bytes + 8 * len(request.dense) * survey.n_rows)
        if spool.is_whole:
            batches = _with_progress(spool, survey.n_rows)
        else:
            batches = labelled_batches(table, request, "Binning")
        encoder = Encoder(schema.features)
        rows = (encoder.labelled(batch, table, schema.target) for batch in batches)
        writer = _write(rows, bins, layout, sparsity, survey.n_rows, destination, resources)
    release_memory()

    settings = params.of_groups(COLUMNS, READING, BINS)
    settings |= {"target": table.target, "weight": table.weight, "data": locations(table.data)}
    store = Store(
        schema, bins, found.coverage, writer.segments, writer.files, settings, fingerprints
    )
    store.check_sources()
    if store.n_rows != survey.n_rows:
        raise DataError(f"{source.name} changed while it was being read.")
    return store


def ingest_like(training: Store, table: Table, objective: Objective, resources: Resources) -> Store:
    """Bins other rows, such as validation data, with a training store's bins."""
    encoder = Encoder(training.schema.features)
    request = request_rows(table, encoder.kinds, Kind(training.schema.target.kind))
    sparsity = feature_sparsity(table.source, request)
    bins = training.bins
    layout = pack_layout(bins, Occupancy.like(training.segments[0].layout, bins, sparsity))
    n_rows = table.source.n_rows or None
    own_memory = _page_memory(layout.row_bytes, n_rows) + _listing_memory(
        len(layout.listed), n_rows
    )
    request = fit_request(table.source, request, own_memory, resources)
    rows = encoder.rows(table, request, objective, "Reading validation rows")
    writer = _write(
        rows, bins, layout, sparsity, n_rows, Destination.temporary(resources), resources
    )
    release_memory()
    return Store(
        training.schema, bins, training.coverage, writer.segments, writer.files, training.settings
    )


def ingest_memory(request: Request, sparsity: Sparsity, params: Params, n_rows: int | None) -> int:
    """Beside the reader's. The survey's memory is free again before any entry is listed."""
    surveying = survey_memory(request.columns, sparsity, params.max_bins, n_rows)
    listing = _listing_memory(len(sparsity.is_sparse), n_rows)
    return max(surveying, listing) + _page_memory(typical_row_bytes(sparsity), n_rows)


def _page_memory(row_bytes: int, n_rows: int | None) -> int:
    most = max(MAX_PAGE_BYTES, 2048 * row_bytes)
    return int(min(most, row_bytes * min(MAX_PAGE_ROWS, n_rows or math.inf)))


def _listing_memory(n_features: int, n_rows: int | None) -> int:
    """A handful of features cannot save enough to be listed."""
    return int(min(LISTING_MEMORY, 12 * n_features * (n_rows or math.inf))) if n_features > 8 else 0


def _held_bytes(batch: Batch) -> int:
    sizes = (
        each.codes.nbytes + each.values.nbytes if isinstance(each, Levels) else each.nbytes
        for each in (*batch.columns.values(), batch.sparse)
        if each is not None
    )
    return sum(size + 256 for size in sizes)


def _with_progress(batches: Iterable[Batch], n_rows: int) -> Iterator[Batch]:
    with Progress("Binning", "rows", n_rows) as progress:
        for batch in batches:
            yield batch
            progress.advance(batch.n_rows)


def _write(
    stream: Iterable[Rows],
    bins: Bins,
    layout: Layout,
    sparsity: Sparsity,
    n_rows: int | None,
    destination: Destination,
    resources: Resources,
) -> PageWriter:
    writer = PageWriter(
        bins, layout, sparsity.is_sparse, n_rows, destination.create_file, resources.n_threads
    )
    with contextlib.ExitStack() as on_error:
        on_error.callback(lambda: close_all(writer.files.values()))
        for rows in stream:
            with writing_to(destination.folder):
                writer.add(rows)
        with writing_to(destination.folder):
            writer.finish()
        on_error.pop_all()
    return writer
