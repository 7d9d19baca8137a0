"""Streams batches of results to a Parquet or CSV file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ooboost.errors import DataError, ParameterError, ResourceError
from ooboost.readers.arrays import text_array, to_arrow
from ooboost.readers.convert import plain_values
from ooboost.readers.part import MIB, kind_of
from ooboost.readers.source import Kind

__all__ = ["WRITER_MEMORY", "Writer", "open_writer", "output_format", "to_arrow"]

# A bound on the resident bytes that a writer adds to the batch that it is given.
WRITER_MEMORY = 48 * MIB

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".csv.gz": "csv.gz"}
_ROW_GROUP_BYTES = 16 * MIB
_ROW_GROUP_ROWS = 1 << 20
# What a spreadsheet would run. After a sign, only a call or a reference to something outside
# does harm, so that ids such as -7, -Nq3_x and +44 20 7946 can stay as they are.
_FORMULA = r"(?s)^(\s*(?:[=@]|[-+].*[(|!\[]))"


class Writer(Protocol):
    """Takes batches that all have the schema of the first."""

    def write(self, batch: pa.RecordBatch) -> None: ...


def output_format(path: str | os.PathLike[str]) -> str:
    """The format that a file's extension asks for: "parquet", "csv" or "csv.gz"."""
    name = os.fspath(path)
    for extension, format in _FORMATS.items():
        if name.lower().endswith(extension):
            return format
    raise ParameterError(f"Cannot tell how to write {name}. End it in .parquet, .csv or .csv.gz.")


@contextlib.contextmanager
def open_writer(path: str | os.PathLike[str], format: str, name: str = "") -> Iterator[Writer]:
    """Its file is complete when the block ends without an error. Messages call it `name`."""
    if format not in _FORMATS.values():
        raise ParameterError(f"Cannot write {format!r}. Choose 'parquet', 'csv' or 'csv.gz'.")
    name = name or os.fspath(path)
    with _writing(name):
        sink = pa.output_stream(os.fspath(path), compression="gzip" if format == "csv.gz" else None)
    writer = _ParquetWriter(sink, name) if format == "parquet" else _CsvWriter(sink, name)
    try:
        yield writer
        with _writing(name):
            writer.finish()
            sink.close()
    finally:
        # After an error, that error is the one to report.
        for resource in (writer.encoder, sink):
            with contextlib.suppress(OSError, pa.ArrowException):
                if resource is not None:
                    resource.close()


@contextlib.contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise ResourceError(f"Cannot write to {name}: {reason}.") from None


class _ParquetWriter:
    """Gathers small batches, since every row group adds to a footer that stays in memory."""

    def __init__(self, sink: pa.NativeFile, name: str) -> None:
        self._sink = sink
        self._name = name
        self._pending: list[pa.RecordBatch] = []
        self._n_rows = self._n_bytes = 0
        self.encoder: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        with _writing(self._name):
            if self.encoder is None:
                # A dictionary of scores would only be built and then given up.
                repeating = [each.name for each in batch.schema if kind_of(each.type) is Kind.TEXT]
                self.encoder = pq.ParquetWriter(self._sink, batch.schema, use_dictionary=repeating)
            self._pending.append(batch)
            self._n_rows += batch.num_rows
            self._n_bytes += batch.get_total_buffer_size()
            if self._n_rows >= _ROW_GROUP_ROWS or self._n_bytes >= _ROW_GROUP_BYTES:
                self._flush()

    def finish(self) -> None:
        self._flush()
        if self.encoder is not None:
            self.encoder.close()

    def _flush(self) -> None:
        if self._n_rows:
            self.encoder.write_table(pa.Table.from_batches(self._pending), self._n_rows)
        self._pending = []
        self._n_rows = self._n_bytes = 0


class _CsvWriter:
    def __init__(self, sink: pa.NativeFile, name: str) -> None:
        self._sink = sink
        self._name = name
        self.encoder: Any = None

    def write(self, batch: pa.RecordBatch) -> None:
        names = batch.schema.names
        cells = [_cells(array, name) for array, name in zip(batch.columns, names, strict=True)]
        batch = pa.RecordBatch.from_arrays(cells, names=_inert(text_array(names)).to_pylist())
        with _writing(self._name):
            if self.encoder is None:
                self.encoder = pyarrow.csv.CSVWriter(self._sink, batch.schema)
            self.encoder.write_batch(batch)

    def finish(self) -> None:
        if self.encoder is not None:
            self.encoder.close()


def _cells(array: pa.Array, name: str) -> pa.Array:
    kind = kind_of(array.type)
    if kind is Kind.UNSUPPORTED:
        raise DataError(f"CSV cannot hold column {name!r} ({array.type}). Write Parquet instead.")
    array = plain_values(array)
    return _inert(array) if kind_of(array.type) is Kind.TEXT else array


def _inert(text: pa.Array) -> pa.Array:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(text, _FORMULA, r"'\1")
