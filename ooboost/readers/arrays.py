"""Moves values between NumPy and Arrow through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which costs 35 MB and half a second.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from ooboost._ext import views


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """A 1-D numeric or boolean array as an Arrow array, null where `valid` is false."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = _bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    validity = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [validity, data])


def text_array(texts: Iterable[str | None]) -> pa.Array:
    """Python strings as an Arrow string array."""
    texts = list(texts)
    encoded = [text.encode(errors="replace") if text else b"" for text in texts]
    offsets = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(encoded)), out=offsets[1:])
    validity = _bitmap(np.array([text is not None for text in texts], bool))
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def raw_values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of a fixed-width array's values. What stands in a null's place is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def valid_mask(array: pa.Array) -> NDArray[np.bool_]:
    """Which entries are not null."""
    return _bits(array, 0) if array.null_count else np.ones(len(array), bool)


def true_mask(array: pa.Array) -> NDArray[np.bool_]:
    """Which entries of a boolean array are true. A null is not."""
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def null_where(array: pa.Array, mask: NDArray[np.bool_]) -> pa.Array:
    """The array with nulls where `mask` is true."""
    return array.take(to_arrow(np.arange(len(array)), ~mask)) if mask.any() else array


def encode_views(array: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """A string view array's codes, with -1 for a null, and its distinct values."""
    _, own, *texts = array.buffers()
    words = np.frombuffer(own, np.uint64, 2 * len(array), 16 * array.offset)
    addresses = np.array([*(each.address for each in texts), 0], np.uint64)
    codes, found = views.encode(words, valid_mask(array).view(np.uint8), addresses)
    values = pa.Array.from_buffers(array.type, len(found) // 2, [None, pa.py_buffer(found), *texts])
    return codes, values.cast(pa.large_string())


def single_chunk(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, which is copied only when it comes in several chunks."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 1:
        return array.chunk(0)
    return pa.concat_arrays(array.chunks) if array.num_chunks else pa.nulls(0, array.type)


def _bits(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def _bitmap(mask: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


_arrow_type = functools.cache(pa.from_numpy_dtype)
