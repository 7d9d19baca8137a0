"""Reads numbers, booleans, dates and durations that are written as text."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooboost.errors import ParameterError
from ooboost.readers.arrays import null_where, text_array, to_arrow, true_mask, valid_mask
from ooboost.readers.polars_runtime import load_polars, polars_errors

MISSING_SPELLINGS = (
    *("", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"),
    *("null", "NULL", "Null", "None", r"\N"),
)
ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d(\.\d+)?)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?$"
CLOCK_TIME = r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)$"
# Stands for a decimal mark that is unknown where 1.234 is as likely to mean 1234.
DOUBTFUL_MARK = "?"
CURRENCY = "[$€£¥]"

_DECORATIONS = (
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
    ("\u2212", "-"),
    (r"^\((.+)\)$|^([^-]+)-$", r"-\1\2"),
    (rf"^([-+]?){CURRENCY} ?|[\pZ]?{CURRENCY}$", r"\1"),
    (r"[\pZ'\x{2019}](\d{3})\b", r"\1"),
)
_WITH_TIME_ZONE = (
    (r"^(\d{4}-\d\d-\d\d)$", r"\1T00"),
    (r" ?UTC$", "Z"),
    (r" ([+-][\d:]+)$", r"\1"),
    (r"([T ][\d:.]+)$", r"\1Z"),
)


class BadValueError(Exception):
    """An entry cannot be read as the kind asked for. The caller knows where it stands."""

    def __init__(self, index: int, value: object, complaint: str) -> None:
        super().__init__(f"{value[:80] if isinstance(value, str) else value!r} {complaint}")
        self.index = index


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which entries match a regular expression."""
    return true_mask(pc.match_substring_regex(text, pattern))


def without_missing(text: pa.Array, spellings: Sequence[str]) -> pa.Array:
    """The text without the spaces around it, and null where it is one of `spellings`."""
    text = pc.utf8_trim_whitespace(text)
    return null_where(text, true_mask(pc.is_in(text, text_array(spellings))))


def parse_numbers(text: pa.Array, decimal: str | None) -> pa.Array:
    """Text as float64. `decimal` is None where the decimal mark is not known."""
    if decimal == DOUBTFUL_MARK:
        complaint = "could have a decimal point or group thousands. Set `decimal` to '.' or ','."
        _require(~matches(text, r"^[-+]?[1-9]\d{0,2}\.\d{3}$"), text, complaint)
        decimal = None
    if decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            # A failed cast is slow for every entry that fails, so a few go first.
            text.slice(0, 64).cast(pa.float64())
            return text.cast(pa.float64())
    plain = text
    if matches(text, r"[^\d.,eE+-]|-$").any():
        plain = _replace(plain, _DECORATIONS)
    if decimal is None:
        plain = _replace(plain, [(r"^([-+]?\d+),(\d\d?|\d{4,})$", r"\1.\2")])
    else:
        grouping = "." if decimal == "," else ","
        grouped = matches(plain, rf"^[-+]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{decimal}]\d*)?$")
        # Anywhere else the grouping mark is a mistake, and must not pass as a decimal point.
        plain = pc.replace_substring(plain, grouping, "_")
        if grouped.any():
            plain = pc.if_else(to_arrow(grouped), pc.replace_substring(plain, "_", ""), plain)
        plain = pc.replace_substring(plain, ",", ".")
    complaint = (
        "is not a number. Correct it, list it in `missing` if it stands for no value, set "
        "`decimal` if its comma or point is misread, or name a column of codes in `categorical`."
    )
    return _cast(plain, pa.float64(), text, complaint)


def parse_timestamps(text: pa.Array, date_format: str | None) -> pa.Array:
    """Text as timestamps in UTC: ISO 8601, or else as `date_format` says."""
    if date_format:
        parsed = parse_formatted_dates(text, date_format)
        if parsed.null_count == text.null_count:
            return parsed
        # One format is given for a whole table, whose other dates may be ISO.
        if matches(text, ISO_DATE).sum() < len(text) - text.null_count:
            complaint = f"is not a date like {date_format!r}. Correct it, or set `date_format`."
            _require(valid_mask(parsed), text, complaint)
    with contextlib.suppress(pa.ArrowInvalid):
        text.slice(0, 64).cast(pa.timestamp("us"))
        return text.cast(pa.timestamp("us"))
    zoned = text if matches(text, "Z$").all() else _replace(text, _WITH_TIME_ZONE)
    unit = "ns" if matches(text, r"\.\d{7}").any() else "us"
    complaint = (
        "is not a date that can be read in only one way. Correct it, or set `date_format`, "
        "such as '%d/%m/%Y' for day first or '%m/%d/%Y' for month first."
    )
    return _cast(zoned, pa.timestamp(unit, "UTC"), text, complaint)


def parse_formatted_dates(text: pa.Array, date_format: str) -> pa.Array:
    """Text as timestamps, null where it does not fit. Arrow's parser accepts 31 February."""
    polars = load_polars()
    try:
        parsed = polars.Series(text).str.to_datetime(date_format, time_unit="us", strict=False)
    except polars_errors() as error:
        raise ParameterError(f"`date_format` {date_format!r} cannot be used: {error}") from None
    return parsed.to_arrow()


def parse_durations(text: pa.Array, decimal: str | None) -> pa.Array:
    """Seconds, from plain numbers or from times such as `1:30:00` and `2 days 01:30:00`."""
    if not matches(text, ":").any():
        return parse_numbers(text, decimal)
    _require(matches(text, CLOCK_TIME), text, "is not a duration such as '2 days 01:30:00'.")
    pieces = pc.extract_regex(text, CLOCK_TIME).flatten()
    seconds = to_arrow(np.zeros(len(text)))
    for piece, scale in zip(pieces, (86400.0, 3600.0, 60.0, 1.0), strict=True):
        count = pc.utf8_lpad(piece, 1, "0").cast(pa.float64())
        seconds = pc.add(seconds, pc.multiply(count, to_arrow(np.array([scale]))[0]))
    return seconds


def _replace(text: pa.Array, replacements: Sequence[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in replacements:
        # Matching is several times faster than replacing.
        if matches(text, pattern).any():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _require(fits: np.ndarray, text: pa.Array, complaint: str) -> None:
    misfits = np.flatnonzero(valid_mask(text) & ~fits)
    if len(misfits):
        raise BadValueError(int(misfits[0]), text[misfits[0]].as_py(), complaint)


def _cast(text: pa.Array, target: pa.DataType, as_typed: pa.Array, complaint: str) -> pa.Array:
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        # Arrow does not say which entry failed, so bisect for the first.
        low, high = 0, len(text)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                text.slice(low, middle - low).cast(target)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise BadValueError(low, as_typed[low].as_py(), complaint) from None
