"""Streams a Parquet file page by page, however large its row groups are."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Generator, Iterator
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
        # Those that are read, where that is not all, and the rows before them.
        self._row_groups: list[int] | None = None
        self._first_row = 0
        require_distinct(schema.names, self.name)
        self.fields = {field.name: typed_field(field.type) for field in schema}

    def describe(self) -> dict[str, str]:
        return {"Format": "Parquet"}

    def split(self, owner: Callable[[float], int]) -> dict[int, Part]:
        with reading(self.name), self._location.open() as file:
            footer = pq.read_metadata(file)
        pieces: dict[int, Any] = {}
        start = 0
        for group in range(footer.num_row_groups):
            if not (n_rows := footer.row_group(group).num_rows):
                continue
            index = owner((start + n_rows / 2) / footer.num_rows)
            if index not in pieces:
                piece = pieces[index] = copy.copy(self)
                piece._row_groups, piece._first_row, piece.n_rows = [], start, 0
            pieces[index]._row_groups.append(group)
            pieces[index].n_rows += n_rows
            start += n_rows
        return pieces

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
            start, has_threads = self._first_row, request.n_threads > 1
            for batch in parquet.iter_batches(rows, self._row_groups, list(wanted), has_threads):
                n_rows = batch.num_rows
                arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                if varying and n_rows:
                    text_bytes = sum(arrays[name].nbytes for name in varying) / n_rows
                    rows = min(8 * rows, rows_per_chunk(request, fixed_bytes + text_bytes))
                    parquet.reader.set_batch_size(rows)
                progress = (start + n_rows) / max(footer.num_rows, start + n_rows, 1)
                yield Chunk(n_rows, arrays, row_locator(self.name, start), progress)
                start += n_rows
                del batch, arrays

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
