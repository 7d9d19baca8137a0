"""Reads tables that are in memory, and streams of them, a slice at a time."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.arrays import to_arrow
from ooboost.readers.locations import reading
from ooboost.readers.memory_columns import (
    MemoryColumn,
    is_instance,
    is_row_major,
    is_sparse_matrix,
    matrix_columns,
    memory_column,
    require_length,
    transposed,
)
from ooboost.readers.names import positional_names, require_distinct, resolve_name
from ooboost.readers.part import (
    PROBED_ROWS,
    Chunk,
    Part,
    Wanted,
    conversion_memory,
    decoded_width,
    row_locator,
    rows_per_chunk,
    typed_field,
    varies_in_size,
)
from ooboost.readers.polars_runtime import load_polars, polars_errors
from ooboost.readers.runtime import arrow_memory
from ooboost.readers.source import Request

_LAZY_FRAME_ROWS = 1 << 16


def is_table(data: object) -> bool:
    """Whether the data is a whole table in memory."""
    if isinstance(data, list | tuple):
        return (
            bool(data) and isinstance(data[0], list | tuple | np.ndarray) and np.ndim(data[0]) == 1
        )
    return (
        isinstance(data, pa.Table | pa.RecordBatch | np.ndarray | Mapping)
        or is_instance(data, "polars", "DataFrame")
        or is_instance(data, "pandas", "DataFrame")
    )


class FramePart(Part):
    """A table in memory. Only the slice in hand is ever converted."""

    def __init__(
        self, table: Any, attached: Mapping[str, Any], name: str = "the table", first_row: int = 0
    ) -> None:
        self.name = name
        self._first_row = first_row
        if isinstance(table, list | tuple):
            table = np.array(table, dtype=object)
        if isinstance(table, np.matrix):
            table = np.asarray(table)
        named = _named_columns(table)
        if not named:
            raise DataError(f"There are no columns in {name}.")
        self._matrix = table if isinstance(table, np.ndarray) and table.ndim == 2 else None
        self._positions = {}
        if self._matrix is not None and is_row_major(self._matrix):
            self._positions = {name: position for position, (name, _) in enumerate(named)}
        named += [(name, memory_column(values, name)) for name, values in attached.items()]
        require_distinct([name for name, _ in named], self.name)
        self._columns = dict(named)
        self.n_rows = self._n_rows = named[0][1].n_rows
        require_length(self._columns, self._n_rows, self.name)
        self.fields = {name: typed_field(column.type) for name, column in named}
        self.cheap_to_reread = True

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        fixed_bytes = sum(decoded_width(self.fields[name].type) for name in wanted)
        varying = [name for name in wanted if varies_in_size(self.fields[name].type)]
        start = 0
        while start < self._n_rows:
            probe = self._slices(varying, start, min(start + PROBED_ROWS, self._n_rows))
            text_bytes = sum(array.nbytes / len(array) for array in probe.values())
            stop = min(start + rows_per_chunk(request, fixed_bytes + text_bytes), self._n_rows)
            locate = row_locator(self.name, self._first_row + start)
            yield Chunk(
                stop - start, self._slices(wanted, start, stop), locate, stop / self._n_rows
            )
            start = stop

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        return arrow_memory(0) + conversion_memory(self, wanted, request)

    def _slices(self, names: Iterable[str], start: int, stop: int) -> dict[str, pa.Array]:
        arrays = {}
        in_matrix = [name for name in names if name in self._positions]
        if self._matrix is not None and in_matrix:
            block = transposed(self._matrix[start:stop], [self._positions[n] for n in in_matrix])
            arrays = dict(zip(in_matrix, map(to_arrow, block), strict=True))
        with reading(self.name):
            for name in names:
                if name not in arrays:
                    arrays[name] = self._columns[name].slice(start, stop)
        return arrays


class StreamPart(Part):
    """Tables that arrive one after another. The first one says what the columns are."""

    def __init__(self, name: str, first: Any, tables: Callable[[], Iterator[Any]]) -> None:
        self.name = name
        self._tables = tables
        self.fields = self._frame(first, 0).fields

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        first_row = 0
        for table in self._tables():
            frame = self._frame(table, first_row)
            where = f"{self.name}, from row {first_row + 1},"
            own_names = {name: resolve_name(name, frame.fields, where) for name in wanted}
            for chunk in frame.chunks({own_names[n]: kind for n, kind in wanted.items()}, request):
                arrays = {name: chunk.arrays[own_name] for name, own_name in own_names.items()}
                yield Chunk(chunk.n_rows, arrays, chunk.locate, None)
            first_row += frame.n_rows or 0

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        return arrow_memory(0) + conversion_memory(self, wanted, request)

    def _frame(self, table: Any, first_row: int) -> FramePart:
        if is_sparse_matrix(table):
            raise DataError(
                f"{self.name} gave a sparse matrix, which can only be passed whole. Join the "
                "pieces with scipy.sparse.vstack, or write them to LIBSVM files."
            )
        if not is_table(table):
            raise DataError(
                f"{self.name} gave a value of type {type(table).__name__}, where a data frame, "
                "an Arrow batch or a 2-D array was expected."
            )
        return FramePart(table, {}, self.name, first_row)


def stream_part(data: Any) -> StreamPart:
    """Wraps a LazyFrame, an Arrow stream, or any iterable of tables."""
    if is_instance(data, "polars", "LazyFrame"):
        return _lazy_frame_part(data)
    if hasattr(data, "__arrow_c_stream__"):
        name = "the Arrow stream"
        with reading(name):
            reader = pa.RecordBatchReader.from_stream(data)
        empty = [pa.nulls(0, field.type) for field in reader.schema]
        first = pa.RecordBatch.from_arrays(empty, names=reader.schema.names)
        return StreamPart(name, first, _only_once(_stream_batches(reader, name), name))
    name = "the iterator"
    tables = iter(data)
    first = next(tables, None)
    if first is None:
        raise DataError("The data holds no tables or files.")
    if tables is not data:
        return StreamPart(name, first, lambda: iter(data))
    return StreamPart(name, first, _only_once(itertools.chain([first], tables), name))


def already_read(name: str) -> DataError:
    """The error for a second pass over a source that allows only one."""
    return DataError(
        f"Cannot read {name} a second time. Pass a new one, save it to a file, "
        "or make a store of it with `prepare`."
    )


def _lazy_frame_part(query: Any) -> StreamPart:
    name = "the LazyFrame"
    polars = load_polars()
    failures: tuple[type[BaseException], ...] = (*polars_errors(), OSError)

    @contextlib.contextmanager
    def running() -> Iterator[None]:
        try:
            yield
        except failures as error:
            raise DataError(f"Cannot read {name}: {str(error).splitlines()[0]}") from None

    def frames() -> Iterator[Any]:
        load_polars()
        with running():
            yield from query.collect_batches(chunk_size=_LAZY_FRAME_ROWS)

    with running():
        return StreamPart(name, polars.DataFrame(schema=query.collect_schema()), frames)


def _stream_batches(reader: pa.RecordBatchReader, name: str) -> Iterator[pa.RecordBatch]:
    with reading(name):
        yield from reader


def _only_once(tables: Iterator[Any], name: str) -> Callable[[], Iterator[Any]]:
    unread = [tables]

    def take() -> Iterator[Any]:
        if not unread:
            raise already_read(name)
        return unread.pop()

    return take


def _named_columns(table: Any) -> list[tuple[str, MemoryColumn]]:
    if isinstance(table, pa.Table | pa.RecordBatch):
        pairs = zip(table.schema.names, table.columns, strict=True)
    elif is_instance(table, "polars", "DataFrame"):
        load_polars()
        pairs = zip(table.columns, table.get_columns(), strict=True)
    elif not isinstance(table, np.ndarray):
        pairs = table.items()
    elif table.dtype.names:
        pairs = zip(table.dtype.names, (table[name] for name in table.dtype.names), strict=True)
    elif table.ndim == 2:
        return list(zip(positional_names(table.shape[1]), matrix_columns(table), strict=True))
    else:
        raise DataError(
            f"Expected a 2-D array of rows and columns, but its shape is {table.shape}. Reshape "
            "your data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    return [(str(name), memory_column(values, str(name))) for name, values in pairs]
