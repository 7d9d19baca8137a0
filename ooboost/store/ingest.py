"""From a table to a store: one pass to choose the bins, and one to write the pages."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO, Any, NamedTuple, Protocol

from ooboost.errors import DataError
from ooboost.files import PathLike
from ooboost.objectives import Objective, named_loss
from ooboost.params import BINS, COLUMNS, READING, ROLES, Params
from ooboost.progress import Progress, logger
from ooboost.readers import Batch, Kind, Levels, Request, Sparsity
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources, require_disk, writing_to
from ooboost.schema import Target
from ooboost.store.encoding import (
    Encoder,
    Rows,
    feature_sparsity,
    kinds_of,
    labelled_batches,
    request_rows,
    role_numbers,
)
from ooboost.store.labels import LabelSurvey
from ooboost.store.layout import MAX_PAGE_BYTES, MAX_PAGE_ROWS
from ooboost.store.listing import LISTING_MEMORY
from ooboost.store.packing import Occupancy, pack_layout, planned_segment, typical_row_bytes
from ooboost.store.roles import Table, choose_features, fit_request, reading_memory, with_late_kinds
from ooboost.store.sources import Fingerprint, locations
from ooboost.store.spool import Spool
from ooboost.store.store import Segment, Store, close_all
from ooboost.store.survey import Precedent, Survey, survey_memory
from ooboost.store.values import VALUES_MEMORY
from ooboost.store.writer import PageWriter, plan_segments


class Destination(NamedTuple):
    # What to call it in a message, and where its files go.
    name: str
    folder: PathLike
    create_file: Callable[[str], IO[bytes]]
    is_temporary: bool

    @classmethod
    def temporary(cls, resources: Resources) -> Destination:
        folder = resources.work_dir
        return cls(folder, folder, lambda _: resources.scratch_file(), is_temporary=True)


class Tap(Protocol):
    """Sees every row as it is binned."""

    memory: int

    def add(self, rows: Rows) -> None: ...


class Extras(NamedTuple):
    # What the job will need next, so that a refusal can come before the work.
    later_memory: Callable[[Sparsity], int] = lambda sparsity: 0
    precedent: Precedent | None = None
    # From the labels that the rows have to those of the store.
    settle_target: Callable[[Target], Target] = lambda target: target
    target_kind: Kind | None = None
    tap: Tap | None = None


_NO_EXTRAS = Extras()


def ingest(
    table: Table,
    params: Params,
    resources: Resources,
    destination: Destination,
    extras: Extras = _NO_EXTRAS,
) -> Store:
    def attempt() -> Store:
        return _ingest(table, params, resources, destination, extras)

    return attempt() if extras.precedent else with_late_kinds(table, resources, attempt)


def _ingest(
    table: Table, params: Params, resources: Resources, destination: Destination, extras: Extras
) -> Store:
    assert table.target is not None
    source, precedent, tap = table.source, extras.precedent, extras.tap
    features = kinds_of(precedent.features) if precedent else choose_features(table, params)
    target_kind = extras.target_kind or source.kinds[table.target]
    request = request_rows(table, features, target_kind)
    sparsity = feature_sparsity(source, request)
    own_memory = ingest_memory(request, sparsity, params, source.n_rows) + (
        tap.memory if tap else 0
    )
    needs = max(own_memory, extras.later_memory(sparsity))
    request = fit_request(source, request, needs, resources)
    if source.n_rows is not None and table.weight is None:
        require_disk(destination.folder, 9 * source.n_rows)
    taken = (Fingerprint.take(path, not destination.is_temporary) for path in source.files)
    fingerprints = [each for each in taken if each is not None]

    least_rows = 0 if table.weight is not None else source.n_rows or 0
    survey = Survey(features, sparsity, params, least_rows, resources)
    labels = LabelSurvey(table.target, target_kind)
    file_rows: Counter[str] = Counter()
    # Half, because a batch's arrays can keep more of the reader's buffers alive than their own.
    allowance = (resources.spare_memory() - own_memory - reading_memory(source, request)) // 2
    if source.cheap_to_reread:
        # Past this, taking fresh memory from the system costs as much as reading again.
        allowance = min(allowance, 128 * MIB)
        if (source.n_rows or 0) * typical_row_bytes(sparsity) > allowance // 2:
            allowance = 0  # It is unlikely to fit, so none of it is worth holding.
    with Spool[Batch](allowance, resources, may_spill=not source.cheap_to_reread) as spool:
        for batch in labelled_batches(table, request, "Reading", named_loss(params)):
            if len(table.roles) > 1 + bool(table.weight):
                role_numbers(batch, table)
            survey.add(batch)
            labels.add(batch.columns[table.target])
            file_rows[batch.origin] += batch.n_rows
            if survey.has_many_levels:
                spool.stop_holding()
                survey.require_level_memory(request.batch_bytes)
            # Its mistakes have been found by now, and what would locate them cannot be pickled.
            spool.add(dataclasses.replace(batch, locate=str), _held_bytes(batch))
        found = survey.finish(precedent)
        for name, suspicion in found.suspects.items():
            logger.warning("Column %r %s", name, suspicion)
        target, bins = extras.settle_target(labels.finish()), found.bins
        schema = table.schema(found.features, target, params)
        layout = pack_layout(bins, found.occupancy)
        codes_bytes = planned_segment(layout, found.occupancy, survey.n_rows).codes_bytes
        require_disk(destination.folder, codes_bytes + 8 * len(request.dense) * survey.n_rows)
        encoder = Encoder(schema.features)
        rows = (
            encoder.labelled(batch, table, schema.target)
            for batch in (
                _with_progress(spool, survey.n_rows)
                if spool.is_whole
                else labelled_batches(table, request, "Binning", None)
            )
        )
        sizes = [survey.n_rows] if destination.is_temporary else plan_segments(file_rows.values())
        writer = PageWriter(
            bins, layout, sparsity.is_sparse, sizes, destination.create_file, resources.n_threads
        )
        segments = _write(rows, writer, target, destination, tap)
    release_memory()

    settings = params.of_groups(COLUMNS, READING, BINS)
    settings |= {role: table.roles.get(role) for role in ROLES} | {"data": locations(table.data)}
    settings |= {"appended": [], "habits": source.habits()}
    store = Store(schema, bins, found.coverage, segments, writer.files, settings, fingerprints)
    store.check_sources()
    if store.n_rows != survey.n_rows:
        raise DataError(f"{source.name} changed while it was being read.")
    return store


def ingest_like(
    training: Store, table: Table, objective: Objective, resources: Resources, tap: Tap | None
) -> Store:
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
    own_memory += VALUES_MEMORY * (bins.implied is not None)
    request = fit_request(table.source, request, own_memory + (tap.memory if tap else 0), resources)
    rows = encoder.rows(table, request, objective, "Reading validation rows")
    destination, sizes = Destination.temporary(resources), [n_rows] if n_rows else []
    writer = PageWriter(
        bins, layout, sparsity.is_sparse, sizes, destination.create_file, resources.n_threads
    )
    segments = _write(rows, writer, objective.target, destination, tap)
    release_memory()
    roles: dict[str, Any] = {role: table.roles.get(role) for role in ROLES[1:]}
    schema = dataclasses.replace(training.schema, **roles)
    return Store(schema, bins, training.coverage, segments, writer.files, {})


def ingest_memory(request: Request, sparsity: Sparsity, params: Params, n_rows: int | None) -> int:
    """Beside the reader's. The survey's memory is free again before any entry is listed."""
    surveying = survey_memory(request.columns, sparsity, params.max_bins, n_rows)
    listing = _listing_memory(len(sparsity.is_sparse), n_rows)
    listing += VALUES_MEMORY * (params.tree_method == "exact")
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
    stream: Generator[Rows],
    writer: PageWriter,
    target: Target,
    destination: Destination,
    tap: Tap | None,
) -> list[Segment]:
    with contextlib.closing(stream), contextlib.ExitStack() as on_error:
        on_error.callback(lambda: close_all(writer.files.values()))
        for rows in stream:
            with writing_to(destination.name):
                writer.add(rows)
            if tap is not None:
                tap.add(rows)
        with writing_to(destination.name):
            writer.finish()
        on_error.pop_all()
    return [dataclasses.replace(each, classes=target.texts) for each in writer.segments]
