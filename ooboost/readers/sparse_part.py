"""What each sparse format supplies, and how a few of its columns become an ordinary part."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ooboost.readers.arrays import to_arrow
from ooboost.readers.part import (
    Chunk,
    Field,
    Part,
    Wanted,
    conversion_memory,
    decoded_width,
    rows_per_chunk,
    typed_field,
)
from ooboost.readers.runtime import arrow_memory
from ooboost.readers.source import Request, SparseRows

MAX_WIDTH = 1 << 22
WIDTH_LIMIT = (
    f"Sparse data can have at most {MAX_WIDTH:,} columns, so renumber those in use or hash "
    "them into fewer."
)
ENTRY_BYTES = 12
_START_BYTES = 8
# A chunk is in use, one is filtered and converted, with indices of its entries, and one is made.
_CHUNKS_HELD = 8


class Limits(NamedTuple):
    """The most that a chunk may hold. A single row may have more entries."""

    rows: int
    entries: int


class SparsePart(ABC):
    """One file or matrix, whose columns f0, f1, ... are listed as entries."""

    name: str
    # The columns that stand beside the entries, such as the label.
    fields: Mapping[str, Field]
    dtype: np.dtype[Any]
    n_rows: int
    width: int
    n_entries: int
    # A bound on the entries of one row.
    longest_row: int
    size: int = 1
    cheap_to_reread: bool = False
    # The letters that a row has in `fields`.
    text_bytes: float = 0

    @abstractmethod
    def chunks(self, names: Collection[str], limits: Limits, n_threads: int) -> Iterator[Chunk]:
        """The named `fields`, and all entries, with their own column numbers and `dtype`."""

    @abstractmethod
    def memory_needed(self, limits: Limits) -> int:
        """A bound on the resident bytes that reading adds, apart from the chunks."""


def dense_fields(
    beside: Mapping[str, Field], positions: Collection[str], dtype: np.dtype[Any]
) -> dict[str, Field]:
    """The fields of a `DensifiedPart`."""
    return {**beside, **dict.fromkeys(positions, typed_field(pa.from_numpy_dtype(dtype)))}


class DensifiedPart(Part):
    """A sparse part whose chunks also spell out the columns in `positions`, zeros included."""

    def __init__(
        self, sparse: SparsePart, fields: Mapping[str, Field], positions: Mapping[str, int]
    ) -> None:
        self._sparse = sparse
        self._positions = positions
        self.fields = fields
        self.name, self.n_rows, self.size = sparse.name, sparse.n_rows, sparse.size

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        names = [name for name in wanted if name in self._positions]
        beside = [name for name in wanted if name not in self._positions]
        width = self._sparse.width
        # Columns beyond the width all fall on a last slot, which no entry has.
        slots = np.full(width + 1, -1, np.int32)
        slots[[min(self._positions[name], width) for name in names]] = range(len(names))
        for chunk in self._sparse.chunks(beside, self._limits(wanted, request), request.n_threads):
            assert chunk.sparse is not None
            if names:
                block = _dense_columns(chunk.sparse, slots, len(names))
                chunk.arrays.update(zip(names, map(to_arrow, block), strict=True))
            yield chunk
            del chunk

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        sparse, limits = self._sparse, self._limits(wanted, request)
        entries = min(max(limits.entries, sparse.longest_row), sparse.n_entries)
        chunk = entries * ENTRY_BYTES + min(limits.rows, sparse.n_rows) * 4 * _START_BYTES
        dense = conversion_memory(self, wanted, request) + 4 * sparse.width
        return arrow_memory(0) + sparse.memory_needed(limits) + _CHUNKS_HELD * chunk + dense

    def _limits(self, wanted: Wanted, request: Request) -> Limits:
        """Half of a batch goes to what every row has, and half to entries."""
        row_bytes = _START_BYTES + sum(decoded_width(self.fields[name].type) for name in wanted)
        rows = rows_per_chunk(request, 2 * (row_bytes + self._sparse.text_bytes))
        return Limits(rows, request.batch_bytes // (2 * ENTRY_BYTES))


def _dense_columns(rows: SparseRows, slots: np.ndarray, n_columns: int) -> np.ndarray:
    block = np.zeros((n_columns, len(rows.starts) - 1), rows.values.dtype)
    targets = slots[rows.columns]
    entries = np.flatnonzero(targets >= 0)
    owners = np.searchsorted(rows.starts, entries, "right") - 1
    block[targets[entries], owners] = rows.values[entries]
    return block
