"""Turns an Arrow array from any source into numbers or levels."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ooboost.readers import parsing
from ooboost.readers.arrays import (
    encode_views,
    null_where,
    raw_values,
    text_array,
    to_arrow,
    true_mask,
    valid_mask,
)
from ooboost.readers.part import Field, kind_of
from ooboost.readers.sentinels import Sentinels
from ooboost.readers.source import Column, Kind, Levels

# For each Arrow type: the NumPy type that views it, and the narrowest one that batches may hold.
_NUMPY_TYPES = {
    pa.from_numpy_dtype(np.dtype(stored)).id: (np.dtype(stored), np.dtype(given))
    for stored, given in (
        *((name, name) for name in ("f4", "f8", "i1", "i2", "i4", "i8", "u1")),
        *(("f2", "f4"), ("u2", "i4"), ("u4", "i8"), ("u8", "f8")),
    )
}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_PER_DAY = 86400.0


def convert(array: pa.Array, kind: Kind, field: Field, sentinels: Sentinels) -> Column:
    """The array as a batch holds a column of this kind."""
    if kind is Kind.TEXT:
        return _to_levels(array, field, sentinels)
    if kind is Kind.NUMBER and array.type.id in _NUMPY_TYPES:
        numbers = _plain_numbers(array)
    else:
        numbers = _to_numbers(plain_values(array), kind, field, sentinels)
    for sentinel in sentinels.seconds if kind is Kind.TIMESTAMP else sentinels.numbers:
        numbers = _with_nan(numbers, numbers != sentinel)
    return numbers


def plain_values(array: pa.Array) -> pa.Array:
    """The same values, without a dictionary or an extension type around them."""
    array = _storage(array)
    if isinstance(array, pa.DictionaryArray):
        return _storage(array.dictionary).take(array.indices)
    return array


def parse_text(text: pa.Array, kind: Kind, field: Field, sentinels: Sentinels) -> pa.Array:
    """Text as an Arrow array of another kind."""
    if kind is Kind.BOOLEAN:
        # There are few spellings, so each is parsed once. An error is placed by the plain way.
        encoded = text.dictionary_encode()
        with contextlib.suppress(parsing.BadValueError):
            spellings = parse_text(encoded.dictionary, Kind.NUMBER, field, sentinels)
            return spellings.take(encoded.indices)
    text = parsing.without_missing(text, (*parsing.MISSING_SPELLINGS, *sentinels.texts))
    if kind is Kind.TIMESTAMP:
        return parsing.parse_timestamps(text, field.date_format)
    if kind is Kind.DURATION:
        return parsing.parse_durations(text, field.decimal)
    return parsing.parse_numbers(text, field.decimal)


def _storage(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    # Few of Arrow's functions take string views.
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _to_numbers(array: pa.Array, kind: Kind, field: Field, sentinels: Sentinels) -> NDArray[Any]:
    if array.null_count == len(array):
        return np.full(len(array), np.nan, np.float32 if kind is Kind.NUMBER else np.float64)
    own_kind = kind_of(array.type)
    if own_kind is Kind.TEXT:
        array = parse_text(array, kind, field, sentinels)
        own_kind = kind_of(array.type)
    if own_kind in (Kind.TIMESTAMP, Kind.DURATION):
        return _seconds(array)
    if own_kind is Kind.BOOLEAN:
        array = array.cast(pa.uint8())
    elif pa.types.is_decimal(array.type):
        # Arrow's direct cast can miss the nearest float, which the same digits give in a CSV.
        array = array.cast(pa.string()).cast(pa.float64())
    numbers = _plain_numbers(array)
    if kind is Kind.TIMESTAMP and not np.isnan(numbers).all():
        row = int(np.argmin(np.isnan(numbers)))
        complaint = "is a number where a date is expected. Store the column as dates."
        raise parsing.BadValueError(row, numbers[row].item(), complaint)
    return numbers


def _plain_numbers(array: pa.Array) -> NDArray[Any]:
    stored, given = _NUMPY_TYPES[array.type.id]
    numbers = raw_values(array, stored).astype(given, copy=False)
    return _with_nan(numbers, valid_mask(array)) if array.null_count else numbers


def _with_nan(numbers: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any]:
    absent = np.flatnonzero(~present)
    if not len(absent):
        return numbers
    floats = numbers.astype(np.promote_types(numbers.dtype, np.float32))
    floats[absent] = np.nan
    return floats


def _seconds(array: pa.Array) -> NDArray[np.float64]:
    ticks = raw_values(array, f"i{array.type.byte_width}")
    if pa.types.is_date32(array.type):
        seconds = ticks * _SECONDS_PER_DAY
    else:
        per_second = _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
        # Split first, so that an instant rounds to the same float in every unit.
        whole = ticks // per_second
        seconds = whole + (ticks - whole * per_second) / per_second
    return _with_nan(seconds, valid_mask(array)) if array.null_count else seconds


def _to_levels(array: pa.Array, field: Field, sentinels: Sentinels) -> Levels:
    if array.null_count == len(array):
        return Levels(np.full(len(array), -1, np.int32), text_array([]))
    is_encoded = pa.types.is_dictionary(getattr(array.type, "storage_type", array.type))
    codes, values = (
        encode_views(array) if pa.types.is_string_view(array.type) else _encode(_storage(array))
    )
    # Only the distinct values are spelled out, and two of them may come out the same.
    text = _level_text(values, field, sentinels)
    if is_encoded or not text.equals(values):
        levels = text.dictionary_encode()
        if len(levels.dictionary) < len(levels):
            codes = np.append(_codes(levels.indices), np.int32(-1))[codes]
        text = levels.dictionary
    return Levels(codes, text.cast(pa.string()))


def _encode(array: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    if not isinstance(array, pa.DictionaryArray):
        array = _hashable(array).dictionary_encode()
    indices, values = array.indices, _storage(array.dictionary)
    if len(values) > 2 * len(indices):
        # Each slice of a table carries the whole dictionary, which may be far longer than it.
        used = indices.dictionary_encode()
        indices, values = used.indices, values.take(used.dictionary)
    return _codes(indices), values


def _hashable(array: pa.Array) -> pa.Array:
    if pa.types.is_decimal(array.type):
        return array.cast(pa.decimal256(76, array.type.scale))
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def _codes(indices: pa.Array) -> NDArray[np.int32]:
    codes = raw_values(indices, _NUMPY_TYPES[indices.type.id][0]).astype(np.int32, copy=False)
    return np.where(valid_mask(indices), codes, np.int32(-1)) if indices.null_count else codes


def _level_text(values: pa.Array, field: Field, sentinels: Sentinels) -> pa.Array:
    """One spelling for each value, whatever the format and type that it came in."""
    if kind_of(values.type) is not Kind.TEXT:
        return parsing.without_missing(_spell(values), ("nan", *sentinels.texts))
    # In a text column NA may be Namibia, so it is missing only among numbers, dates or booleans.
    spellings = ("",) if field.kind is Kind.TEXT else parsing.MISSING_SPELLINGS
    text = parsing.without_missing(values, (*spellings, *sentinels.texts))
    if field.kind is Kind.NUMBER:
        # pandas writes the integer 7 as 7.0 when its column has a gap.
        text = pc.replace_substring_regex(text, r"^(-?[1-9]\d*|0)[.,]0$", r"\1")
        text = null_where(text, true_mask(pc.is_in(text, text_array(sentinels.texts))))
    elif field.kind is Kind.TIMESTAMP:
        text = _without_zeros(pc.replace_substring_regex(text, r"(\d)T([\d:.]+)Z?$", r"\1 \2"))
    if field.keeps_case:
        return text
    is_boolean = pc.match_substring_regex(text, "^(?i:true|false)$")
    return pc.if_else(is_boolean, pc.ascii_lower(text), text) if is_boolean.true_count else text


def _spell(values: pa.Array) -> pa.Array:
    kind = kind_of(values.type)
    if kind is Kind.DURATION:
        values = to_arrow(_seconds(values))
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        numbers = _plain_numbers(values)
        with np.errstate(invalid="ignore"):
            whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
        integers = to_arrow(np.where(whole, numbers, 0).astype(np.int64))
        return pc.if_else(to_arrow(whole), integers.cast(pa.string()), text)
    if pa.types.is_decimal(values.type) or kind is Kind.TIMESTAMP:
        return _without_zeros(text)
    return text


def _without_zeros(text: pa.Array) -> pa.Array:
    """Drops the zeros that end a fraction, and the time of a date at midnight."""
    text = pc.replace_substring_regex(text, r"\.0*$|((?:^-?|:)\d+\.\d*[1-9])0+$", r"\1")
    return pc.replace_substring_regex(text, " 00:00:00$", "")
