"""Streams a CSV file, which Polars parses a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.csv_kinds import infer_fields
from ooboost.readers.csv_layout import sample_csv
from ooboost.readers.csv_records import Piece, Splitter
from ooboost.readers.csv_text import TextInput, decode
from ooboost.readers.parsing import MISSING_SPELLINGS
from ooboost.readers.part import MIB, Chunk, Part, Wanted, rows_per_chunk
from ooboost.readers.polars_runtime import load_polars, polars_errors, polars_memory
from ooboost.readers.source import Kind, ReadOptions, Request

_LARGEST_PIECE = 8 * MIB
# A text value is held by Polars and then by Arrow, apart from its letters.
_NUMBER_BYTES, _TEXT_BYTES = 8, 24


class CsvPart(Part):
    """One CSV file. `first` is the first of its source, whose kinds it shares."""

    def __init__(self, text: TextInput, options: ReadOptions, first: CsvPart | None = None) -> None:
        self._text = text
        self.name, self.size = text.name, text.size
        earlier = first.fields if first else {}
        sample = sample_csv(text.head(), self.name, options, list(earlier))
        self._layout = sample.layout
        self.has_rows = bool(sample.columns[0])
        if sample.is_whole_file and not self.has_rows:
            self.n_rows = 0
        columns = dict(zip(sample.names, sample.columns, strict=True))
        self.fields = infer_fields(
            columns, sample.unnamed, self._layout.separator, options, earlier
        )

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        layout = self._layout
        parser = _Parser(self, layout.separator, wanted, request.n_threads)
        splitter = Splitter(self.name, layout.separator, len(self.fields), layout.first_line)
        row_bytes = sum(_NUMBER_BYTES if k is Kind.NUMBER else _TEXT_BYTES for k in wanted.values())
        max_rows = rows_per_chunk(request, row_bytes)
        with self._text.open() as read:
            read(layout.first_byte)
            if layout.ends_lines_with_return:
                read = _with_newlines(read)
            for piece in splitter.pieces(read, _piece_bytes(request), max_rows):
                locate = _line_locator(self.name, piece.lines)
                yield Chunk(len(piece.lines), parser.parse(piece), locate, self._text.progress())

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        pieces = 6 * _piece_bytes(request) + 4 * request.batch_bytes
        return polars_memory(request.n_threads) + pieces


class _Parser:
    """Has Polars parse numbers itself where it can, and leaves the rest as text."""

    def __init__(self, part: Part, separator: str, wanted: Wanted, n_threads: int) -> None:
        self._polars = load_polars(n_threads)
        self._part = part
        self._separator = separator
        self._wanted = wanted
        self._numbers = {
            name
            for name, kind in wanted.items()
            if kind is Kind.NUMBER and part.fields[name].kind in (Kind.NUMBER, None)
        }
        self._decimal_comma = any(field.decimal == "," for field in part.fields.values())
        # For each numeric column, the spelling of a missing value that it was last seen to use.
        self._null_spellings: dict[str, str] = {}

    def parse(self, piece: Piece) -> dict[str, pa.Array]:
        if not self._wanted:
            return {}
        try:
            frame = self._read(piece, self._numbers)
        except polars_errors():
            frame = self._read_as_text(piece)
        return {name: frame.get_column(name).to_arrow() for name in self._wanted}

    def _read_as_text(self, piece: Piece) -> Any:
        try:
            return self._read(piece, set())
        except polars_errors() as error:
            name, line = self._part.name, int(piece.lines[0])
            decode(piece.text, name, line)
            raise DataError(f"{name}, from line {line}: {str(error).splitlines()[0]}") from None

    def _read(self, piece: Piece, numbers: set[str]) -> Any:
        polars, names = self._polars, self._part.fields
        return polars.read_csv(
            piece.text,
            has_header=False,
            separator=self._separator,
            schema={name: polars.Float64 if name in numbers else polars.String for name in names},
            columns=[position for position, name in enumerate(names) if name in self._wanted],
            decimal_comma=self._decimal_comma,
        )


def _piece_bytes(request: Request) -> int:
    return max(1, min(request.batch_bytes // 2, _LARGEST_PIECE))


def _with_newlines(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    return lambda size: read(size).replace(b"\r", b"\n")


def _line_locator(name: str, lines: Any) -> Callable[[int], str]:
    return lambda row: f"{name}, line {lines[row]}"
