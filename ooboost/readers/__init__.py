"""Streams files and tables as batches of columns. Nothing else knows CSV, Parquet or frames."""

from ooboost.readers.opening import open_source
from ooboost.readers.source import (
    Batch,
    Column,
    Kind,
    LateKindError,
    Levels,
    ReadOptions,
    Request,
    Source,
    SparseRows,
    Sparsity,
)

__all__ = [
    "Batch",
    "Column",
    "Kind",
    "LateKindError",
    "Levels",
    "ReadOptions",
    "Request",
    "Source",
    "SparseRows",
    "Sparsity",
    "open_source",
]
