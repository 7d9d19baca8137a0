"""From a table to a store: one pass to choose the bins, and one to write the pages."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

from ooboost.errors import DataError
from ooboost.files import PathLike
from ooboost.objectives import Objective, named_loss
from ooboost.params import BINS, COLUMNS, READING, ROLES, Params
from ooboost.progress import Progress, logger
from ooboost.readers import Batch, Kind, Levels, Request, Sparsity
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources, require_disk, writing_to
from ooboost.schema import Schema, Target
from ooboost.store.bins import Bins
from ooboost.store.coverage import Coverage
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


class Blueprint(NamedTuple):
    """What the first pass has settled."""

    schema: Schema
    bins: Bins
    occupancy: Occupancy
    coverage: Coverage


def ingest(
    table: Table,
    params: Params,
    resources: Resources,
    destination: Destination,
    extras: Extras = _NO_EXTRAS,
) -> Store:
    def attempt() -> Store:
        with Ingestion(table, params, resources, destination, extras) as ingestion:
            fingerprints = take_fingerprints(table, not destination.is_temporary)
            blueprint = settle_blueprint(table, params, extras, *ingestion.survey())
            return ingestion.write(blueprint, fingerprints)

    return attempt() if extras.precedent else with_late_kinds(table, resources, attempt)


def take_fingerprints(table: Table, with_checksums: bool) -> list[Fingerprint]:
    taken = (Fingerprint.take(path, with_checksums) for path in table.source.files)
    return [each for each in taken if each is not None]


def request_for(table: Table, params: Params, extras: Extras) -> Request:
    assert table.target is not None
    precedent = extras.precedent
    features = kinds_of(precedent.features) if precedent else choose_features(table, params)
    return request_rows(table, features, extras.target_kind or table.source.kinds[table.target])


def start_surveys(
    table: Table,
    request: Request,
    params: Params,
    resources: Resources,
    least_rows: int,
    first_row: int | None = None,
) -> tuple[Survey, LabelSurvey]:
    assert table.target is not None
    features = dict(
        itertools.islice(request.columns.items(), len(request.columns) - len(request.dense))
    )
    sparsity = feature_sparsity(table.source, request)
    survey = Survey(features, sparsity, params, least_rows, resources, first_row)
    return survey, LabelSurvey(table.target, request.columns[table.target])


def settle_blueprint(
    table: Table, params: Params, extras: Extras, survey: Survey, labels: LabelSurvey
) -> Blueprint:
    found = survey.finish(extras.precedent)
    for name, suspicion in found.suspects.items():
        logger.warning("Column %r %s", name, suspicion)
    schema = table.schema(found.features, extras.settle_target(labels.finish()), params)
    return Blueprint(schema, found.bins, found.occupancy, found.coverage)


class Ingestion(contextlib.AbstractContextManager["Ingestion"]):
    """The passes over one table. Later ones take what the first has kept, if that is cheaper."""

    def __init__(
        self,
        table: Table,
        params: Params,
        resources: Resources,
        destination: Destination,
        extras: Extras,
    ) -> None:
        self._table, self._params, self._resources = table, params, resources
        self._destination, self._tap, source = destination, extras.tap, table.source
        request = request_for(table, params, extras)
        self._sparsity = sparsity = feature_sparsity(source, request)
        own_memory = ingest_memory(request, sparsity, params, source.n_rows)
        own_memory += extras.tap.memory if extras.tap else 0
        needs = max(own_memory, extras.later_memory(sparsity))
        self._request = request = fit_request(source, request, needs, resources)
        self._known_rows = source.n_rows if table.weight is None else None
        if self._known_rows is not None:
            require_disk(destination.folder, 9 * self._known_rows)
        # Half, because a batch's arrays can keep more of the reader's buffers alive than their own.
        allowance = (resources.spare_memory() - own_memory - reading_memory(source, request)) // 2
        if source.cheap_to_reread:
            # Past this, taking fresh memory from the system costs as much as reading again.
            allowance = min(allowance, 128 * MIB)
            if (source.n_rows or 0) * typical_row_bytes(sparsity) > allowance // 2:
                allowance = 0  # It is unlikely to fit, so none of it is worth holding.
        self._spool = Spool[Batch](allowance, resources, may_spill=not source.cheap_to_reread)
        # Empty until the first pass.
        self._file_rows: Counter[str] = Counter()

    def __exit__(self, *_: object) -> None:
        self._spool.__exit__()

    def count_rows(self) -> int:
        """It takes a pass, unless the files say."""
        if not self._file_rows and self._known_rows is None:
            deque(self.batches("Reading"), maxlen=0)
        return self._file_rows.total() or self._known_rows or 0

    def batches(self, stage: str) -> Iterator[Batch]:
        table = self._table
        if self._file_rows and self._spool.is_whole:
            yield from _with_progress(self._spool, stage, self._file_rows.total())
        elif self._file_rows:
            yield from labelled_batches(table, self._request, stage, None)
        else:
            for batch in labelled_batches(table, self._request, stage, named_loss(self._params)):
                if len(table.roles) > 1 + bool(table.weight):
                    role_numbers(batch, table)
                self._file_rows[batch.origin] += batch.n_rows
                yield batch
                # Its mistakes have been found, and what would locate them cannot be pickled.
                self._spool.add(dataclasses.replace(batch, locate=str), _held_bytes(batch))

    def survey(
        self, first_row: int | None = None, n_rows: int | None = None
    ) -> tuple[Survey, LabelSurvey]:
        """For a share of a larger table, give its first row's number and the rows of the whole."""
        table, request, is_first = self._table, self._request, not self._file_rows
        assert table.target is not None
        place = (n_rows or self._known_rows or 0, first_row)
        survey, labels = start_surveys(table, request, self._params, self._resources, *place)
        for batch in self.batches("Reading"):
            survey.add(batch)
            labels.add(batch.columns[table.target])
            if survey.has_many_levels:
                if is_first:
                    self._spool.stop_holding()
                survey.require_level_memory(request.batch_bytes)
        return survey, labels

    def write(self, blueprint: Blueprint, fingerprints: Sequence[Fingerprint] = ()) -> Store:
        table, destination, n_rows = self._table, self._destination, self.count_rows()
        schema, bins, occupancy, coverage = blueprint
        layout = pack_layout(bins, occupancy)
        codes_bytes = planned_segment(layout, occupancy, n_rows).codes_bytes
        require_disk(destination.folder, codes_bytes + 8 * len(self._request.dense) * n_rows)
        encoder = Encoder(schema.features)
        rows = (encoder.labelled(each, table, schema.target) for each in self.batches("Binning"))
        sizes = [n_rows] if destination.is_temporary else plan_segments(self._file_rows.values())
        is_sparse, n_threads = self._sparsity.is_sparse, self._resources.n_threads
        writer = PageWriter(bins, layout, is_sparse, sizes, destination.create_file, n_threads)
        segments = _write(rows, writer, schema.target, destination, self._tap)
        self.__exit__()
        release_memory()

        settings = self._params.of_groups(COLUMNS, READING, BINS)
        settings |= {role: table.roles.get(role) for role in ROLES}
        settings |= {"data": locations(table.data), "appended": [], "habits": table.source.habits()}
        store = Store(schema, bins, coverage, segments, writer.files, settings, fingerprints)
        store.check_sources()
        if store.n_rows != n_rows:
            raise DataError(f"{table.source.name} changed while it was being read.")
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
    schema = table.with_roles(training.schema)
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


def _with_progress(batches: Iterable[Batch], stage: str, n_rows: int) -> Iterator[Batch]:
    with Progress(stage, "rows", n_rows) as progress:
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
