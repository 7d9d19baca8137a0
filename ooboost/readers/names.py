"""Matches the names that users type to the names that tables have."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Sequence

from ooboost.errors import DataError, did_you_mean

_MOST_NAMES_LISTED = 12
_POSITIONAL_NAME = re.compile("f(0|[1-9][0-9]{0,17})")


def matching_names(name: str, known: Collection[str]) -> list[str]:
    """The name itself if it is known, or else those that differ only in case or spaces."""
    if name in known:
        return [name]
    folded = _fold(name)
    return [candidate for candidate in known if _fold(candidate) == folded]


def expand_pattern(pattern: str, known: Collection[str]) -> list[str]:
    """A column's own name wins over reading it as a pattern."""
    return [pattern] if pattern in known else fnmatch.filter(known, pattern)


def resolve_name(name: str, known: Collection[str], table: str) -> str:
    """The one known name that `name` stands for."""
    matches = matching_names(name, known)
    if len(matches) == 1:
        return matches[0]
    if matches:
        choices = " or ".join(map(repr, matches))
        raise DataError(f"{table}: column {name!r} could be {choices}. Spell it exactly.")
    listed = ", ".join(map(repr, list(known)[:_MOST_NAMES_LISTED]))
    more = ", ..." if len(known) > _MOST_NAMES_LISTED else ""
    hint = did_you_mean(name, known) or f" Its columns are {listed}{more}."
    if list(known) == positional_names(len(known)):
        hint += " If it is a CSV file whose first row holds the names, set `header`."
    raise DataError(f"{table} has no column {name!r}.{hint}")


def require_distinct(names: Sequence[str], table: str) -> None:
    """Refuses a repeated name, since a model finds its columns by name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{table} has {count} columns named {name!r}. Give each its own name.")


def positional_names(count: int) -> list[str]:
    """Names for the columns of a table that has none."""
    return [f"f{position}" for position in range(count)]


def named_position(name: str) -> int | None:
    """The position that a name such as `f3` stands for, whatever its case and spaces."""
    match = _POSITIONAL_NAME.fullmatch(_fold(name))
    return int(match[1]) if match else None


def _fold(name: str) -> str:
    return "".join(name.split()).casefold()
