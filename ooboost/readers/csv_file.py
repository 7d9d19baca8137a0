"""Streams a CSV file, which Polars parses a piece at a time."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator

from ooboost.readers.csv_kinds import infer_fields, recall_fields
from ooboost.readers.csv_layout import sample_csv
from ooboost.readers.csv_parser import Parser
from ooboost.readers.csv_records import Piece, Splitter
from ooboost.readers.csv_text import HEAD_BYTES, TextInput, with_newlines
from ooboost.readers.part import MIB, Chunk, Part, Wanted, line_locator, rows_per_chunk
from ooboost.readers.polars_runtime import polars_memory
from ooboost.readers.runtime import one_ahead
from ooboost.readers.source import Kind, ReadOptions, Request

_LARGEST_PIECE = 8 * MIB
# A text value is held by Polars and then by Arrow, apart from its letters.
_NUMBER_BYTES, _TEXT_BYTES = 8, 24
# What finding and counting a record takes.
_RECORD_BYTES = 32
# Room for lines that are shorter than the first ones, before a piece must be split.
_ROW_SLACK = 1.125


class CsvPart(Part):
    """One CSV file. `first` is the first of its source, whose kinds it shares."""

    def __init__(self, text: TextInput, options: ReadOptions, first: CsvPart | None = None) -> None:
        self._text = text
        self.name, self.size = text.name, text.size
        earlier = first.fields if first else recall_fields(options.habits)
        head = text.head()
        self._text_bytes = len(head) if len(head) < HEAD_BYTES else sys.maxsize
        sample = sample_csv(head, self.name, options, list(earlier))
        self._layout = sample.layout
        if not sample.has_rows:
            self.n_rows = 0
        columns = dict(zip(sample.names, sample.columns, strict=True))
        self.fields = infer_fields(
            columns, sample.unnamed, self._layout.separator, options, earlier
        )

    def describe(self) -> dict[str, str]:
        layout, fields = self._layout, self.fields.values()
        marks = {str(each.decimal) for each in fields if each.kind is Kind.NUMBER} & {".", ","}
        facts = [
            f"CSV, separated by {layout.separator!r}",
            "with a header" if layout.has_header else "without a header",
            f"rows from line {layout.first_line}",
            *(f"decimal mark {mark!r}" for mark in sorted(marks)),
            *sorted({f"dates as {each.date_format}" for each in fields if each.date_format}),
        ]
        return {"Format": ", ".join(facts)}

    def chunks(self, wanted: Wanted, request: Request) -> Iterator[Chunk]:
        layout = self._layout
        parser = Parser(self, layout.separator, wanted, request.n_threads)
        splitter = Splitter(self.name, layout.separator, len(self.fields), layout.first_line)
        piece_bytes, max_rows = self._piece_limits(wanted, request)
        # A thread that waits on standard input could not be stopped.
        overlaps = request.n_threads > 1 and self.size > piece_bytes

        def parsed(piece: Piece, progress: float | None) -> Chunk:
            locate = line_locator(self.name, piece.lines)
            return Chunk(len(piece.lines), parser.parse(piece), locate, progress)

        with self._text.open() as read:
            read(layout.first_byte)
            if layout.ends_lines_with_return:
                read = with_newlines(read)
            pieces = splitter.pieces(read, piece_bytes, max_rows)
            with (
                one_ahead(((each, self._text.progress()) for each in pieces), overlaps) as cut,
                one_ahead(itertools.starmap(parsed, cut), overlaps) as chunks,
            ):
                yield from chunks

    def memory_needed(self, wanted: Wanted, request: Request) -> int:
        piece_bytes, rows = self._piece_limits(wanted, request)
        has_text = any(kind is not Kind.NUMBER for kind in wanted.values())
        decoded = rows * (_row_bytes(wanted) + _RECORD_BYTES) + has_text * piece_bytes
        # A piece is being cut, one parsed, one converted and one used, and allocators cache more.
        return polars_memory(request.n_threads) + 7 * piece_bytes + 6 * decoded

    def _piece_limits(self, wanted: Wanted, request: Request) -> tuple[int, int]:
        """The bytes of text to read at a time, and the most rows that a piece may hold."""
        layout = self._layout
        rows = rows_per_chunk(request, _row_bytes(wanted))
        piece_bytes = min(
            request.batch_bytes // 2,
            _LARGEST_PIECE,
            self._text_bytes,
            int(rows * layout.line_bytes / _ROW_SLACK),
        )
        piece_bytes = max(1, piece_bytes)
        return piece_bytes, min(rows, int(_ROW_SLACK * piece_bytes / layout.line_bytes) + 1)


def _row_bytes(wanted: Wanted) -> int:
    return sum(_NUMBER_BYTES if kind is Kind.NUMBER else _TEXT_BYTES for kind in wanted.values())
