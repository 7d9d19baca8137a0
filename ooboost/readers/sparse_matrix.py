"""Reads a SciPy sparse matrix or array by rows, without importing SciPy or changing the matrix."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import DataError
from ooboost.readers.memory_columns import memory_column, require_length
from ooboost.readers.part import PROBED_ROWS, Chunk, row_locator, typed_field, varies_in_size
from ooboost.readers.source import SparseRows
from ooboost.readers.sparse_part import MAX_WIDTH, WIDTH_LIMIT, Limits, SparsePart

_NAME = "the sparse matrix"
# What SciPy takes for each entry and each row on the way to CSR. DOK goes through Python tuples.
_CONVERSION_BYTES, _DOK_CONVERSION_BYTES = 40, 160
_CHECKED_AT_ONCE = 1 << 16


class MatrixPart(SparsePart):
    """CSR is sliced in place. Any other format is converted for the length of each read."""

    def __init__(self, matrix: Any, attached: Mapping[str, Any]) -> None:
        _require_usable(matrix)
        self._matrix = matrix
        self.name, self.cheap_to_reread = _NAME, True
        self.n_rows, self.width = map(int, matrix.shape)
        self.longest_row = _checked_longest_row(matrix)
        self.n_entries = int(matrix.nnz)
        self.dtype = np.dtype(np.float64) if matrix.dtype.itemsize > 8 else matrix.dtype
        self._columns = {name: memory_column(values, name) for name, values in attached.items()}
        require_length(self._columns, self.n_rows, self.name)
        self.fields = {name: typed_field(column.type) for name, column in self._columns.items()}
        probed = min(PROBED_ROWS, self.n_rows)
        texts = [column for column in self._columns.values() if varies_in_size(column.type)]
        self.text_bytes = sum(column.slice(0, probed).nbytes for column in texts) / max(probed, 1)

    def chunks(self, names: Collection[str], limits: Limits, n_threads: int) -> Iterator[Chunk]:
        matrix = self._matrix.tocsr()
        start = 0
        while start < self.n_rows:
            ends = matrix.indptr[start : start + limits.rows + 1].astype(np.int64)
            n_rows = max(1, int(np.searchsorted(ends, ends[0] + limits.entries, "right")) - 1)
            stop = start + n_rows
            arrays = {name: self._columns[name].slice(start, stop) for name in names}
            rows = self._rows(matrix, ends[: n_rows + 1])
            yield Chunk(n_rows, arrays, row_locator(self.name, start), stop / self.n_rows, rows)
            start = stop

    def memory_needed(self, limits: Limits) -> int:
        if self._matrix.format == "csr":
            return 0
        each = _DOK_CONVERSION_BYTES if self._matrix.format == "dok" else _CONVERSION_BYTES
        return each * self.n_entries + _CONVERSION_BYTES * self.n_rows

    def _rows(self, matrix: Any, ends: NDArray[np.int64]) -> SparseRows:
        own = slice(ends[0], ends[-1])
        _require_within(matrix.indices[own], self.width)
        # A new matrix judges its own order, where the caller's may hold a stale verdict.
        arrays = (matrix.data[own], matrix.indices[own], ends - ends[0])
        rows = type(matrix)(arrays, shape=(len(ends) - 1, self.width))
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        columns = rows.indices.astype(np.int32, copy=False)
        values = rows.data.astype(self.dtype, copy=False)
        return SparseRows(rows.indptr.astype(np.int64), columns, values, 0.0)


def _require_usable(matrix: Any) -> None:
    if len(matrix.shape) != 2 or not matrix.shape[1]:
        raise DataError(f"Expected rows and columns, but {_NAME} has shape {matrix.shape}.")
    if matrix.shape[1] > MAX_WIDTH:
        raise DataError(f"There are {matrix.shape[1]:,} columns in {_NAME}. {WIDTH_LIMIT}")
    if matrix.dtype.kind not in "biuf":
        raise DataError(f"Expected real numbers, but {_NAME} holds {matrix.dtype}.")


def _checked_longest_row(matrix: Any) -> int:
    """A bound on a row's entries. It checks the indices, which SciPy would follow blindly."""
    n_rows, width = matrix.shape
    if matrix.format == "csr":
        return _checked_longest_run(matrix, n_rows)
    if matrix.format == "csc":
        _checked_longest_run(matrix, width)
        _require_within(matrix.indices[: matrix.indptr[-1]], n_rows)
    elif matrix.format == "bsr":
        _checked_longest_run(matrix, n_rows // matrix.blocksize[0])
        _require_within(matrix.indices[: matrix.indptr[-1]], width // matrix.blocksize[1])
    elif matrix.format == "coo":
        _require(matrix.row.shape == matrix.col.shape == matrix.data.shape, "arrays differ in size")
        _require_within(matrix.row, n_rows)
        _require_within(matrix.col, width)
    elif matrix.format == "lil":
        paired = zip(matrix.rows, matrix.data, strict=False)
        is_even = all(len(columns) == len(values) for columns, values in paired)
        _require(is_even and len(matrix.rows) == len(matrix.data) == n_rows, "lists differ in size")
    return int(width)


def _checked_longest_run(matrix: Any, n_runs: int) -> int:
    """The most entries between two neighbours in `indptr`."""
    ends = matrix.indptr
    _require(
        ends.dtype.kind == "i" and ends.shape == (n_runs + 1,), "indptr does not fit its shape"
    )
    is_inside = ends[0] == 0 and ends[-1] <= len(matrix.indices) == len(matrix.data)
    _require(is_inside, "indptr, indices and data do not fit each other")
    longest = 0
    for start in range(0, n_runs, _CHECKED_AT_ONCE):
        block = ends[start : start + _CHECKED_AT_ONCE + 1]
        _require((block[1:] >= block[:-1]).all(), "indptr is not in order")
        longest = max(longest, int(np.diff(block).max()))
    return longest


def _require_within(indices: NDArray[Any], size: int) -> None:
    _require(indices.dtype.kind in "iu" and indices.ndim == 1, "indices are not integers")
    if len(indices):
        _require(indices.min() >= 0 and indices.max() < size, "indices lie outside its shape")


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise DataError(f"Cannot read {_NAME}: its {fault}. Check how it was built.")
