"""Turns text into the codes of levels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ooboost.readers import Levels
from ooboost.readers.arrays import text_array

MAX_LEVELS = 65535
# The text that one column's levels may hold.
MAX_LEVEL_BYTES = 4 << 20
# What a full collection takes: its text, Arrow's hash table over it, and then Python's strings.
COLLECTOR_MEMORY = 16 << 20

# In a column with more levels than fit a byte, those below this count are treated as missing.
_LEAST_ROWS = 5
_BYTE_LEVELS = 255

Codes = NDArray[np.int32]


def find_levels(values: pa.Array, known: pa.Array) -> Codes:
    """Each value's position in `known`, or -1. A last -1 makes the code -1 look up itself."""
    found = pc.index_in(values, value_set=known)
    positions = np.full(len(values) + 1, -1, np.int32)
    if len(values):
        valid, data = found.buffers()
        positions[:-1] = np.frombuffer(data, np.int32, len(values))
        if found.null_count:
            bits = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")
            positions[:-1][bits[: len(values)] == 0] = -1
    return positions


def as_numbers(codes: Codes) -> NDArray[np.float32]:
    """Codes as the kernels take them, with NaN for missing."""
    return np.where(codes < 0, np.nan, codes).astype(np.float32)


class LevelCollector:
    """Numbers a column's levels as they first appear, until it is full.

    Going by rows, and not by each batch's dictionary, makes the outcome the same for any batches.
    """

    def __init__(self) -> None:
        self._known = text_array([])
        self._counts = np.zeros(0, np.int64)
        self._n_bytes = 0
        self._n_rows = 0
        self.is_full = False

    def add(self, column: Levels) -> Codes:
        """Counts the rows, and returns their provisional codes."""
        positions = find_levels(column.values, self._known)
        uses = np.bincount(column.codes + 1, minlength=len(positions))[1:]
        is_new = (positions[:-1] < 0) & (uses > 0)
        if not self.is_full and is_new.any():
            self._admit(column, is_new, positions)
        is_known = positions[:-1] >= 0
        self._counts[positions[:-1][is_known]] += uses[is_known]
        self._n_rows += len(column.codes)
        return positions[column.codes]

    def _admit(self, column: Levels, is_new: NDArray[np.bool_], positions: Codes) -> None:
        new, first_rows = np.unique(column.codes[np.r_[is_new, False][column.codes]], True)
        new = new[np.argsort(first_rows)]
        indices = pa.Array.from_buffers(pa.int32(), len(new), [None, pa.py_buffer(new)])
        values = column.values.take(indices)
        sizes = np.frombuffer(pc.binary_length(values).buffers()[1], np.int32, len(new))
        n_bytes = self._n_bytes + np.cumsum(sizes, dtype=np.int64)
        n_known = len(self._known)
        n_taken = min(MAX_LEVELS - n_known, int(np.searchsorted(n_bytes, MAX_LEVEL_BYTES, "right")))
        self.is_full = n_taken < len(new)
        self._n_bytes += int(sizes[:n_taken].sum())
        positions[new[:n_taken]] = np.arange(n_known, n_known + n_taken)
        self._known = pa.concat_arrays([self._known, values[:n_taken]])
        self._counts = np.r_[self._counts, np.zeros(n_taken, np.int64)]

    def codes_of(self, column: Levels) -> Codes:
        """The provisional codes of rows that have been counted before."""
        return find_levels(column.values, self._known)[column.codes]

    def finish(self, keep_rare: bool) -> tuple[Sequence[str], NDArray[np.float32], float]:
        """The sorted levels, each provisional code's final one, and the share of rows in them."""
        texts = self._known.to_pylist()
        least = 1 if keep_rare or len(texts) <= _BYTE_LEVELS else _LEAST_ROWS
        kept = sorted(np.flatnonzero(self._counts >= least).tolist(), key=texts.__getitem__)
        final = np.full(len(texts) + 1, np.nan, np.float32)
        final[kept] = np.arange(len(kept))
        return [texts[code] for code in kept], final, int(self._counts[kept].sum()) / self._n_rows

    def __len__(self) -> int:
        return len(self._known)
