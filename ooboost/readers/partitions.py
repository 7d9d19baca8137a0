"""Adds the columns that Hive-style folders such as `year=2024/` stand for."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import pyarrow as pa

from ooboost.readers.arrays import text_array
from ooboost.readers.locations import Location
from ooboost.readers.part import Chunk, Field, Part, Wanted, typed_field
from ooboost.readers.source import Request


def partition_fields(locations: Sequence[Location]) -> dict[str, Field]:
    """Each key, as the first type that gives all its values back as they are written."""
    values: dict[str, set[str | None]] = {}
    for location in locations:
        for key, value in location.partition:
            values.setdefault(key, set()).add(value)
    return {key: typed_field(_exact_type(text_array(each)), True) for key, each in values.items()}


def _exact_type(text: pa.Array) -> pa.DataType:
    for data_type in (pa.int64(), pa.float64(), pa.bool_(), pa.date32()):
        try:
            spelled = text.cast(data_type).cast(pa.string())
        except pa.ArrowInvalid:
            continue
        # Months are written 01 to 12, and must still compare as numbers.
        if data_type == pa.int64() or spelled.equals(text):
            return data_type
    return pa.string()


class PartitionedPart(Part):
    """A file, with a constant column for each key that it does not store itself."""

    def __init__(self, file: Part, location: Location, keys: Mapping[str, Field]) -> None:
        self._file = file
        self._partition = location.partition
        self._stored = file.fields
        self.name, self.n_rows, self.size = file.name, file.n_rows, file.size
        self.cheap_to_reread = file.cheap_to_reread
        added = {key: field for key, field in keys.items() if key not in file.fields}
        self.fields = {**file.fields, **added}

    def describe(self) -> dict[str, str]:
        return self._file.describe()

    def between(self, start: Fraction, stop: Fraction) -> Part | None:
        if (file := self._file.between(start, stop)) is None:
            return None
        piece = copy.copy(self)
        piece._file, piece.n_rows = file, file.n_rows
        return piece

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        values = dict(self._partition)
        constants = {
            key: text_array([values.get(key)]).cast(self.fields[key].type)[0]
            for key in wanted
            if key not in self._stored
        }
        for chunk in self._file.chunks(self._stored_only(wanted), request):
            for key, constant in constants.items():
                chunk.arrays[key] = pa.repeat(constant, chunk.n_rows)
            yield chunk
            del chunk

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        return self._file.memory_needed(self._stored_only(wanted), request) + request.batch_bytes

    def _stored_only(self, wanted: Wanted) -> Wanted:
        return {name: kind for name, kind in wanted.items() if name in self._stored}
