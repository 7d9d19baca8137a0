"""Cuts CSV text into pieces of whole records, each checked for its number of fields.

Polars pads a short line with nulls, and overlooks a long one unless it parses every column. So
the records are found and counted here, on bit masks that cover 64 bytes in a step.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import DataError
from ooboost.readers.csv_text import whole_lines

Mask = NDArray[np.uint64]

_LONGEST_RECORD = 16 << 20
_RAGGED_HINT = "Correct the line, or set `separator` or `skip_rows` if the header was misread."
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
# Bytes are compared in blocks that stay in the CPU's cache.
_BLOCK_BYTES = 1 << 18
_ONE, _LAST_BIT = np.uint64(1), np.uint64(63)


@dataclass(frozen=True)
class Piece:
    """Whole records with regular quoting, none of them empty."""

    text: bytes
    # The line of the file on which each record starts.
    lines: NDArray[np.int64]


@dataclass(frozen=True)
class _Records:
    # The offset just past each record's line break.
    stops: NDArray[np.int64]
    n_separators: NDArray[np.int64]
    # How many line breaks there are up to each stop, quoted ones included.
    n_lines: NDArray[np.int64]

    def in_groups(self, most: int) -> Iterator[tuple[NDArray[np.int64], ...]]:
        """The three arrays for each of the fewest equal groups of at most `most` records."""
        if n_groups := -(-len(self.stops) // most):
            arrays = (self.stops, self.n_separators, self.n_lines)
            yield from zip(*(np.array_split(each, n_groups) for each in arrays), strict=True)


class Splitter:
    """Splits the text that follows a file's header."""

    def __init__(self, name: str, separator: str, n_fields: int, first_line: int) -> None:
        self._name = name
        self._separator = separator.encode()
        self._n_fields = n_fields
        self._line = first_line

    def pieces(
        self, read: Callable[[int], bytes], max_bytes: int, max_rows: int
    ) -> Iterator[Piece]:
        """Pieces of about `max_bytes` and of at most `max_rows` records."""
        unfinished = b""
        blocks = whole_lines(read, max_bytes, _LONGEST_RECORD, self._name, lambda: self._line)
        for block, at_end in blocks:
            text, records = self._scan(unfinished + block)
            del block
            start = lines_before = 0
            for stops, n_separators, n_lines in records.in_groups(max_rows):
                lines = self._line + np.append(lines_before, n_lines[:-1])
                piece = Piece(text[start : stops[-1]], lines)
                piece = self._checked(piece, stops - start, n_separators, at_end)
                if len(piece.lines):
                    yield piece
                start, lines_before = int(stops[-1]), int(n_lines[-1])
            unfinished = text[start:]
            self._line += lines_before
            if len(unfinished) > _LONGEST_RECORD:
                break
        if unfinished:
            raise DataError(
                f"{self._name}, line {self._line}: this record does not end. "
                "A quote is not closed, or the file was cut short."
            )

    def _scan(self, text: bytes) -> tuple[bytes, _Records]:
        records = _find_records(text, self._separator[0])
        if records is None:
            text = _regular_quoting(text, self._separator, self._name, self._line)
            records = _find_records(text, self._separator[0])
        if records is None:
            raise DataError(f"{self._name}, from line {self._line}: a quote is out of place.")
        return text, records

    def _checked(
        self, piece: Piece, stops: NDArray[np.int64], n_separators: NDArray[np.int64], at_end: bool
    ) -> Piece:
        """The piece without its empty rows, or an error for its first ragged line."""
        data = np.frombuffer(piece.text, np.uint8)
        lengths = np.diff(stops, prepend=0)
        has_return = (lengths > 1) & (data[np.maximum(stops - 2, 0)] == _RETURN)
        empty = lengths - 1 - has_return == n_separators
        for row in np.flatnonzero((n_separators != self._n_fields - 1) & ~empty):
            record = piece.text[stops[row] - lengths[row] : stops[row]]
            if record.strip(b" \t\r\n\x1a" + self._separator):
                shown = record.decode(errors="replace").strip()
                hint = "The file may have been cut short." if at_end else _RAGGED_HINT
                raise DataError(
                    f"{self._name}, line {piece.lines[row]}: expected {self._n_fields} fields but "
                    f"found {n_separators[row] + 1}, in {shown[:80]!r}. {hint}"
                )
            empty[row] = True
        if not empty.any():
            return piece
        return Piece(data[np.repeat(~empty, lengths)].tobytes(), piece.lines[~empty])


