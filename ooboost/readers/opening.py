"""Chooses the reader for whatever the user passes as data."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ooboost.errors import DataError, ParameterError
from ooboost.readers.csv_file import CsvPart
from ooboost.readers.csv_kinds import note_habits
from ooboost.readers.csv_text import EmptyFileError, TextInput
from ooboost.readers.frames import FramePart, is_table, stream_part
from ooboost.readers.libsvm_file import LABEL, LibsvmPart
from ooboost.readers.libsvm_text import looks_like_libsvm
from ooboost.readers.locations import Location, display_name, find_files, reading
from ooboost.readers.memory_columns import is_instance, is_sparse_matrix
from ooboost.readers.parquet import ParquetPart
from ooboost.readers.part import Field, Part
from ooboost.readers.partitions import PartitionedPart, partition_fields
from ooboost.readers.source import ReadOptions, Source
from ooboost.readers.sparse_matrix import MatrixPart
from ooboost.readers.sparse_part import SparsePart
from ooboost.readers.sparse_source import SparseSource
from ooboost.readers.table import TableSource

_NO_OPTIONS = ReadOptions()
_PARQUET_MAGIC = b"PAR1"
_PARQUET_EXTENSIONS = (".parquet", ".parq", ".pq")
_LIBSVM_NAME = re.compile(r"\.(libsvm|svm|svmlight)(\.(gz|zst|bz2))?$")
_GUESSED_BYTES = 1 << 16


def open_source(
    data: Any,
    options: ReadOptions = _NO_OPTIONS,
    attached: Mapping[str, Any] = MappingProxyType({}),
) -> Source:
    """Opens files, a table or a stream of tables. `attached` adds columns to a table in memory."""
    _check(options)
    if is_sparse_matrix(data):
        matrix = MatrixPart(data, attached)
        return SparseSource(matrix.name, [matrix], options)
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
        "an Arrow table or stream, a 2-D array, a sparse matrix, or an iterator of tables."
    )


def _single(part: Part, options: ReadOptions) -> Source:
    return TableSource(part.name, [part], options)


def _open_files(patterns: Sequence[str], options: ReadOptions) -> Source:
    if patterns == ["-"]:
        return _open_standard_input(options)
    name = display_name(patterns[0])
    if len(patterns) > 1:
        name += f" and {len(patterns) - 1} more"
    locations = find_files(patterns)
    keys = partition_fields(locations)
    if options.only is not None:
        locations = [each for each in locations if each.path in options.only]
        name = locations[0].name if len(locations) == 1 else name
    layouts: dict[tuple[tuple[str, Field], ...], Mapping[str, Field]] = {}

    def sharing_fields(part: Part) -> Part:
        # Files with the same columns share one description, however many there are.
        part.fields = layouts.setdefault(tuple(part.fields.items()), part.fields)
        return part

    parts: list[Part] = []
    sparse_parts: list[SparsePart] = []
    opened, habits = [], options.habits
    for location, part in _open_each(locations, options):
        opened.append(location)
        if not habits and isinstance(part, CsvPart) and part.n_rows != 0:
            habits = note_habits(part.fields)
        if isinstance(part, SparsePart):
            sparse_parts.append(part)
        else:
            part = sharing_fields(part)
            parts.append(sharing_fields(PartitionedPart(part, location, keys)) if keys else part)
        if parts and sparse_parts:
            raise DataError(
                f"{sparse_parts[0].name} is a LIBSVM file and {parts[0].name} is not, so they "
                "cannot be read together. Name the files of one kind, or set `format`."
            )
    if sparse_parts:
        return SparseSource(name, sparse_parts, options, opened, LABEL)
    if not parts:
        raise DataError(f"Every file in {name} is empty.")
    files = [location.name for location in opened]
    # A file without rows may have been written without its columns or their types.
    return TableSource(
        name, [part for part in parts if part.n_rows != 0] or parts, options, files, habits
    )


def _open_standard_input(options: ReadOptions) -> Source:
    if options.format == "parquet":
        raise ParameterError("Parquet cannot be read from standard input. Pass its path.")
    text = TextInput(None, options.encoding)
    if options.format == "libsvm" or (options.format is None and looks_like_libsvm(text.head())):
        raise ParameterError(
            "LIBSVM cannot be read from standard input, since a first pass must find its width. "
            "Pass its path."
        )
    return _single(CsvPart(text, options), options)


def _open_each(
    locations: Sequence[Location], options: ReadOptions
) -> Iterator[tuple[Location, Part | SparsePart]]:
    """The files that are not empty."""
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
        yield location, part


def _open_file(
    location: Location, options: ReadOptions, first_csv: CsvPart | None
) -> Part | SparsePart:
    if location.size == 0:
        raise EmptyFileError(location.name)
    text = TextInput(location, options.encoding)
    file_format = options.format or _guess_format(location, text)
    if file_format == "parquet":
        return ParquetPart(location)
    return LibsvmPart(text) if file_format == "libsvm" else CsvPart(text, options, first_csv)


def _guess_format(location: Location, text: TextInput) -> str:
    path = location.path.lower()
    with reading(location.name), location.open() as file:
        if file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC or path.endswith(_PARQUET_EXTENSIONS):
            return "parquet"
    is_libsvm = _LIBSVM_NAME.search(path) or looks_like_libsvm(text.head(_GUESSED_BYTES))
    return "libsvm" if is_libsvm else "csv"


def _check(options: ReadOptions) -> None:
    if options.format not in (None, "csv", "parquet", "libsvm"):
        raise ParameterError(
            f"`format` must be 'csv', 'parquet' or 'libsvm', not {options.format!r}."
        )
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
