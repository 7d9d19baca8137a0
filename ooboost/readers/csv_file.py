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
from ooboost.readers.parsing import DOUBTFUL_MARK, MISSING_SPELLINGS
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
        if not sample.has_rows:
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
        marks = {name: part.fields[name].decimal for name in self._numbers}
        self._decimal_comma = "," in marks.values()
        if self._decimal_comma:
            self._numbers = {name for name, mark in marks.items() if mark == ","}
        # Polars takes a point for a decimal point even where it may group thousands.
        self._pointless = {name for name in self._numbers if marks[name] in (",", DOUBTFUL_MARK)}
        # For each numeric column, the one spelling of a missing value that Polars is to expect.
        self._null_spellings: dict[str, str] = {}

    def parse(self, piece: Piece) -> dict[str, pa.Array]:
        if not self._wanted:
            return {}
        has_points = self._pointless and b"." in piece.text
        try:
            frame = self._read(piece, self._numbers - (self._pointless if has_points else set()))
        except polars_errors():
            frame = self._read_as_text(piece)
            self._learn_from(frame)
        return {column.name: column.to_arrow() for column in frame.get_columns()}

    def _learn_from(self, frame: Any) -> None:
        """Notes what Polars could not parse, so that the next piece need not be read twice."""
        for name in sorted(self._numbers):
            text = frame.get_column(name).str.strip_chars_start()
            plain = text.str.replace(",", ".", literal=True) if self._decimal_comma else text
            unparsed = plain.cast(self._polars.Float64, strict=False).is_null() & (text != "")
            odd = frame.get_column(name).filter(unparsed).unique()
            if len(odd) == 1 and odd[0].strip() in MISSING_SPELLINGS:
                expected = dict.fromkeys(self._numbers, odd[0])
                self._null_spellings = expected | self._null_spellings | {name: odd[0]}
            elif len(odd):
                self._numbers.remove(name)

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
            null_values=self._null_spellings or None,
        )


def _piece_bytes(request: Request) -> int:
    return max(1, min(request.batch_bytes // 2, _LARGEST_PIECE))


def _with_newlines(read: Callable[[int], bytes]) -> Callable[[int], bytes]:
    return lambda size: read(size).replace(b"\r", b"\n")


def _line_locator(name: str, lines: Any) -> Callable[[int], str]:
    return lambda row: f"{name}, line {lines[row]}"