def _regular_quoting(text: bytes, separator: bytes, name: str, first_line: int) -> bytes:
    """Whole lines, with no spaces around quoted values and no quotes in unquoted ones."""
    field = rb"""(?<![^%(end)s\n]) (?:
          [ ]*+ (?P<quoted> "(?:[^"]++|"")*+ (?:"|\Z) ) [ ]*+ (?=[%(end)s\n]|\r\n|\Z)
        | (?P<bare> [^%(end)s\n"]*+ " [^%(end)s\n]*? (?=[%(end)s\n]|\r\n) )
    )""" % {b"end": re.escape(separator)}
    if separator == b" ":
        field = field.replace(b"[ ]*+", b"")

    def repair(match: re.Match[bytes]) -> bytes:
        quoted, bare = match.groups()
        if quoted:
            return quoted
        if bare.lstrip().startswith(b'"'):
            line = first_line + text.count(b"\n", 0, match.start())
            raise DataError(
                f"{name}, line {line}: the quote in {bare[:80].decode(errors='replace')!r} does "
                "not close at the end of its field. Write a quote inside quotes twice."
            )
        return b'"' + bare.replace(b'"', b'""') + b'"'

    return re.sub(field, repair, text, flags=re.VERBOSE)


def _find_records(text: bytes, separator: int) -> _Records | None:
    """The complete records, or None if a quote stands where Polars would misread it."""
    if _QUOTE not in text:
        separators, newlines = _masks(text, [separator, _NEWLINE])
        ends = _positions(newlines)
        n_lines = np.arange(1, len(ends) + 1)
    else:
        separators, newlines, quotes, returns = _masks(text, [separator, _NEWLINE, _QUOTE, _RETURN])
        quoted = _between(quotes)
        edges = separators | newlines | quotes
        may_open = edges << _ONE
        may_open[1:] |= edges[:-1] >> _LAST_BIT
        may_open[0] |= _ONE
        edges |= returns
        may_close = edges >> _ONE
        may_close[:-1] |= edges[1:] << _LAST_BIT
        if (quotes & ((quoted & ~may_open) | (~quoted & ~may_close))).any():
            return None
        separators &= ~quoted
        ends = _positions(newlines & ~quoted)
        n_lines = _count_before(newlines, ends) + 1
    return _Records(ends + 1, np.diff(_count_before(separators, ends), prepend=0), n_lines)


def _masks(text: bytes, characters: list[int]) -> list[Mask]:
    """For each character, a bit for each byte that says whether it is that character."""
    data = np.frombuffer(text, np.uint8)
    masks = [np.zeros(len(data) // 64 * 8 + 8, np.uint8) for _ in characters]
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES]
        for mask, character in zip(masks, characters, strict=True):
            packed = np.packbits(block == character, bitorder="little")
            mask[start // 8 : start // 8 + len(packed)] = packed
    return [mask.view("<u8") for mask in masks]


def _between(quotes: Mask) -> Mask:
    """The bits from each opening quote up to its closing quote: a running exclusive or."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << np.uint64(shift)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside >> _LAST_BIT)[:-1]
    return inside


def _positions(mask: Mask) -> NDArray[np.int64]:
    words = np.flatnonzero(mask != 0)
    bits = np.flatnonzero(np.unpackbits(mask[words].view(np.uint8), bitorder="little").view(bool))
    return (words[bits >> 6] << 6) | (bits & 63)


def _count_before(mask: Mask, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    words = positions >> 6
    from_position = mask[words] >> (positions & 63).astype(np.uint64)
    return np.cumsum(np.bitwise_count(mask), dtype=np.int64)[words] - np.bitwise_count(
        from_position
    )
