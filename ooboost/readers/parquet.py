"""Streams a Parquet file page by page, however large its row groups are."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ooboost.readers.locations import Location, reading
from ooboost.readers.names import require_distinct
from ooboost.readers.part import (
    MIB,
    Chunk,
    Part,
    Wanted,
    decoded_width,
    row_locator,
    rows_per_chunk,
    typed_field,
)
from ooboost.readers.source import Request


class ParquetPart(Part):
    """One Parquet file. It keeps no footer, so that memory does not grow with the file count."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self.name, self.size = location.name, location.size
        self.cheap_to_reread = location.is_local
        with reading(self.name), location.open() as file:
            parquet = pq.ParquetFile(file)
            schema, self.n_rows = parquet.schema_arrow, parquet.metadata.num_rows
        require_distinct(schema.names, self.name)
        self.fields = {field.name: typed_field(field.type) for field in schema}

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        rows = rows_per_chunk(request, sum(decoded_width(self.fields[n].type) for n in wanted))
        with reading(self.name), self._location.open() as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            start = 0
            for batch in parquet.iter_batches(
                rows, columns=list(wanted), use_threads=request.n_threads > 1
            ):
                stop = start + batch.num_rows
                arrays = dict(zip(batch.schema.names, batch.columns))
                yield Chunk(
                    batch.num_rows, arrays, row_locator(self.name, start), stop / (self.n_rows or 1)
                )
                start = stop

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        return 32 * MIB + 3 * MIB * len(wanted) + 4 * request.batch_bytes
