"""Checks that turn a parameter's value, from Python or typed as text, into its settled form."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?", re.IGNORECASE)


@dataclass(frozen=True)
class Check:
    """`settle` raises ValueError or TypeError for a value that is not what `expects` says."""

    expects: str
    metavar: str
    settle: Callable[[Any], Any]


def _insist(holds: bool, value: Any) -> Any:
    if not holds:
        raise ValueError
    return value


def whole(least: int, most: int = 2**31 - 1) -> Check:
    def settle(value: Any) -> int:
        _insist(isinstance(value, str) or int(value) == value, value)
        return _insist(least <= int(value) <= most, int(value))

    bounds = f"of at least {least}" if most >= 2**31 - 1 else f"from {least} to {most}"
    return Check(f"a whole number {bounds}", "N", settle)


def number(least: float = -math.inf, *, exclusive: bool = False) -> Check:
    def settle(value: Any) -> float:
        value = float(value)
        return _insist(
            math.isfinite(value) and (value > least if exclusive else value >= least), value
        )

    bounds = "" if least == -math.inf else f" {'above' if exclusive else 'of at least'} {least:g}"
    return Check(f"a number{bounds}", "X", settle)


def share(*, may_be_zero: bool = False, may_be_one: bool = True) -> Check:
    def settle(value: Any) -> float:
        value = float(value)
        is_inside = 0 < value < 1 or (value == 0 and may_be_zero) or (value == 1 and may_be_one)
        return _insist(is_inside, value)

    lowest, highest = "from" if may_be_zero else "above", "up to" if may_be_one else "below"
    return Check(f"a number {lowest} 0 and {highest} 1", "X", settle)


def one_of(*choices: str) -> Check:
    def settle(value: Any) -> str:
        return _insist(str(value).lower() in choices, str(value).lower())

    return Check("one of " + ", ".join(choices), "|".join(choices), settle)


def several_of(*choices: str) -> Check:
    def settle(value: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(one_of(*choices).settle, _listed(value))))

    return Check("any of " + ", ".join(choices), "NAMES", settle)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _size(value: Any) -> int:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        return int(float(match[1]) * 1024 ** (1 + "kmgt".index(match[2].lower())))
    return _insist(int(value) > 0, int(value))


def _sentinel(value: Any) -> float | str:
    if isinstance(value, numbers.Real):
        return _insist(not math.isinf(value), float(value))
    with contextlib.suppress(ValueError):
        if math.isfinite(float(value)):
            return float(value)
    return _insist(isinstance(value, str), value)


def _sentinels(value: Any) -> dict[str, list[float | str]]:
    by_column = value if isinstance(value, Mapping) else {"*": value}
    # NaN is missing already.
    return {
        str(name): [_sentinel(each) for each in _listed(values) if each == each]
        for name, values in by_column.items()
    }


def _column(value: Any) -> Any:
    return str(value) if isinstance(value, numbers.Integral) else _insist(len(value) > 0, value)


ANYTHING = Check("anything", "VALUE", lambda value: value)
COLUMN = Check("a column's name, or an array with a value for each row", "NAME", _column)
FLAG = Check("True or False", "", lambda value: bool(_insist(value in (True, False), value)))
MODEL = Check("a model, or its path", "MODEL", lambda value: value)
NAMES = Check("names of columns", "NAMES", lambda value: tuple(map(str, _listed(value))))
PATH = Check("a path", "PATH", lambda value: os.path.expanduser(os.fspath(value)))
SENTINELS = Check("values, or a dict of values by column", "[COLUMN=]VALUES", _sentinels)
SIZE = Check("a size such as 512MB or 2GB", "SIZE", _size)
TEXT = Check("text", "TEXT", lambda value: _insist(isinstance(value, str), value))
