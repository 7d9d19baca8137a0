"""Streams a Parquet file page by page, however large its row groups are."""

from __future__ import annotations

import bisect
import contextlib
import copy
import itertools
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ooboost.readers.locations import Location, reading
from ooboost.readers.names import require_distinct
from ooboost.readers.parquet_footer import column_chunks, decoder_memory, has_small_dictionaries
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
from ooboost.readers.runtime import arrow_memory, one_ahead
from ooboost.readers.source import Kind, Request

_LOCAL_BUFFER = 1 << 16
# Each read from an object store is a request, so it must fetch more.
_REMOTE_BUFFER = 1 << 20
_PARSED_FOOTER_GROWTH = 12


class ParquetPart(Part):
    """One Parquet file. It keeps no footer, so that memory does not grow with the file count."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._buffer_size = _LOCAL_BUFFER if location.is_local else _REMOTE_BUFFER
        self.name, self.size = location.name, location.size
        self.cheap_to_reread = location.is_local
        with reading(self.name), location.open() as file:
            parquet = self._reader(file)
            schema, self.n_rows = parquet.schema_arrow, parquet.metadata.num_rows
        # Those of the file's rows that are read.
        self._rows, self._is_cut = range(self.n_rows or 0), False
        require_distinct(schema.names, self.name)
        self.fields = {field.name: typed_field(field.type) for field in schema}

    def describe(self) -> dict[str, str]:
        return {"Format": "Parquet"}

    def between(self, start: Fraction, stop: Fraction) -> Part | None:
        piece = copy.copy(self)
        piece._rows = self._rows[int(start * len(self._rows)) : int(stop * len(self._rows))]
        piece.n_rows, piece._is_cut = len(piece._rows), True
        return piece if piece.n_rows else None

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        with (
            contextlib.closing(self._decode(wanted, request)) as decoded,
            one_ahead(decoded, self._overlaps(wanted, request)) as chunks,
        ):
            yield from chunks

    def _overlaps(self, wanted: Wanted, request: Request) -> bool:
        row_bytes = sum(decoded_width(self.fields[name].type) for name in wanted)
        return request.n_threads > 1 and (self.n_rows or 0) > rows_per_chunk(request, row_bytes)

    def _decode(self, wanted: Wanted, request: Request) -> Generator[Chunk]:
        fixed_bytes = sum(decoded_width(self.fields[name].type) for name in wanted)
        with reading(self.name), self._location.open() as file:
            footer = pq.read_metadata(file)
            encoded = self._dictionary_columns(footer, wanted)
            varying = [
                name
                for name in wanted
                if varies_in_size(self.fields[name].type) and name not in encoded
            ]
            parquet = self._reader(file, metadata=footer, read_dictionary=encoded)
            # The footer gives encoded sizes, so only decoding tells how long a row's text is.
            rows = min(PROBED_ROWS, request.batch_bytes >> 16) if varying else None
            rows = max(1, rows_per_chunk(request, fixed_bytes) if rows is None else rows)
            start, groups = self._row_groups(footer)
            for batch in parquet.iter_batches(rows, groups, list(wanted), request.n_threads > 1):
                if varying and batch.num_rows:
                    text_bytes = sum(batch[name].nbytes for name in varying) / batch.num_rows
                    rows = min(8 * rows, rows_per_chunk(request, fixed_bytes + text_bytes))
                    parquet.reader.set_batch_size(rows)
                first, stop = max(start, self._rows.start), start + batch.num_rows
                if groups is not None:
                    batch = batch[first - start : self._rows.stop - start]
                arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                progress = stop / max(footer.num_rows, stop, 1)
                yield Chunk(batch.num_rows, arrays, row_locator(self.name, first), progress)
                del batch, arrays
                start = stop
                if groups is not None and stop >= self._rows.stop:
                    return

    def _row_groups(self, footer: pq.FileMetaData) -> tuple[int, list[int] | None]:
        """The rows before those that must be decoded, and those, or None for the whole file."""
        if not self._is_cut:
            return 0, None
        sizes = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
        starts = list(itertools.accumulate(sizes, initial=0))
        first = bisect.bisect_right(starts, self._rows.start) - 1
        return starts[first], list(range(first, footer.num_row_groups))

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        with reading(self.name), self._location.open() as file:
            footer = pq.read_metadata(file)
            decoders = sum(
                self._buffer_size + decoder_memory(file, chunks)
                for chunks in column_chunks(footer, wanted).values()
            )
        parsed_footer = _PARSED_FOOTER_GROWTH * footer.serialized_size
        converting = conversion_memory(self, wanted, request)
        converting += request.batch_bytes * self._overlaps(wanted, request)
        return arrow_memory(request.n_threads) + parsed_footer + decoders + converting

    def _dictionary_columns(self, footer: pq.FileMetaData, wanted: Wanted) -> list[str]:
        levels = [name for name in wanted if wanted[name] is Kind.TEXT is self.fields[name].kind]
        chunks = column_chunks(footer, levels)
        return [name for name in levels if has_small_dictionaries(chunks.get(name, []))]

    def _reader(self, file: pa.NativeFile, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(
            file,
            pre_buffer=False,
            buffer_size=self._buffer_size,
            # In nanoseconds, Spark's dates beyond the year 2262 would wrap around.
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            **options,
        )
