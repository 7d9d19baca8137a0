"""What every reader offers: a table's columns, and its rows in batches of bounded size."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import DataError


class LateKindError(DataError):
    """A column that was blank in the first rows holds something other than numbers."""


class Kind(enum.Enum):
    """What a column holds, whatever type the file uses for it."""

    NUMBER = "number"
    BOOLEAN = "boolean"
    TEXT = "text"
    TIMESTAMP = "timestamp"
    DURATION = "duration"
    UNSUPPORTED = "unsupported"


@dataclass(frozen=True)
class Levels:
    """A text column: `values[codes[row]]`, where a code of -1 is missing.

    `values` is an Arrow string array in no set order, without nulls or repeats. It may hold
    entries that no row uses.
    """

    codes: NDArray[np.int32]
    values: pa.Array


# Numbers are contiguous float32, float64, int8 to int64, or uint8. NaN is missing.
Column = NDArray[Any] | Levels


@dataclass(frozen=True)
class SparseRows:
    """Numeric columns, as the entries that each row lists. A row lists a column at most once."""

    # Row r has the entries from `starts[r]` to `starts[r + 1]`. The first start is 0.
    starts: NDArray[np.int64]
    # Positions in the request's `columns`, in any order.
    columns: NDArray[np.int32]
    # Contiguous float32 or float64. NaN is missing.
    values: NDArray[Any]
    # The value of an entry that is not listed: 0, or NaN where `missing` has 0 for all columns.
    absent: float

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    def slice(self, start: int, stop: int) -> SparseRows:
        starts = self.starts[start : stop + 1]
        own = slice(starts[0], starts[-1])
        return SparseRows(starts - starts[0], self.columns[own], self.values[own], self.absent)

    def take(self, rows: NDArray[np.intp]) -> SparseRows:
        sizes = self.starts[rows + 1] - self.starts[rows]
        starts = np.r_[0, np.cumsum(sizes)]
        entries = np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], sizes)
        return SparseRows(starts, self.columns[entries], self.values[entries], self.absent)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. The arrays stay valid after the next batch is read."""

    n_rows: int
    # The request's columns, apart from those in `sparse`.
    columns: dict[str, Column]
    # The request's `keep` columns, with their own types and values.
    kept: pa.RecordBatch | None
    # The file that the rows come from, or the source's name. A batch never spans two files.
    origin: str
    # Says where a row of this batch stands, such as "a.csv, line 7". Called for errors only.
    locate: Callable[[int], str]
    # The share of the source read so far, where that is known.
    progress: float | None
    # The columns that `Source.sparsity` marks.
    sparse: SparseRows | None = None


@dataclass(frozen=True)
class Request:
    """The columns to read, each as a given kind. `Kind.TEXT` gives `Levels`, the rest numbers."""

    columns: Mapping[str, Kind]
    keep: Sequence[str] = ()
    batch_bytes: int = 16 << 20
    n_threads: int = 1
    # Those of `columns` that must never come as sparse entries, such as the target.
    dense: Sequence[str] = ()


@dataclass(frozen=True)
class Sparsity:
    """How a sparse source serves a request. It holds for every batch."""

    # For each of the request's columns, whether it comes in `Batch.sparse`.
    is_sparse: NDArray[np.bool_]
    absent: float
    # The mean over the whole source, whatever the request.
    entries_a_row: float


# By column: its kind, decimal mark, date format, and whether it looked like small integers.
Habits = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of what a reader would otherwise find out by itself."""

    format: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    date_format: str | None = None
    where: str | None = None
    # Values that mean missing, by column name. The key "*" stands for every column that
    # `missing_exempt` does not list.
    missing: Mapping[str, Sequence[float | str]] = field(default_factory=dict)
    missing_exempt: Sequence[str] = ()
    # Of the files that the data names, the absolute paths of those to read. None is all.
    only: Container[str] | None = None
    # From `Source.habits` of earlier files, which stand in for a first file.
    habits: Habits = field(default_factory=dict)


class Source(ABC):
    """A table that can be streamed."""

    name: str
    kinds: dict[str, Kind]
    # Columns that are in the table but are features only when named, such as Hive partitions.
    optional: frozenset[str] = frozenset()
    # Known only where it costs no pass over the data.
    n_rows: int | None = None
    # Whether a second pass is possible, and about as cheap as reading a raw copy from disk.
    cheap_to_reread: bool = False
    # The files behind the table, in reading order.
    files: Sequence[str] = ()
    # The column of labels, in a format that has one.
    label: str | None = None
    # The number of columns, in a matrix or file that tells them apart by position alone.
    width: int | None = None

    def describe(self) -> dict[str, str]:
        """What the reader has found out or guessed, for a person to check."""
        return {}

    def habits(self) -> Habits:
        """What its first CSV file has settled, which a later file alone might not show."""
        return {}

    def settle_blanks(self, n_threads: int) -> bool:
        """Reads on to judge the columns that began blank, and says whether `kinds` has changed."""
        return False

    def sparsity(self, request: Request) -> Sparsity | None:
        """None where batches have no `sparse` part."""
        return None

    @abstractmethod
    def shares(self, count: int, may_split_files: bool) -> list[Source | None]:
        """Runs of rows, of about equal size, that are read as the whole is. None has no rows."""

    @abstractmethod
    def of_files(self, names: Container[str]) -> Source:
        """Those of its `files`, read as the whole is."""

    @abstractmethod
    def kept_schema(self, request: Request) -> pa.Schema:
        """The types of the request's `keep` columns."""

    @abstractmethod
    def resolve(self, name: str) -> str:
        """The table's own spelling of a column's name, or a `DataError` that names it."""

    @abstractmethod
    def memory_needed(self, request: Request) -> int:
        """A bound on the resident bytes that `read` adds, with one batch held by the caller."""

    @abstractmethod
    def read(self, request: Request) -> Generator[Batch]:
        """The rows in order, in batches that are never empty, keyed by the request's names."""
