"""Turns a store's pages back into columns, in which each value is the lowest of its bin."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import EXPOSURES, OFFSETS, Floats
from ooboost.resources import MIB
from ooboost.store.columns import Columns
from ooboost.store.layout import BYTE_CODES, MAX_PAGE_BYTES, page_capacity
from ooboost.store.store import CODES, Store

_COLUMN_BYTES = 4 * MIB
DECODING_MEMORY = MAX_PAGE_BYTES + 2 * _COLUMN_BYTES


def can_decode(store: Store) -> bool:
    """Listed features and raw numbers are better followed where they lie."""
    return store.bins.implied is None and not any(
        len(each.layout.listed) for each in store.segments
    )


def decode(store: Store, features: NDArray[np.intp]) -> Iterator[tuple[Columns, dict[str, Floats]]]:
    """Those features, numbered from 0, with any offsets and exposures."""
    parts = [part for part in (OFFSETS, EXPOSURES) if part in store.number_parts]
    numbering, step = (
        np.arange(len(features), dtype=np.int32),
        _COLUMN_BYTES // 8 // len(features) + 1,
    )
    for segment in store.segments:
        places = segment.layout.placements[features]
        tables = [_values_by_code(place, store.bins.values) for place in places]
        file = store.files[f"{segment.volume}.{CODES}"].fileno()
        for page in segment.pages():
            content = np.frombuffer(os.pread(file, page.n_bytes, page.offset), np.uint8)
            codes = [_codes(content, place, page.n_rows) for place in places]
            for start in range(0, page.n_rows, step):
                n_rows, first = min(step, page.n_rows - start), page.first_row + start
                dense = [
                    table.take(own[start : start + n_rows], mode="clip")
                    for table, own in zip(tables, codes, strict=True)
                ]
                numbers = {part: store.read_numbers(segment, part, first, n_rows) for part in parts}
                yield Columns(n_rows, dense, numbering), numbers


def _values_by_code(place: np.void, bin_values: Floats) -> Floats:
    digits = np.arange(max(BYTE_CODES, place["n_codes"])) // place["divisor"] % place["radix"]
    bins = np.where(digits == place["missing"], place["n_bins"] - 1, digits)
    return bin_values[place["first_bin"] + bins]


def _codes(page: NDArray[np.uint8], place: np.void, n_rows: int) -> NDArray[np.integer]:
    start, row_bytes, code_bytes, _ = place["tile"].tolist()
    tile = page[start * page_capacity(n_rows) :][: row_bytes * n_rows]
    return tile.view(np.uint16) if code_bytes == 2 else tile[place["offset"] :: row_bytes]
