"""Judges what each column of a CSV file holds from its first rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ooboost.readers import parsing
from ooboost.readers.arrays import text_array, to_arrow
from ooboost.readers.part import Field
from ooboost.readers.sentinels import sentinels_by_column
from ooboost.readers.source import Habits, Kind, ReadOptions

# Wider than what can be parsed: a column of amounts such as 12% must give an error
# that says so, and not pass as thousands of levels.
_NUMBER = (
    f"[(]?[-+\u2212]?{parsing.CURRENCY}? ?[-+]?"
    "(([0-9]{1,3}([,.'\u2019 \xa0\u202f][0-9]{3})+|[0-9]+)([.,][0-9]*)?|[.,][0-9]+|inf|infinity)"
    f"(e[-+]?[0-9]+)?[ \xa0]?(%|{parsing.CURRENCY})?[-)]?"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})(,?[T ]\d\d?:.*)?"
)
# Both Python and Arrow match these.
_PATTERNS = {
    Kind.NUMBER: f"(?i)^{_NUMBER}$",
    Kind.BOOLEAN: "(?i)^(true|false)$",
    Kind.TIMESTAMP: f"(?i)^{_DATE}$",
    Kind.DURATION: parsing.CLOCK_TIME,
}
_SMALL_INTEGER = re.compile("-?[0-9]{1,9}")
_DATE_FORMATS = (
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"),
)
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
# A column with more kinds of odd entry than this holds codes, and not numbers with mistakes.
_MOST_ODD_SPELLINGS = 3


def is_value(cell: str) -> bool:
    """Whether a cell is a number, boolean, date or duration, and so not a column's name."""
    return any(re.match(pattern, cell.strip()) for pattern in _PATTERNS.values())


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
        kinds[name] = known or judge_kind(counts, options.date_format)
    marks = {name: _decimal_mark(values[name]) for name in columns if kinds[name] is Kind.NUMBER}
    shown = [*marks.values(), *(field.decimal for field in earlier.values())]
    usual_mark = next(filter(None, shown), None)
    fields = {}
    for name, kind in kinds.items():
        decimal = options.decimal or marks.get(name) or usual_mark
        date_format = options.date_format
        if kind is Kind.TIMESTAMP and not date_format:
            known_format = earlier[name].date_format if name in earlier else None
            date_format = _date_format(values[name]) or known_format
        # Files with semicolons mostly come from where a point groups thousands.
        if not decimal and separator == ";" and name in marks:
            decimal = parsing.DOUBTFUL_MARK
        whole = name in marks and all(map(_SMALL_INTEGER.fullmatch, values[name]))
        if name in earlier:
            whole = earlier[name].looks_whole
        fields[name] = Field(pa.string(), kind, name in unnamed, decimal, date_format, whole)
    return fields


def note_habits(fields: Mapping[str, Field]) -> Habits:
    return {
        name: [each.kind and each.kind.value, each.decimal, each.date_format, each.looks_whole]
        for name, each in fields.items()
    }


def recall_fields(habits: Habits) -> dict[str, Field]:
    return {
        name: Field(pa.string(), kind and Kind(kind), False, *spelling)
        for name, (kind, *spelling) in habits.items()
    }


def judge_kind(counts: Counter[str], date_format: str | None) -> Kind | None:
    """From how often each spelling occurs, apart from those of a missing value."""
    if not counts:
        return None
    values, total = list(counts), counts.total()
    if date_format:
        dates = parsing.parse_formatted_dates(text_array(values), date_format)
        if 2 * dates.null_count < len(dates):
            return Kind.TIMESTAMP
    distinct = text_array(values)
    for kind, pattern in _PATTERNS.items():
        odd = [values[index] for index in np.flatnonzero(~parsing.matches(distinct, pattern))]
        n_odd = sum(counts[value] for value in odd)
        if not odd or (kind is not Kind.BOOLEAN and _are_mistakes(odd, n_odd, len(values), total)):
            return kind
    return Kind.TEXT


def _are_mistakes(odd: Sequence[str], n_odd: int, n_distinct: int, total: int) -> bool:
    """Whether odd entries should be errors, or else make their whole column text."""
    if 200 * n_odd <= total:
        return True
    if len(odd) > _MOST_ODD_SPELLINGS or 2 * n_odd > total:
        return False
    if n_odd == 1:
        return total > 4 or any(map(str.isdigit, odd[0]))
    # A few levels such as 2, 3, 4 and "more" are codes. Many, beside "unknown", are numbers.
    return 20 * n_odd <= total or n_distinct > 20


def _decimal_mark(values: Sequence[str]) -> str | None:
    """The decimal mark, or None if no number shows it. 1,234 and 1.234 could be thousands."""
    text = "\n".join(values)
    for mark, other in (".,", ",."):
        shows_mark = (
            rf"(?m)[{mark}](\d\d?|\d{{4,}})(?![\d.,])|(^|[^\d.,])(0|\d{{4,}})[{mark}]\d"
            rf"|[{other}]\d{{3}}[.,]\d"
        )
        if ("." in text or "," in text) and re.search(shows_mark, text):
            return mark
    return None


def _date_format(values: Sequence[str]) -> str | None:
    """The one format that fits, or None for ISO dates and for those that fit several."""
    dates = text_array(values)
    dates = dates.filter(to_arrow(parsing.matches(dates, _PATTERNS[Kind.TIMESTAMP])))
    if parsing.matches(dates, parsing.ISO_DATE).all() or not parsing.matches(dates, r"\d{4}").all():
        return None
    formats = [date + time for date in _DATE_FORMATS for time in _TIME_FORMATS]
    for sample in (dates.slice(0, 1), dates):
        formats = [
            each for each in formats if not parsing.parse_formatted_dates(sample, each).null_count
        ]
    return formats[0] if len(formats) == 1 else None
