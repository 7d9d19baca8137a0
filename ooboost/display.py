"""Spells names, values and tables for a person at a terminal."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_EPOCH = datetime.datetime(1970, 1, 1)
_MOST_ROWS_SHOWN = 200
_WIDEST_NAME = 40


def printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return text if text.isprintable() else repr(text)


def clipped(text: str, width: int = _WIDEST_NAME) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def spell_value(number: float | None, kind: str = "number") -> str:
    if number is None:
        return ""
    if kind == "timestamp" and -6e10 < number < 2.5e11:
        moment = _EPOCH + datetime.timedelta(seconds=round(number))
        return str(moment).removesuffix(" 00:00:00")
    is_whole = (number.is_integer() or abs(number) >= 1e6) and abs(number) < 1e15
    return f"{number:.0f}" if is_whole else f"{number:.6g}"


def spell_out(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in params.items())


def table_lines(
    headings: Sequence[str], alignments: str, rows: Iterable[Sequence[str]], n_rows: int
) -> list[str]:
    """The first column has names, and each of the others an alignment."""
    cells = [list(headings)]
    for _, (name, *rest) in zip(range(_MOST_ROWS_SHOWN), rows, strict=False):
        cells.append([clipped(name), *map(printable, rest)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip("<" + alignments, widths, strict=True)]
    lines = ["  ".join(map(format, row, formats)).rstrip() for row in cells]
    if n_rows > _MOST_ROWS_SHOWN:
        lines.append(f"... and {n_rows - _MOST_ROWS_SHOWN:,} more, which the JSON form has.")
    return lines
