"""Joins sparse parts into one source, and sorts a request's columns into sparse and dense."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import operator
from collections.abc import Container, Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import DataError
from ooboost.readers.arrays import to_arrow
from ooboost.readers.convert import convert
from ooboost.readers.locations import Location
from ooboost.readers.names import matching_names, named_position, positional_names
from ooboost.readers.part import Field, Part, deal_parts, typed_field
from ooboost.readers.partitions import PartitionedPart, partition_fields
from ooboost.readers.row_filter import RowFilter
from ooboost.readers.sentinels import shared_sentinels
from ooboost.readers.source import Batch, Kind, ReadOptions, Request, Source, SparseRows, Sparsity
from ooboost.readers.sparse_part import DensifiedPart, SparsePart, dense_fields
from ooboost.readers.table import TableSource

# What sorting a request takes for each of its columns.
_SORTING_BYTES = 64


@dataclass(frozen=True)
class _Selection:
    """How a request is served."""

    is_sparse: NDArray[np.bool_]
    # For each column of the source, its position in the request, or -1 to drop its entries.
    targets: NDArray[np.int32]
    dense_columns: dict[str, Kind]

    def dense(self, request: Request) -> Request:
        return dataclasses.replace(request, columns=self.dense_columns)


class SparseSource(Source):
    """The rows of sparse parts. A `TableSource` over the few dense columns does the rest.

    A file does not state its width, so with `locations` any column beyond it is all absent.
    """

    def __init__(
        self,
        name: str,
        parts: Sequence[SparsePart],
        options: ReadOptions,
        locations: Sequence[Location] = (),
        label: str | None = None,
    ) -> None:
        self.name, self.label = name, label
        self.files = [location.name for location in locations]
        self._parts, self._options, self._locations = parts, options, locations
        self._stored = {name: field for part in parts for name, field in part.fields.items()}
        self._keys = partition_fields(locations)
        self._beside: Mapping[str, Field] = {**self._keys, **self._stored}
        self.width = self._width = max(part.width for part in parts)
        self._positions = dict(zip(positional_names(self._width), itertools.count()))
        self.kinds = dict.fromkeys(self._positions, Kind.NUMBER)
        for own_name, field in self._beside.items():
            if named_position(own_name) is not None:
                raise DataError(f"{name}: the name {own_name!r} is taken by a sparse column.")
            self.kinds[own_name] = field.kind or Kind.NUMBER
        self.optional = frozenset(name for name, field in self._beside.items() if field.optional)
        n_rows = sum(part.n_rows for part in parts)
        self._entries_a_row = sum(part.n_entries for part in parts) / max(n_rows, 1)
        self._sentinels = shared_sentinels(options)
        self._absent = np.nan if 0 in self._sentinels.numbers else 0.0
        self._last: tuple[object, _Selection] | None = None
        if not options.where:
            self.n_rows = n_rows
            self.cheap_to_reread = all(part.cheap_to_reread for part in parts)

    def resolve(self, name: str) -> str:
        if name in self.kinds:
            return name
        if (position := self._entry_position(name)) is not None:
            return f"f{position}"
        if len(matches := matching_names(name, self._beside)) == 1:
            return matches[0]
        listed = [*map(repr, self._beside), *[f"'f0' to 'f{self._width - 1}'"] * bool(self._width)]
        raise DataError(f"{self.name} has no column {name!r}. Its columns are {', '.join(listed)}.")

    def shares(self, count: int, may_split_files: bool) -> list[Source | None]:
        runs = deal_parts(self._parts, count, may_split=False)
        return [self.of_files({part.name for part in run}) if run else None for run in runs]

    def of_files(self, names: Container[str]) -> Source:
        share = copy.copy(self)
        share._parts = [part for part in self._parts if part.name in names]
        share._locations = [each for each in self._locations if each.name in names]
        share.files = [each.name for each in share._locations]
        if self.n_rows is not None:
            share.n_rows = sum(part.n_rows for part in share._parts)
        return share

    def kept_schema(self, request: Request) -> pa.Schema:
        dense = self._select(request).dense(request)
        return self._table(dense).kept_schema(dense)

    def describe(self) -> dict[str, str]:
        kind = "LIBSVM" if self._locations else "sparse matrix"
        absent = "zero" if self._absent == 0 else "missing"
        return {"Format": f"{kind}, {self._entries_a_row:.3g} entries a row, the rest {absent}"}

    def sparsity(self, request: Request) -> Sparsity:
        return Sparsity(self._select(request).is_sparse.copy(), self._absent, self._entries_a_row)

    def memory_needed(self, request: Request) -> int:
        dense = self._select(request).dense(request)
        sorting = _SORTING_BYTES * len(request.columns) + 4 * self._width
        return sorting + self._table(dense).memory_needed(dense)

    def read(self, request: Request) -> Generator[Batch]:
        selection = self._select(request)
        dense = selection.dense(request)
        batches = self._table(dense).read(dense)
        return (self._finished(batch, selection.targets) for batch in batches)

    def _select(self, request: Request) -> _Selection:
        # A job asks about the same columns several times, and there may be millions.
        asked = (list(request.columns), list(request.columns.values()), list(request.dense))
        if self._last is None or self._last[0] != asked:
            self._last = (asked, self._sort_columns(request))
        return self._last[1]

    def _sort_columns(self, request: Request) -> _Selection:
        names = list(request.columns)
        found = map(self._positions.get, names, itertools.repeat(-1))
        positions = np.fromiter(found, np.int64, len(names))
        unknown = positions < 0
        positions[unknown] = list(map(self._position, itertools.compress(names, unknown)))
        is_number = map(operator.is_, request.columns.values(), itertools.repeat(Kind.NUMBER))
        is_sparse = np.fromiter(is_number, bool, len(names))
        is_sparse &= ~np.isin(positions, [-1, *self._dense_positions(request)])
        listed = np.flatnonzero(is_sparse & (positions < self._width))
        targets = np.full(self._width, -1, np.int32)
        targets[positions[listed]] = listed
        # An entry has one place, so a column that is asked for under two spellings has one dense.
        is_sparse[listed] = targets[positions[listed]] == listed
        dense = {names[i]: request.columns[names[i]] for i in np.flatnonzero(~is_sparse)}
        return _Selection(is_sparse, targets, dense)

    def _position(self, name: str) -> int:
        """-1 for a column that stands beside the entries."""
        position = self._entry_position(name)
        if position is None:
            self.resolve(name)
        return -1 if position is None else position

    def _entry_position(self, name: str) -> int | None:
        position = named_position(name)
        return position if self._locations or (position or 0) < self._width else None

    def _dense_positions(self, request: Request) -> list[int]:
        """The columns that must be dense, or whose sentinels are not those of the others."""
        exempt = self._options.missing_exempt if self._sentinels.numbers else ()
        positions = []
        for name in (*request.dense, *self._options.missing, *exempt):
            with contextlib.suppress(DataError):
                positions.append(self._position(name))
        return positions

    def _table(self, request: Request) -> TableSource:
        where = self._options.where
        tested = RowFilter(where, request.n_threads).columns if where else []
        used = map(self._position, (*request.columns, *request.keep, *tested))
        positions = {f"f{position}": position for position in used if position >= 0}
        fields = dense_fields(self._stored, positions, self._parts[0].dtype)
        parts: list[Part] = [DensifiedPart(part, fields, positions) for part in self._parts]
        if self._keys:
            located = zip(parts, self._locations, strict=True)
            parts = [PartitionedPart(part, location, self._keys) for part, location in located]
        return TableSource(self.name, parts, self._options)

    def _finished(self, batch: Batch, targets: NDArray[np.int32]) -> Batch:
        """The batch with only the requested entries, as floats and without sentinels."""
        assert batch.sparse is not None
        starts, values = batch.sparse.starts, batch.sparse.values
        columns = targets.take(batch.sparse.columns)
        if columns.min(initial=0) < 0:
            entries = np.flatnonzero(columns >= 0)
            starts = np.searchsorted(entries, starts)
            columns, values = columns[entries], values[entries]
        array = to_arrow(values)
        numbers = convert(array, Kind.NUMBER, typed_field(array.type), self._sentinels)
        assert isinstance(numbers, np.ndarray)
        floats = numbers.astype(np.promote_types(numbers.dtype, np.float32), copy=False)
        return dataclasses.replace(batch, sparse=SparseRows(starts, columns, floats, self._absent))
