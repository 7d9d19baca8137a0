"""Finds a CSV file's separator, title and header from its first lines."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ooboost.errors import ParameterError
from ooboost.readers.csv_kinds import is_value
from ooboost.readers.csv_text import HEAD_BYTES, EmptyFileError, decode
from ooboost.readers.names import positional_names, require_distinct
from ooboost.readers.parsing import MISSING_SPELLINGS
from ooboost.readers.source import ReadOptions

# In order of preference where several fit: text and numbers hold commas, but rarely tabs.
_SEPARATORS = "\t;|,"
_RECORDS_FOR_SEPARATOR = 100
_CELLS_SAMPLED = 100_000
# A file after the first takes its kinds from the first.
_CELLS_SAMPLED_AGAIN = 5_000


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a file's rows start, and how they are divided."""

    separator: str
    has_header: bool
    # Old Mac programs end a line with a lone carriage return.
    ends_lines_with_return: bool
    first_line: int
    first_byte: int
    # The average length of the first lines.
    line_bytes: float


@dataclass(frozen=True)
class Sample:
    """A file's first rows, column by column."""

    layout: Layout
    names: list[str]
    unnamed: frozenset[str]
    columns: list[Sequence[str]]
    has_rows: bool


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    first_line: int
    last_line: int


def sample_csv(head: bytes, name: str, options: ReadOptions, known_names: Sequence[str]) -> Sample:
    """Takes the start of a file apart. `known_names` are the columns of the files before it."""
    is_whole_file = len(head) < HEAD_BYTES
    uses_return = b"\r" in head and head.count(b"\r") > 3 * head.count(b"\n")
    if uses_return:
        head = head.replace(b"\r", b"\n")
    if not is_whole_file:
        head = head[: head.rfind(b"\n") + 1] or head
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = io.StringIO(decode(head[mark:], name, 1), newline="\n").readlines()
    skipped = options.skip_rows or 0
    separator = _given_separator(options)
    # Excel reads this line as an instruction, and some programs write it for that reason.
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, skipped = separator or declared[1], max(skipped, 1)
    separator = separator or _guess_separator(lines, skipped, options.decimal)
    records = _records(lines, skipped, separator, _RECORDS_FOR_SEPARATOR)
    if not records:
        raise EmptyFileError(name)
    width = _usual_width(records)
    n_cells = _CELLS_SAMPLED_AGAIN if known_names else _CELLS_SAMPLED
    records = _records(lines, skipped, separator, max(100, n_cells // width))
    if options.skip_rows is None:
        records = records[_title_length(records, width, options.header) :]
    first, width = records[0], len(records[0].cells)
    rows = [record.cells for record in records[1:] if len(record.cells) == width]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first.cells, rows, known_names)
    if has_header:
        names, unnamed = _header_names(first.cells, name)
    else:
        names, unnamed, rows = positional_names(width), frozenset(), [first.cells, *rows]
    lines_before = first.last_line if has_header else first.first_line - 1
    first_byte = mark + len("".join(lines[:lines_before]).encode())
    layout = Layout(
        separator, has_header, uses_return, lines_before + 1, first_byte, len(head) / len(lines)
    )
    columns: list[Sequence[str]] = list(zip(*rows, strict=True)) or [()] * width
    has_rows = not (is_whole_file and has_header and len(records) == 1)
    return Sample(layout, names, unnamed, columns, has_rows)


def _given_separator(options: ReadOptions) -> str | None:
    separator = "\t" if options.separator in ("\\t", "tab") else options.separator
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ParameterError(
            f"`separator` must be one character, such as ';' or 'tab', not {separator!r}."
        )
    return separator


def _records(lines: list[str], skipped: int, separator: str, limit: int) -> list[_Record]:
    """The first records that are not empty."""
    reader = csv.reader(
        (line.replace("\r", "") for line in lines[skipped:]),
        delimiter=separator,
        skipinitialspace=separator != " ",
    )
    records: list[_Record] = []
    last_line = skipped
    usual_limit = csv.field_size_limit(HEAD_BYTES)
    try:
        for cells in reader:
            first_line, last_line = last_line + 1, skipped + reader.line_num
            if any(map(str.strip, cells)):
                records.append(_Record(cells, first_line, last_line))
            if len(records) == limit:
                break
    finally:
        csv.field_size_limit(usual_limit)
    return records


def _usual_width(records: Sequence[_Record]) -> int:
    """The most frequent number of fields, or the larger of two that are as frequent."""
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width] * min(width, 2), width))


