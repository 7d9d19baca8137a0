"""Chooses the reader for whatever the user passes as data."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ooboost.errors import DataError, ParameterError
from ooboost.readers.csv_file import CsvPart
from ooboost.readers.csv_text import EmptyFileError, TextInput
from ooboost.readers.frames import FramePart, is_table, stream_part
from ooboost.readers.locations import Location, display_name, find_files, reading
from ooboost.readers.memory_columns import is_instance
from ooboost.readers.parquet import ParquetPart
from ooboost.readers.part import Field, Part
from ooboost.readers.partitions import PartitionedPart, partition_fields
from ooboost.readers.source import ReadOptions, Source
from ooboost.readers.table import TableSource

_NO_OPTIONS = ReadOptions()
_PARQUET_MAGIC = b"PAR1"
_PARQUET_EXTENSIONS = (".parquet", ".parq", ".pq")


def open_source(
    data: Any,
    options: ReadOptions = _NO_OPTIONS,
    attached: Mapping[str, Any] = MappingProxyType({}),
) -> Source:
    """Opens files, a table or a stream of tables. `attached` adds columns to a table in memory."""
    _check(options)
    if is_table(data):
        return _single(FramePart(data, attached), options)
    if attached:
        raise DataError(
            f"An array ({', '.join(map(repr, attached))}) can only go with a table in memory. "
            "With files or streams, give the name of a column instead."
        )
    listed = data if isinstance(data, list | tuple) else [data]
    if listed and all(isinstance(each, str | os.PathLike) for each in listed):
        return _open_files([os.fsdecode(each) for each in listed], options)
    if (
        isinstance(data, Iterable)
        or hasattr(data, "__arrow_c_stream__")
        or is_instance(data, "polars", "LazyFrame")
    ):
        return _single(stream_part(data), options)
    raise DataError(
        f"Cannot read data of type {type(data).__name__}. Pass a path, a data frame, "
        "an Arrow table or stream, a 2-D array, or an iterator of tables."
    )


def _single(part: Part, options: ReadOptions) -> Source:
    return TableSource(part.name, [part], options)


def _open_files(patterns: Sequence[str], options: ReadOptions) -> Source:
    if patterns == ["-"]:
        if options.format == "parquet":
            raise ParameterError("Parquet cannot be read from standard input. Pass its path.")
        return _single(CsvPart(TextInput(None, options.encoding), options), options)
    locations = find_files(patterns)
    keys = partition_fields(locations)
    layouts: dict[tuple[tuple[str, Field], ...], Mapping[str, Field]] = {}

    def sharing_fields(part: Part) -> Part:
        # Files with the same columns share one description, however many there are.
        part.fields = layouts.setdefault(tuple(part.fields.items()), part.fields)
        return part

    parts: list[Part] = []
    files = []
    first_csv = None
    for location in locations:
        try:
            part = _open_file(location, options, first_csv)
        except EmptyFileError:
            if len(locations) == 1:
                raise
            continue
        if first_csv is None and isinstance(part, CsvPart) and part.n_rows != 0:
            first_csv = part
        part = sharing_fields(part)
        parts.append(sharing_fields(PartitionedPart(part, location, keys)) if keys else part)
        files.append(location.name)
    name = display_name(patterns[0])
    if len(patterns) > 1:
        name += f" and {len(patterns) - 1} more"
    if not parts:
        raise DataError(f"Every file in {name} is empty.")
    # A file without rows may have been written without its columns or their types.
    return TableSource(name, [part for part in parts if part.n_rows != 0] or parts, options, files)


def _open_file(location: Location, options: ReadOptions, first_csv: CsvPart | None) -> Part:
    if location.size == 0:
        raise EmptyFileError(location.name)
    is_parquet = options.format == "parquet"
    if options.format is None:
        with reading(location.name), location.open() as file:
            has_magic = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        is_parquet = has_magic or location.path.lower().endswith(_PARQUET_EXTENSIONS)
    if is_parquet:
        return ParquetPart(location)
    return CsvPart(TextInput(location, options.encoding), options, first_csv)


def _check(options: ReadOptions) -> None:
    if options.format not in (None, "csv", "parquet"):
        raise ParameterError(f"`format` must be 'csv' or 'parquet', not {options.format!r}.")
    if options.decimal not in (None, ".", ","):
        raise ParameterError(f"`decimal` must be '.' or ',', not {options.decimal!r}.")
    if (options.skip_rows or 0) < 0:
        raise ParameterError(f"`skip_rows` cannot be negative, but is {options.skip_rows}.")
    try:
        codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise ParameterError(
            f"`encoding` {options.encoding!r} is unknown. Usual ones are 'cp1252' and 'utf-16'."
        ) from None
