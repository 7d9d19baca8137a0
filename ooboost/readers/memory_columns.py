"""Gives any in-memory column an Arrow type, and converts it a slice at a time."""

from __future__ import annotations

import datetime
import decimal
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.errors import DataError
from ooboost.readers.arrays import single_chunk, text_array, to_arrow

# Rows are turned into columns in tiles of this size, which stay in the CPU's cache.
_TILE_BYTES = 1 << 17


@dataclass(frozen=True)
class MemoryColumn:
    """A column, and how to get rows `start` to `stop` of it as an Arrow array."""

    n_rows: int
    type: pa.DataType
    slice: Callable[[int, int], pa.Array]


def is_instance(value: object, module: str, class_name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not imported."""
    # Another thread may be halfway through importing it.
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_sparse_matrix(value: object) -> bool:
    """Whether a value is one of SciPy's sparse matrices or arrays."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def require_length(columns: Mapping[str, MemoryColumn], n_rows: int, table: str) -> None:
    """Refuses a column that does not have one value for each row."""
    for name, column in columns.items():
        if column.n_rows != n_rows:
            raise DataError(
                f"Column {name!r} has {column.n_rows:,} values, but {table} has {n_rows:,} rows."
            )


def memory_column(values: Any, name: str) -> MemoryColumn:
    """Wraps an Arrow array, a Polars or pandas series, a NumPy array or a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _column(len(values), lambda start, stop: single_chunk(values[start:stop]))
    if is_instance(values, "polars", "Series"):
        polars = sys.modules["polars"]
        if values.dtype == polars.Object:
            return _object_column(values.to_numpy())
        if values.dtype in (polars.Int128, polars.UInt128):
            # Arrow has no such type, and its decimals end at 38 digits.
            decimals = values.cast(polars.Decimal(38, 0), strict=False)
            values = decimals if decimals.null_count() == values.null_count() else values.cast(str)
        return _column(len(values), lambda start, stop: values[start:stop].to_arrow())
    if is_instance(values, "pandas", "Series") or is_instance(values, "pandas", "Index"):
        values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if is_instance(values, "pandas.api.extensions", "ExtensionArray"):
        return _pandas_column(values)
    if isinstance(values, list | tuple):
        # Left to itself, NumPy would turn a NaN among strings into the text "nan".
        values = np.array(values, dtype=object)
    values = np.asanyarray(values)
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.ravel(values)
    if values.ndim != 1:
        raise DataError(f"Column {name!r} must have one dimension, but has shape {values.shape}.")
    if values.dtype.kind not in "biufmM":
        return _object_column(values)
    return _column(len(values), lambda start, stop: _from_numpy(values[start:stop]))


def matrix_columns(matrix: NDArray[Any]) -> list[MemoryColumn]:
    """The columns of a 2-D array."""
    return [memory_column(matrix[:, position], "") for position in range(matrix.shape[1])]


def is_row_major(matrix: NDArray[Any]) -> bool:
    """Whether taking a matrix's columns one by one would sweep its memory once for each."""
    plain = type(matrix) in (np.ndarray, np.memmap) and matrix.dtype.kind in "biuf"
    return plain and abs(matrix.strides[0]) > abs(matrix.strides[1])


def transposed(rows: NDArray[Any], positions: list[int]) -> NDArray[Any]:
    """Some columns of a row-major block, each contiguous."""
    columns = np.empty((len(positions), len(rows)), rows.dtype)
    chosen = slice(None) if positions == list(range(rows.shape[1])) else positions
    step = max(64, _TILE_BYTES // (rows.shape[1] * rows.itemsize))
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = rows[start : start + step, chosen].T
    return columns


def _column(n_rows: int, convert: Callable[[int, int], pa.Array]) -> MemoryColumn:
    return MemoryColumn(n_rows, convert(0, min(n_rows, 1)).type, convert)


def _from_numpy(values: NDArray[Any]) -> pa.Array:
    valid = ~np.ma.getmaskarray(values) if hasattr(values, "mask") else None
    values = np.asarray(values)
    if values.dtype.kind not in "mM":
        return to_arrow(values.astype(np.float64) if values.itemsize > 8 else values, valid)
    if np.datetime_data(values.dtype)[0] not in ("s", "ms", "us", "ns"):
        values = values.astype(f"{values.dtype.kind}8[s]")
    present = ~np.isnat(values) if valid is None else valid & ~np.isnat(values)
    return to_arrow(values.view(np.int64), present).view(pa.from_numpy_dtype(values.dtype))


def _pandas_column(values: Any) -> MemoryColumn:
    def convert(start: int, stop: int) -> pa.Array:
        rows = values[start:stop]
        if is_instance(rows, "pandas.arrays", "SparseArray"):
            rows = rows.to_dense()
        return single_chunk(pa.array(rows, from_pandas=True))

    if not is_instance(values, "pandas", "Categorical"):
        return _column(len(values), convert)
    categories = values.categories
    if is_instance(categories, "pandas", "IntervalIndex"):
        categories = categories.astype(str)
    levels = memory_column(categories, "").slice(0, len(categories))

    def encode(start: int, stop: int) -> pa.Array:
        codes = values.codes[start:stop]
        return pa.DictionaryArray.from_arrays(to_arrow(codes, codes >= 0), levels, safe=False)

    return _column(len(values), encode)


def _object_column(values: NDArray[Any]) -> MemoryColumn:
    """A column of Python objects, whose classes decide its type."""
    if values.dtype.kind in "UT":
        classes: set[type] = {str}
    else:
        classes = {type(value) for value in values if not _is_missing(value)}

    def all_are(*bases: type) -> bool:
        return all(issubclass(each, bases) for each in classes)

    def column(convert: Callable[[list[Any]], pa.Array], data_type: Any = None) -> MemoryColumn:
        def convert_slice(start: int, stop: int) -> pa.Array:
            return convert([None if _is_missing(v) else v for v in values[start:stop].tolist()])

        return MemoryColumn(len(values), data_type or convert([]).type, convert_slice)

    if not classes:
        return column(lambda rows: pa.nulls(len(rows)))
    if all_are(bool, np.bool_):
        return column(lambda rows: _from_objects(rows, np.bool_))
    if all_are(numbers.Integral) and all(_is_missing(v) or abs(int(v)) < 2**63 for v in values):
        return column(lambda rows: _from_objects(rows, np.int64))
    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        return column(lambda rows: _from_objects(rows, np.float64))
    if all_are(datetime.date, np.datetime64):
        return column(lambda rows: _from_numpy(np.array(list(map(_in_utc, rows)), "M8[us]")))
    if all_are(datetime.timedelta, np.timedelta64):
        return column(lambda rows: _from_numpy(np.array(rows, "m8[us]")))
    if any(issubclass(each, list | tuple | dict | set | bytes | np.ndarray) for each in classes):
        return column(lambda rows: _spelled(rows).cast(pa.binary()))
    return column(_spelled)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _from_objects(rows: list[Any], dtype: type) -> pa.Array:
    valid = np.array([value is not None for value in rows], bool)
    return to_arrow(np.array([value or 0 for value in rows], dtype), valid)


def _spelled(rows: list[Any]) -> pa.Array:
    return text_array(
        None if v is None else str(int(v) if isinstance(v, float) and v.is_integer() else v)
        for v in rows
    )


def _in_utc(moment: Any) -> Any:
    if getattr(moment, "tzinfo", None):
        return moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return moment
