"""Joins parts into one source, and takes their chunks through `where`, `missing` and `keep`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import heapq
from collections import Counter
from collections.abc import Callable, Container, Generator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.arrays import to_arrow
from ooboost.readers.convert import convert, plain_values
from ooboost.readers.csv_kinds import judge_kind
from ooboost.readers.names import matching_names, resolve_name
from ooboost.readers.parsing import BadValueError
from ooboost.readers.part import Chunk, Field, Part, deal_parts, kind_of
from ooboost.readers.polars_runtime import polars_memory
from ooboost.readers.row_filter import RowFilter, operand
from ooboost.readers.runtime import arrow_resources
from ooboost.readers.sentinels import Sentinels, sentinels_by_column
from ooboost.readers.source import (
    Batch,
    Habits,
    Kind,
    LateKindError,
    Levels,
    ReadOptions,
    Request,
    Source,
)

Converted = TypeVar("Converted")

_PARTS_MEASURED = 16
_JUDGED_VALUES = 1000


class TableSource(Source):
    """The rows of one or more parts, one after another."""

    def __init__(
        self,
        name: str,
        parts: Sequence[Part],
        options: ReadOptions,
        files: Sequence[str] = (),
        habits: Habits | None = None,
    ) -> None:
        self._habits = habits or {}
        self.name = name
        self.files = files
        self._parts = parts
        self._options = options
        # Parts with the same columns share one `fields`, and the first stands for them all.
        first_parts: dict[int, Part] = {}
        for part in parts:
            first_parts.setdefault(id(part.fields), part)
        self._distinct_parts = list(first_parts.values())
        kinds, self.optional = _merge_columns(self._distinct_parts)
        self.kinds = {name: kind or Kind.NUMBER for name, kind in kinds.items()}
        self._blanks = [name for name, kind in kinds.items() if kind is None]
        self.cheap_to_reread = not options.where and all(part.cheap_to_reread for part in parts)
        self._count_rows()

    def _count_rows(self) -> None:
        is_known = not self._options.where and all(each.n_rows is not None for each in self._parts)
        self.n_rows = sum(part.n_rows or 0 for part in self._parts) if is_known else None

    def shares(self, count: int, may_split_files: bool) -> list[Source | None]:
        runs = deal_parts(self._parts, count, may_split_files)
        return [self._with_parts(run) if run else None for run in runs]

    def of_files(self, names: Container[str]) -> Source:
        return self._with_parts([part for part in self._parts if part.name in names])

    def _with_parts(self, parts: Sequence[Part]) -> Source:
        share = copy.copy(self)
        share._parts, share.files = parts, [part.name for part in parts]
        share._count_rows()
        return share

    def resolve(self, name: str) -> str:
        return resolve_name(name, self.kinds, self.name)

    def describe(self) -> dict[str, str]:
        return self._parts[0].describe()

    def habits(self) -> Habits:
        return self._habits

    def settle_blanks(self, n_threads: int) -> bool:
        if not self._blanks or not self.files:
            return False
        seen: dict[str, Counter[str]] = {name: Counter() for name in self._blanks}
        self._blanks = []
        for batch in self.read(Request(dict.fromkeys(seen, Kind.TEXT), (), 1 << 20, n_threads)):
            for name, column in batch.columns.items():
                assert isinstance(column, Levels)
                codes = column.codes[column.codes >= 0][: _JUDGED_VALUES - seen[name].total()]
                seen[name].update(column.values.take(to_arrow(codes)).to_pylist())
            if all(counts.total() == _JUDGED_VALUES for counts in seen.values()):
                break
        for name, counts in seen.items():
            self.kinds[name] = judge_kind(counts, self._options.date_format) or Kind.NUMBER
        return any(self.kinds[name] is not Kind.NUMBER for name in seen)

    def memory_needed(self, request: Request) -> int:
        filtering = 0
        if self._options.where:
            filtering = polars_memory(request.n_threads) + 2 * request.batch_bytes
        row_filter = self._row_filter(request)
        # Asking a file may cost a look at its footer, so the largest stand for the others.
        largest = heapq.nlargest(_PARTS_MEASURED, self._parts, key=lambda part: part.size)
        plans = (_Plan(part, self, request, row_filter, self._options) for part in largest)
        needs = (plan.part.memory_needed(plan.wanted, request) for plan in plans)
        return filtering + max(needs, default=0)

    def read(self, request: Request) -> Generator[Batch]:
        return self._batches(request, self._row_filter(request), self.kept_schema(request))

    def kept_schema(self, request: Request) -> pa.Schema:
        row_filter = self._row_filter(request)
        plans = [
            _Plan(part, self, request, row_filter, self._options) for part in self._distinct_parts
        ]
        return pa.schema(
            (name, _common_type(name, [(plan.part, plan.field(name).type) for plan in plans]))
            for name in request.keep
        )

    def _row_filter(self, request: Request) -> RowFilter | None:
        return RowFilter(self._options.where, request.n_threads) if self._options.where else None

    def _batches(
        self, request: Request, row_filter: RowFilter | None, kept_schema: pa.Schema
    ) -> Generator[Batch]:
        total_size = max(1, sum(part.size for part in self._parts))
        size_read = 0
        with arrow_resources(request.n_threads):
            for part in self._parts:
                plan = _Plan(part, self, request, row_filter, self._options)
                for chunk in part.chunks(plan.wanted, request):
                    progress = chunk.progress
                    if progress is not None:
                        progress = (size_read + progress * part.size) / total_size
                    chunk = plan.filter(chunk)
                    if chunk.n_rows:
                        yield plan.batch(chunk, kept_schema, progress)
                    # Or else it would stay in memory while the next one is decoded.
                    del chunk
                size_read += part.size


class _Plan:
    """How one part serves a request."""

    def __init__(
        self,
        part: Part,
        source: Source,
        request: Request,
        row_filter: RowFilter | None,
        options: ReadOptions,
    ) -> None:
        self.part = part
        self._source = source
        self._request = request
        self._row_filter = row_filter
        self._options = options
        self._sentinels = sentinels_by_column(options, part.fields)
        tested = row_filter.columns if row_filter else []
        self._own_names = {
            name: resolve_name(name, part.fields, part.name)
            for name in (*request.columns, *request.keep, *tested)
        }
        self._fields = {name: self._spelled(name) for name in self._own_names}
        self.wanted: dict[str, Kind | None] = {}
        for name, kind in request.columns.items():
            self._require_supported(name)
            own_name = self._own_names[name]
            self.wanted[own_name] = kind if self.wanted.get(own_name, kind) is kind else None
        self.wanted.update((self._own_names[name], None) for name in (*request.keep, *tested))

    def field(self, name: str) -> Field:
        return self._fields[name]

    def filter(self, chunk: Chunk) -> Chunk:
        if not self._row_filter or not chunk.n_rows:
            return chunk
        kinds, resolve = self._source.kinds, self._source.resolve
        operands = {
            name: self._apply(operand, chunk, name, kinds[resolve(name)])
            for name in self._row_filter.columns
        }
        rows = np.flatnonzero(self._row_filter.select(operands, chunk.n_rows))
        if len(rows) == chunk.n_rows:
            return chunk
        indices, locate = to_arrow(rows), chunk.locate
        arrays = {name: _takeable(array).take(indices) for name, array in chunk.arrays.items()}
        sparse = chunk.sparse and chunk.sparse.take(rows)
        return Chunk(len(rows), arrays, lambda row: locate(int(rows[row])), chunk.progress, sparse)

    def batch(self, chunk: Chunk, kept_schema: pa.Schema, progress: float | None) -> Batch:
        columns = {
            name: self._apply(convert, chunk, name, kind)
            for name, kind in self._request.columns.items()
        }
        kept = None
        if kept_schema.names:
            arrays = [self._kept(chunk, field.name, field.type) for field in kept_schema]
            kept = pa.RecordBatch.from_arrays(arrays, schema=kept_schema)
        origin = self.part.name
        return Batch(chunk.n_rows, columns, kept, origin, chunk.locate, progress, chunk.sparse)

    def _apply(
        self,
        conversion: Callable[[pa.Array, Kind, Field, Sentinels], Converted],
        chunk: Chunk,
        name: str,
        kind: Kind,
    ) -> Converted:
        own_name = self._own_names[name]
        try:
            return conversion(
                chunk.arrays[own_name], kind, self._fields[name], self._sentinels[own_name]
            )
        except BadValueError as error:
            failure = LateKindError if self._fields[name].kind is None else DataError
            raise failure(f"{chunk.locate(error.index)}, column {own_name!r}: {error}") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"{self.part.name}, column {own_name!r}: {error}") from None

    def _kept(self, chunk: Chunk, name: str, data_type: pa.DataType) -> pa.Array:
        array = chunk.arrays[self._own_names[name]]
        try:
            return array if array.type == data_type else array.cast(data_type)
        except pa.ArrowException as error:
            message = f"{self.part.name}: column {name!r} cannot be kept as {data_type}: {error}"
            raise DataError(message) from None

    def _spelled(self, name: str) -> Field:
        """The field, with the options that say how text in a typed format is spelled."""
        field, options = self.part.fields[self._own_names[name]], self._options
        if field.kind is not Kind.TEXT:
            return field
        return dataclasses.replace(
            field,
            decimal=field.decimal or options.decimal,
            date_format=field.date_format or options.date_format,
            keeps_case=name in self._request.dense,
        )

    def _require_supported(self, name: str) -> None:
        field = self._fields[name]
        if Kind.UNSUPPORTED in (field.kind, self._request.columns[name]):
            raise DataError(
                f"{self.part.name}: column {name!r} is nested or binary ({field.type}), so a model "
                f"cannot use it. Leave it out with drop=[{name!r}], or --drop on the command line."
            )


def _takeable(array: pa.Array) -> pa.Array:
    return plain_values(array) if pa.types.is_string_view(array.type) else array


def _merge_columns(parts: Sequence[Part]) -> tuple[dict[str, Kind | None], frozenset[str]]:
    """Every part's columns. The first values decide a kind, as they would in a single file."""
    kinds: dict[str, Kind | None] = {}
    optional = set()
    for part in parts:
        unmatched = [name for name in kinds if name not in part.fields]
        for own_name, field in part.fields.items():
            matches = [] if own_name in kinds else matching_names(own_name, unmatched)
            name = matches[0] if len(matches) == 1 else own_name
            known = kinds.get(name)
            if known is None or (known is Kind.BOOLEAN and field.kind is Kind.NUMBER):
                kinds[name] = field.kind
            if field.optional:
                optional.add(name)
    return kinds, frozenset(optional)


def _common_type(name: str, types: Sequence[tuple[Part, pa.DataType]]) -> pa.DataType:
    """A type that holds a kept column's values from every part."""
    distinct = list(dict.fromkeys(data_type for _, data_type in types))
    if len(distinct) == 1:
        return distinct[0]
    plain = [each.value_type if pa.types.is_dictionary(each) else each for each in distinct]
    with contextlib.suppress(pa.ArrowException):
        schemas = [pa.schema([(name, each)]) for each in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    for part, data_type in types:
        if kind_of(data_type) is Kind.UNSUPPORTED:
            raise DataError(
                f"{part.name}: column {name!r} is {data_type} here and of another type in other "
                "files, so it cannot be kept."
            )
    return pa.large_string()
