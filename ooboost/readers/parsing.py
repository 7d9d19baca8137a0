"""Reads numbers, booleans, dates and durations that are written as text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ooboost.readers.arrays import null_where, text_array, to_arrow, true_mask, valid_mask
from ooboost.readers.polars_runtime import load_polars

MISSING_SPELLINGS = (
    *("", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"),
    *("null", "NULL", "Null", "None", r"\N"),
)
ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d(:?\d\d(:?\d\d(\.\d+)?)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?$"
CLOCK_TIME = r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)$"


class BadValueError(Exception):
    """An entry cannot be read as the kind asked for. The caller knows where it stands."""

    def __init__(self, index: int, value: object, complaint: str) -> None:
        super().__init__(f"{value!r} {complaint}")
        self.index = index


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which entries match a regular expression."""
    return true_mask(pc.match_substring_regex(text, pattern))


def without_missing(text: pa.Array, spellings: Sequence[str]) -> pa.Array:
    """The text without the spaces around it, and null where it is one of `spellings`."""
    text = pc.utf8_trim_whitespace(text)
    return null_where(text, true_mask(pc.is_in(text, text_array(spellings))))


def parse_numbers(text: pa.Array, decimal: str | None) -> pa.Array:
    """Text as float64. True is 1 and false is 0."""
    plain = text
    if decimal == ",":
        # Beside decimal commas a point may group thousands, so it must not pass as a decimal.
        plain = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    if not matches(plain.slice(0, 64), "^[tfTF]").any():
        try:
            return plain.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    for pattern, replacement in (("(?i)^true$", "1"), ("(?i)^false$", "0"), ("^\u2212", "-")):
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    complaint = (
        "is not a number. Correct it, list it in `missing` if it stands for no value, "
        "or name the column in `categorical` if it holds codes."
    )
    return _cast(plain, pa.float64(), text, complaint)


def parse_timestamps(text: pa.Array, date_format: str | None) -> pa.Array:
    """Text as timestamps in UTC: ISO 8601, or else as `date_format` says."""
    if date_format and not matches(text, ISO_DATE).sum() == len(text) - text.null_count:
        parsed = parse_formatted_dates(text, date_format)
        complaint = f"is not a date of the form {date_format!r}. Correct it or set `date_format`."
        _require(valid_mask(parsed), text, complaint)
        return parsed
    try:
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        pass
    zoned = text
    for pattern, replacement in (
        (r"^(\d{4}-\d\d-\d\d)$", r"\1T00"),
        (r" ?UTC$", "Z"),
        (r" ([+-][\d:]+)$", r"\1"),
        (r"([T ][\d:.]+)$", r"\1Z"),
    ):
        zoned = pc.replace_substring_regex(zoned, pattern, replacement)
    unit = "ns" if matches(text, r"\.\d{7}").any() else "us"
    complaint = (
        "is not a date that can be read in only one way. Correct it, or set `date_format`, "
        "such as '%d/%m/%Y' for day first or '%m/%d/%Y' for month first."
    )
    return _cast(zoned, pa.timestamp(unit, "UTC"), text, complaint)


def parse_formatted_dates(text: pa.Array, date_format: str) -> pa.Array:
    """Text as timestamps, null where it does not fit. Arrow's parser accepts 31 February."""
    polars = load_polars()
    parsed = polars.Series(text).str.to_datetime(date_format, time_unit="us", strict=False)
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
