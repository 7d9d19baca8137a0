"""What each format supplies: one file or table, as Arrow arrays in chunks of bounded size."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import pyarrow as pa

from ooboost.readers.source import Kind, Request, SparseRows

MIB = 1 << 20
# How many rows are decoded to learn how long their text is.
PROBED_ROWS = 256
_MOST_ROWS = 1 << 18
_HASHING_BYTES = 256

# The columns to fetch, in the part's own spelling. The kind is what the column will be turned
# into, so that a format can decode straight to it. None asks for the values as they are stored.
Wanted = Mapping[str, Kind | None]


@dataclass(frozen=True, slots=True)
class Field:
    """A column of one part."""

    type: pa.DataType
    # None where no value has been seen.
    kind: Kind | None
    optional: bool = False
    # How numbers and dates are spelled, where they are stored as text.
    decimal: str | None = None
    date_format: str | None = None
    # Whether the numbers seen so far were all small integers, which are faster to parse.
    looks_whole: bool = False
    # Whether "True" and "true" are two levels, as they are among class labels.
    keeps_case: bool = False


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one part."""

    n_rows: int
    arrays: dict[str, pa.Array]
    locate: Callable[[int], str]
    # The share of the part read so far, where that is known.
    progress: float | None
    # All entries of a sparse part, with its own column numbers and type.
    sparse: SparseRows | None = None


class Part(ABC):
    """One file or table of a source."""

    name: str
    fields: Mapping[str, Field]
    n_rows: int | None = None
    # The part's share of the work of reading its source, in any unit that all parts share.
    size: int = 1
    cheap_to_reread: bool = False

    def describe(self) -> dict[str, str]:
        """What has been guessed, for a person to check."""
        return {}

    def between(self, start: Fraction, stop: Fraction) -> Part | None:
        """Its rows between two places, from 0 to 1. Unless it can be cut, its middle decides."""
        return self if start <= 0.5 < stop else None

    @abstractmethod
    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        """The wanted columns, in chunks of about `request.batch_bytes` once decoded."""

    @abstractmethod
    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        """A bound on the resident bytes that reading and converting the chunks adds."""


def deal_parts(parts: Sequence[Any], n_shares: int, may_split: bool) -> list[list[Any]]:
    """Into runs of about equal size, of which some may be empty."""
    shares: list[list[Any]] = [[] for _ in range(n_shares)]
    size, start = Fraction(sum(part.size for part in parts), n_shares), 0
    for part in parts:
        between = type(part).between if may_split else Part.between
        for index in range(start // size, math.ceil((start + part.size) / size)):
            first, last = ((edge * size - start) / part.size for edge in (index, index + 1))
            if (
                piece := between(part, max(first, Fraction(0)), min(last, Fraction(1)))
            ) is not None:
                shares[index].append(piece)
        start += part.size
    return shares


def row_locator(table: str, first_row: int) -> Callable[[int], str]:
    """Names a chunk's rows by their number in the table, counted from 1."""
    return lambda row: f"{table}, row {first_row + row + 1}"


def line_locator(file: str, lines: Any) -> Callable[[int], str]:
    """Names a chunk's rows by the lines on which they start."""
    return lambda row: f"{file}, line {lines[row]}"


@functools.lru_cache(maxsize=256)
def kind_of(data_type: pa.DataType) -> Kind | None:
    """The kind of an Arrow type, or None for the type that holds only nulls."""
    types = pa.types
    if types.is_dictionary(data_type):
        return Kind.UNSUPPORTED if kind_of(data_type.value_type) is Kind.UNSUPPORTED else Kind.TEXT
    if isinstance(data_type, pa.BaseExtensionType):
        return kind_of(data_type.storage_type)
    if types.is_null(data_type):
        return None
    if types.is_integer(data_type) or types.is_floating(data_type) or types.is_decimal(data_type):
        return Kind.NUMBER
    if types.is_boolean(data_type):
        return Kind.BOOLEAN
    if data_type in (pa.string(), pa.large_string(), pa.string_view()):
        return Kind.TEXT
    if types.is_timestamp(data_type) or types.is_date(data_type):
        return Kind.TIMESTAMP
    if types.is_duration(data_type) or types.is_time(data_type):
        return Kind.DURATION
    return Kind.UNSUPPORTED


def typed_field(data_type: pa.DataType, optional: bool = False) -> Field:
    """The field of a column whose format states its type."""
    return Field(data_type, kind_of(data_type), optional)


def decoded_width(data_type: pa.DataType) -> int:
    """The bytes that a value takes on its way into a batch, apart from the letters of a text."""
    if pa.types.is_floating(data_type) or pa.types.is_integer(data_type):
        # A null turns even the narrowest integer into a float32.
        return max(4, data_type.byte_width)
    if pa.types.is_boolean(data_type):
        return 4
    return 48 if pa.types.is_decimal(data_type) else 16


def varies_in_size(data_type: pa.DataType) -> bool:
    """Whether a type's values take more than `decoded_width` says, by an amount that varies."""
    is_dictionary = pa.types.is_dictionary(data_type)
    return kind_of(data_type) in (Kind.TEXT, Kind.UNSUPPORTED) and not is_dictionary


def conversion_memory(part: Part, wanted: Wanted, request: Request) -> int:
    """A bound for the caller's batch, the next chunk, its copies, and what allocators cache."""
    types = [part.fields[name].type for name in wanted]
    row_bytes = sum(map(decoded_width, types))
    rows = min(rows_per_chunk(request, row_bytes), part.n_rows or _MOST_ROWS)
    if any(map(varies_in_size, types)):
        return 7 * request.batch_bytes
    # Each column in turn may need a hash table of its values, or their spelling.
    hashing = _HASHING_BYTES if Kind.TEXT in wanted.values() else 0
    return rows * (4 * row_bytes + hashing)


def rows_per_chunk(request: Request, row_bytes: float) -> int:
    """How many rows fill a batch. The cap keeps Ctrl-C prompt on a narrow table of text."""
    return max(1, min(int(request.batch_bytes / max(row_bytes, 1)), _MOST_ROWS))
