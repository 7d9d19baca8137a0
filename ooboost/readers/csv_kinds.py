"""Judges what each column of a CSV file holds from its first rows."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ooboost.readers import parsing
from ooboost.readers.arrays import text_array
from ooboost.readers.part import Field
from ooboost.readers.sentinels import sentinels_by_column
from ooboost.readers.source import Kind, ReadOptions

_CURRENCY = "[$€£¥]"
# Wider than what can be parsed: a column of amounts such as 1,200.50 or 12% must give an error
# that says so, and not pass as thousands of levels.
_NUMBER = re.compile(
    rf"(?i)\(?[-+\u2212]?{_CURRENCY}? ?[-+]?"
    r"((\d{1,3}([,.'\u2019\s]\d{3})+|\d+)([.,]\d*)?|[.,]\d+|inf|infinity)(e[-+]?\d+)?"
    rf"\s?(%|{_CURRENCY})?[-)]?"
)
_BOOLEAN = re.compile("(?i)true|false")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})(,?[T ]\d\d?:.*)?"
)
_PATTERNS = {
    Kind.NUMBER: _NUMBER,
    Kind.BOOLEAN: _BOOLEAN,
    Kind.TIMESTAMP: _DATE,
    Kind.DURATION: re.compile(parsing.CLOCK_TIME),
}
_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
# A column with more kinds of odd entry than this holds codes, and not numbers with mistakes.
_MOST_ODD_SPELLINGS = 3


def is_value(cell: str) -> bool:
    """Whether a cell is a number, boolean, date or duration, and so not a column's name."""
    return any(pattern.fullmatch(cell.strip()) for pattern in _PATTERNS.values())


def infer_fields(
    columns: Mapping[str, Sequence[str]],
    unnamed: frozenset[str],
    separator: str,
    options: ReadOptions,
    earlier: Mapping[str, Field],
) -> dict[str, Field]:
    """The fields of a file. `earlier` are those of the first file of the same source."""
    sentinels = sentinels_by_column(options, columns)
    values, kinds = {}, {}
    for name, cells in columns.items():
        counts = Counter(map(str.strip, cells))
        for spelling in (*parsing.MISSING_SPELLINGS, *sentinels[name].texts):
            counts.pop(spelling, None)
        values[name] = list(counts)
        known = earlier[name].kind if name in earlier else None
        kinds[name] = known or _kind(counts, options.date_format)
    numbers = [name for name in columns if kinds[name] is Kind.NUMBER]
    decimal = options.decimal or _decimal_mark([values[name] for name in numbers], separator)
    fields = {}
    for name, kind in kinds.items():
        date_format = options.date_format
        if kind is Kind.TIMESTAMP and not date_format:
            known_format = earlier[name].date_format if name in earlier else None
            date_format = _date_format(values[name]) or known_format
        fields[name] = Field(pa.string(), kind, name in unnamed, decimal, date_format)
    return fields


def _kind(counts: Counter[str], date_format: str | None) -> Kind | None:
    if not counts:
        return None
    values = list(counts)
    if (
        date_format
        and not parsing.parse_formatted_dates(text_array(values), date_format).null_count
    ):
        return Kind.TIMESTAMP
    for kind, pattern in _PATTERNS.items():
        odd = (value for value in values if not pattern.fullmatch(value))
        spellings = list(itertools.islice(odd, _MOST_ODD_SPELLINGS + 1))
        n_odd = sum(counts[value] for value in spellings)
        if not spellings:
            return kind
        # Each odd entry will be an error, which is better than numbers silently taken as text.
        mostly_fits = len(spellings) <= _MOST_ODD_SPELLINGS and 2 * n_odd < counts.total()
        are_mistakes = n_odd <= max(1, counts.total() // 20) or len(values) > 20
        if kind is not Kind.BOOLEAN and mostly_fits and are_mistakes:
            return kind
    return Kind.TEXT


def _decimal_mark(columns: Sequence[Sequence[str]], separator: str) -> str | None:
    """The decimal mark, or None if no number shows it. 1,234 and 1.234 could be thousands."""
    text = "\n".join(value for values in columns for value in values)
    for mark in ".,":
        if mark in text and re.search(
            rf"(?m)[{mark}](\d\d?|\d{{4,}})(?![\d.,])|(^|[^\d.,])(0|\d{{4,}})[{mark}]\d", text
        ):
            return mark
    return "." if separator == "," else None


def _date_format(values: Sequence[str]) -> str | None:
    """The one format that fits, or None for ISO dates and for those that fit several."""
    dates = text_array(value for value in values if _DATE.fullmatch(value))
    if parsing.matches(dates, parsing.ISO_DATE).all() or not parsing.matches(dates, r"\d{4}").all():
        return None
    formats = [date + time for date in _DATE_FORMATS for time in _TIME_FORMATS]
    for sample in (dates.slice(0, 1), dates):
        formats = [
            each for each in formats if not parsing.parse_formatted_dates(sample, each).null_count
        ]
    return formats[0] if len(formats) == 1 else None