def _guess_separator(lines: list[str], skipped: int, decimal: str | None) -> str:
    def fit(separator: str) -> tuple[float, bool]:
        records = _records(lines, skipped, separator, _RECORDS_FOR_SEPARATOR)
        if not records or (width := _usual_width(records)) == 1:
            return (0.0, separator == ("," if decimal != "," else ";"))
        fitting = [record for record in records if len(record.cells) == width]
        # What precedes the table may be a title, or a header that this separator does not split.
        starts_with_names = not any(map(is_value, fitting[0].cells))
        late = sum(record.first_line < fitting[0].first_line for record in records)
        return ((len(fitting) + (late * 0.9 if starts_with_names else 0)) / len(records), False)

    return max(_SEPARATORS, key=fit)


def _title_length(records: Sequence[_Record], width: int, header: bool | None) -> int:
    """How many records stand above the table: those that fill few cells, before a header."""

    def is_title(record: _Record) -> bool:
        filled = [cell for cell in record.cells if cell.strip()]
        if record.cells[0].startswith("#") and len(record.cells) != width:
            return True
        if len(record.cells) == width:
            return width > 1 and len(filled) <= max(1, width // 4) and bool(record.cells[0].strip())
        return len(filled) < width and len(filled) <= max(2, width // 2)

    length = len(list(itertools.takewhile(is_title, records)))
    if length == len(records) or len(records[length].cells) != width:
        return 0
    is_comment = length and records[length - 1].cells[0].startswith("#")
    if not length or is_comment or not any(map(is_value, records[length].cells)):
        return length
    # A row of values follows, so the last of these may be a header, or a row that is short.
    if any(is_value(cell) for record in records[:length] for cell in record.cells):
        return 0
    return length if header is False and len(records[length - 1].cells) == 1 else length - 1


def _is_header(first: Sequence[str], rows: Sequence[Sequence[str]], known: Sequence[str]) -> bool:
    """Whether the first record names the columns. It does unless it looks like the rows."""
    cells = [cell.strip() for cell in first]
    if set(cells) & set(known):
        return True
    if not rows:
        return not any(map(is_value, cells))
    # pandas numbers the columns of a table that has no names.
    counted = [str(position) for position in range(len(cells))]
    if len(cells) > 2 and cells in (counted, ["", *counted[:-1]]):
        return (
            any(not cell.strip().isdigit() for row in rows[:20] for cell in row) or len(cells) > 5
        )
    fits_as_value = False
    for position, cell in enumerate(cells):
        below = [row[position].strip() for row in rows[:_RECORDS_FOR_SEPARATOR]]
        if is_value(cell):
            fits_as_value = True
        elif cell not in MISSING_SPELLINGS and cell not in below:
            present = [each for each in below if each not in MISSING_SPELLINGS]
            if 2 * sum(map(is_value, present)) > len(present):
                return True
    return not fits_as_value


def _header_names(cells: Sequence[str], file: str) -> tuple[list[str], frozenset[str]]:
    """The columns' names, and which of them stand in for a blank."""
    names = [cell.strip() or f"Unnamed: {position}" for position, cell in enumerate(cells)]
    require_distinct(names, file)
    return names, frozenset(name for name in names if re.fullmatch(r"Unnamed: [\d.]+", name))
