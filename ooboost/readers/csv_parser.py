"""Has Polars parse a piece of CSV: numbers where it can, and the rest as text."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from ooboost.errors import DataError
from ooboost.readers.csv_records import Piece
from ooboost.readers.csv_text import decode
from ooboost.readers.parsing import DOUBTFUL_MARK, MISSING_SPELLINGS
from ooboost.readers.part import Part, Wanted
from ooboost.readers.polars_runtime import load_polars, polars_errors
from ooboost.readers.source import Kind


class Parser:
    """Parses one file's pieces. Text goes on to the conversion that every source shares."""

    def __init__(self, part: Part, separator: str, wanted: Wanted, n_threads: int) -> None:
        self._polars = polars = load_polars(n_threads)
        self._part = part
        self._separator = separator
        # Levels are found quickest in Polars' own form of text.
        texts = [name for name, kind in wanted.items() if kind is Kind.TEXT]
        self._as_views = dict.fromkeys(texts, polars.CompatLevel.newest())
        self._positions = [position for position, name in enumerate(part.fields) if name in wanted]
        numeric = {
            name: part.fields[name]
            for name, kind in wanted.items()
            if kind is Kind.NUMBER and part.fields[name].kind in (Kind.NUMBER, None)
        }
        self._decimal_comma = any(field.decimal == "," for field in numeric.values())
        self._number_types = {
            name: polars.Int32 if field.looks_whole else polars.Float64
            for name, field in numeric.items()
            if field.looks_whole or self._shares_decimal_mark(name)
        }
        # Polars takes a point for a decimal point even where it may group thousands.
        self._wary_of_points = {
            name for name, field in numeric.items() if field.decimal in (",", DOUBTFUL_MARK)
        }
        # For each numeric column, the one spelling of a missing value that Polars is to expect.
        self._null_spellings: dict[str, str] = {}

    def parse(self, piece: Piece) -> dict[str, pa.Array]:
        if not self._positions:
            return {}
        types = self._number_types
        if self._wary_of_points and b"." in piece.text:
            types = {
                name: each
                for name, each in types.items()
                if each == self._polars.Int32 or name not in self._wary_of_points
            }
        try:
            frame = self._read(piece, types, self._null_spellings)
        except polars_errors():
            frame = self._read_as_text(piece)
            self._learn_from(frame)
        return {
            column.name: column.to_arrow(compat_level=self._as_views.get(column.name))
            for column in frame.get_columns()
        }

    def _shares_decimal_mark(self, name: str) -> bool:
        """Polars takes one decimal mark for all columns."""
        return not self._decimal_comma or self._part.fields[name].decimal == ","

    def _read(self, piece: Piece, types: dict[str, Any], null_spellings: dict[str, str]) -> Any:
        # Polars takes text that starts like a zlib stream for one.
        shield = b"\n" if piece.text.startswith(b"x^") else b""
        return self._polars.read_csv(
            shield + piece.text,
            skip_lines=len(shield),
            has_header=False,
            separator=self._separator,
            quote_char='"' if b'"' in piece.text else None,
            schema={name: types.get(name, self._polars.String) for name in self._part.fields},
            columns=self._positions,
            decimal_comma=self._decimal_comma,
            null_values=null_spellings or None,
        )

    def _read_as_text(self, piece: Piece) -> Any:
        try:
            return self._read(piece, {}, {})
        except polars_errors() as error:
            name, line = self._part.name, int(piece.lines[0])
            decode(piece.text, name, line)
            raise DataError(f"{name}, from line {line}: {str(error).splitlines()[0]}") from None

    def _learn_from(self, frame: Any) -> None:
        """Notes what Polars could not parse, so that the next piece need not be read twice."""
        for name, known_type in list(self._number_types.items()):
            del self._number_types[name]
            wider = [self._polars.Float64] if self._shares_decimal_mark(name) else []
            for number_type in dict.fromkeys([known_type, *wider]):
                odd = self._unparsed(frame.get_column(name), number_type)
                if len(odd) == 1 and odd[0].strip() in MISSING_SPELLINGS:
                    expected = dict.fromkeys(self._number_types, odd[0])
                    self._null_spellings = expected | self._null_spellings | {name: odd[0]}
                elif len(odd):
                    continue
                self._number_types[name] = number_type
                break

    def _unparsed(self, column: Any, number_type: Any) -> Any:
        text = column.str.strip_chars_start()
        if self._decimal_comma:
            text = text.str.replace(",", ".", literal=True)
        return column.filter(text.cast(number_type, strict=False).is_null() & (text != "")).unique()
