"""From a table to a store: one pass to choose the bins, and one to write the pages."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, NamedTuple

from ooboost.errors import DataError
from ooboost.objectives import Objective
from ooboost.params import BINS, COLUMNS, READING, Params
from ooboost.progress import Progress
from ooboost.readers import Column, Kind, Levels
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources, require_disk, writing_to
from ooboost.store.bins import Bins
from ooboost.store.encoding import Encoder, Rows, labelled_batches, request_rows
from ooboost.store.layout import MAX_PAGE_BYTES, MAX_PAGE_ROWS, Layout, pack_layout
from ooboost.store.roles import Table, choose_features, fit_request, reading_memory
from ooboost.store.sources import Fingerprint, locations
from ooboost.store.spool import Spool
from ooboost.store.store import Store, close_all
from ooboost.store.survey import Survey, survey_memory
from ooboost.store.writer import PageWriter

# A batch's columns, and the file that they came from.
_Raw = tuple[Mapping[str, Column], str]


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
    later_memory: Callable[[int], int] = lambda n_features: 0,
) -> Store:
    """`later_memory` is what the job will need next, so that a refusal can come before the work."""
    assert table.target is not None
    source = table.source
    features = choose_features(table, params)
    request = request_rows(table, features, source.kinds[table.target])
    own_memory = survey_memory(request.columns, params.max_bins, source.n_rows)
    own_memory += _page_memory(len(features), source.n_rows)
    request = fit_request(source, request, max(own_memory, later_memory(len(features))), resources)
    if source.n_rows is not None and table.weight is None:
        require_disk(destination.folder, 9 * source.n_rows)
    taken = (Fingerprint.take(path, not destination.is_temporary) for path in source.files)
    fingerprints = [each for each in taken if each is not None]

    survey = Survey(table, request.columns, params, resources.n_threads)
    # Half, because a batch's arrays can keep more of the reader's buffers alive than their own.
    allowance = (resources.spare_memory() - own_memory - reading_memory(source, request)) // 2
    if source.cheap_to_reread:
        # Past this, taking fresh memory from the system costs as much as reading again.
        allowance = min(allowance, 128 * MIB)
        if (source.n_rows or 0) * len(features) > allowance // 2:
            allowance = 0  # It is unlikely to fit, so none of it is worth holding.
    with Spool[_Raw](allowance, resources, may_spill=not source.cheap_to_reread) as spool:
        for batch in labelled_batches(table, request, "Reading"):
            survey.add(batch)
            if survey.has_many_levels:
                spool.stop_holding()
                survey.require_level_memory(request.batch_bytes, resources)
            spool.add((batch.columns, batch.origin), sum(map(_held_bytes, batch.columns.values())))
        schema, bins, layout = survey.finish()
        row_bytes = layout.row_bytes + 8 * (1 + (table.weight is not None))
        require_disk(destination.folder, survey.n_rows * row_bytes)
        if spool.is_whole:
            batches = _with_progress(spool, survey.n_rows)
        else:
            batches = ((b.columns, b.origin) for b in labelled_batches(table, request, "Binning"))
        encoder = Encoder(schema.features)
        rows = (encoder.labelled(*each, table, schema.target) for each in batches)
        writer = _write(rows, bins, layout, survey.n_rows, destination, resources)
    release_memory()

    settings = params.of_groups(COLUMNS, READING, BINS)
    settings |= {"target": table.target, "weight": table.weight, "data": locations(table.data)}
    store = Store(schema, bins, writer.segments, writer.files, settings, fingerprints)
    store.check_sources()
    if store.n_rows != survey.n_rows:
        raise DataError(f"{source.name} changed while it was being read.")
    return store


def ingest_like(training: Store, table: Table, objective: Objective, resources: Resources) -> Store:
    """Bins other rows, such as validation data, with a training store's bins."""
    encoder = Encoder(training.schema.features)
    request = request_rows(table, encoder.kinds, Kind(training.schema.target.kind))
    # Nothing is known of these rows yet, so every feature needs room for missing values.
    layout = pack_layout(training.bins, [True] * len(encoder.kinds))
    n_rows = table.source.n_rows or None
    request = fit_request(table.source, request, _page_memory(layout.row_bytes, n_rows), resources)
    rows = encoder.rows(table, request, objective, "Reading validation rows")
    writer = _write(
        rows, training.bins, layout, n_rows, Destination.temporary(resources), resources
    )
    release_memory()
    return Store(training.schema, training.bins, writer.segments, writer.files, training.settings)


def _page_memory(row_bytes: int, n_rows: int | None) -> int:
    most = max(MAX_PAGE_BYTES, 2048 * row_bytes)
    return int(min(most, row_bytes * min(MAX_PAGE_ROWS, n_rows or math.inf)))


def _held_bytes(column: Column) -> int:
    size = (
        column.codes.nbytes + column.values.nbytes if isinstance(column, Levels) else column.nbytes
    )
    return size + 256


def _with_progress(batches: Iterable[_Raw], n_rows: int) -> Iterator[_Raw]:
    with Progress("Binning", "rows", n_rows) as progress:
        for columns, origin in batches:
            yield columns, origin
            first = next(iter(columns.values()))
            progress.advance(len(first.codes if isinstance(first, Levels) else first))


def _write(
    stream: Iterable[Rows],
    bins: Bins,
    layout: Layout,
    n_rows: int | None,
    destination: Destination,
    resources: Resources,
) -> PageWriter:
    writer = PageWriter(bins, layout, n_rows, destination.create_file, resources.n_threads)
    with contextlib.ExitStack() as on_error:
        on_error.callback(lambda: close_all(writer.files.values()))
        for rows in stream:
            with writing_to(destination.folder):
                writer.add(rows)
        with writing_to(destination.folder):
            writer.finish()
        on_error.pop_all()
    return writer
