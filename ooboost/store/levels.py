"""Finds a text column's levels, and their codes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ooboost.readers import Levels
from ooboost.readers.arrays import raw_values, text_array, to_arrow, valid_mask

MAX_LEVELS = 65535
# The text that one column's levels may hold.
MAX_LEVEL_BYTES = 4 << 20
# What a level that is kept takes beside its text, as a Python string.
_STRING_OVERHEAD = 100
# Rare levels are dropped only at multiples of this row number, so batches cannot matter.
_EPOCH_ROWS = 1 << 15
COLLECTOR_MEMORY = 3 * MAX_LEVEL_BYTES + _STRING_OVERHEAD * (MAX_LEVELS + _EPOCH_ROWS)

# In a column with more levels than fit a byte, those below this count are treated as missing.
_LEAST_ROWS = 5
_BYTE_LEVELS = 255


def find_levels(values: pa.Array, known: pa.Array) -> NDArray[np.int32]:
    """Each value's position in `known`, or -1. A last -1 makes the code -1 look up itself."""
    found = pc.index_in(values, value_set=known)
    positions = np.where(valid_mask(found), raw_values(found, np.int32), -1)
    return np.append(positions, np.int32(-1))


class FoundLevels(NamedTuple):
    # In sorted order.
    levels: tuple[str, ...]
    # A lower bound on the rows that have one of them.
    n_covered: int
    # Those that were counted to the end, and are too rare to keep.
    rare: list[str]


class LevelCollector:
    """Counts a column's levels. Where there are too many, it keeps the commonest as it goes."""

    def __init__(self) -> None:
        # In order of first appearance, which settles ties.
        self._known = text_array([])
        self._counts = np.zeros(0, np.int64)
        self._n_rows = 0
        self.has_overflowed = False

    def __len__(self) -> int:
        return len(self._known)

    @property
    def memory(self) -> int:
        sizes = _sizes(self._known)
        as_strings = (sizes + _STRING_OVERHEAD)[self._counts >= _LEAST_ROWS]
        return int(sizes.sum() + as_strings.sum()) + 16 * len(self)

    def add(self, column: Levels) -> None:
        if _fit(len(self) + len(column.values), _text_bytes(self._known, column.values)):
            self._count(column.codes, column.values)
            return
        epoch_ends = range(_EPOCH_ROWS - self._n_rows % _EPOCH_ROWS, len(column.codes), _EPOCH_ROWS)
        for codes in np.split(column.codes, epoch_ends):
            used, compact = np.unique(np.append(codes, np.int32(-1)), return_inverse=True)
            self._count(compact[:-1] - 1, column.values.take(to_arrow(used[1:])))
            if self._n_rows % _EPOCH_ROWS == 0:
                self._drop_rarest()

    def absorb(self, later: LevelCollector) -> None:
        """As if it had been given those rows, unless there are too many levels to keep."""
        positions = find_levels(later._known, self._known)[:-1]
        is_new = positions < 0
        self.has_overflowed |= later.has_overflowed
        if not self.has_overflowed:
            self._counts[positions[~is_new]] += later._counts[~is_new]
            self._known = pa.concat_arrays([self._known, later._known.filter(to_arrow(is_new))])
            self._counts = np.concatenate([self._counts, later._counts[is_new]])
            self._drop_rarest()

    def _count(self, codes: NDArray[np.integer], values: pa.Array) -> None:
        positions = find_levels(values, self._known)[:-1]
        uses = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        is_new, is_known = (positions < 0) & (uses > 0), positions >= 0
        self._counts[positions[is_known]] += uses[is_known]
        if is_new.any():
            first_rows = np.full(len(values) + 1, len(codes))
            np.minimum.at(first_rows, codes, np.arange(len(codes)))
            new = np.flatnonzero(is_new)
            new = new[np.argsort(first_rows[new])]
            self._known = pa.concat_arrays([self._known, values.take(to_arrow(new))])
            self._counts = np.concatenate([self._counts, uses[new]])
        self._n_rows += len(codes)

    def _drop_rarest(self) -> None:
        """Of equally rare levels the newest stay, since they have had least time to recur."""
        if _fit(len(self), _text_bytes(self._known)):
            return
        best_first = np.argsort(self._counts, kind="stable")[::-1][:MAX_LEVELS]
        sizes = _sizes(self._known)[best_first]
        kept = np.sort(best_first[sizes.cumsum(dtype=np.int64) <= MAX_LEVEL_BYTES])
        self._known, self._counts = self._known.take(to_arrow(kept)), self._counts[kept]
        self.has_overflowed = True

    def finish(self, keep_rare: bool) -> FoundLevels:
        self._drop_rarest()
        has_few = len(self) <= _BYTE_LEVELS and not self.has_overflowed
        is_kept = self._counts >= (1 if keep_rare or has_few else _LEAST_ROWS)
        kept = self._known.filter(to_arrow(is_kept)).to_pylist()
        rare = [] if self.has_overflowed else self._known.filter(to_arrow(~is_kept)).to_pylist()
        return FoundLevels(tuple(sorted(kept)), int(self._counts[is_kept].sum()), rare)


def _sizes(texts: pa.Array) -> NDArray[np.int32]:
    return raw_values(pc.binary_length(texts), np.int32)


def _text_bytes(*arrays: pa.Array) -> int:
    return sum(int(_sizes(array).sum()) for array in arrays)


def _fit(n_levels: int, n_bytes: int) -> bool:
    return n_levels <= MAX_LEVELS and n_bytes <= MAX_LEVEL_BYTES
