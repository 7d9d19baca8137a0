"""Checks that turn a parameter's value, from Python or typed as text, into its settled form."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Metric = str | Callable[..., Any]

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


def share(*, may_be_zero: bool = False) -> Check:
    def settle(value: Any) -> float:
        value = float(value)
        return _insist(0 < value <= 1 or (value == 0 and may_be_zero), value)

    return Check(f"a number {'from 0' if may_be_zero else 'above 0,'} up to 1", "X", settle)


def one_of(*choices: str) -> Check:
    def settle(value: Any) -> str:
        return _insist(str(value).lower() in choices, str(value).lower())

    return Check("one of " + ", ".join(choices), "|".join(choices), settle)


def any_of(*choices: str) -> Check:
    def settle(value: Any) -> tuple[str, ...]:
        return tuple(map(one_of(*choices).settle, _listed(value)))

    return Check("any of " + ", ".join(choices), "NAMES", settle)


def between(lowest: float, highest: float) -> Check:
    def settle(value: Any) -> float:
        return _insist(lowest < float(value) < highest, float(value))

    return Check(f"a number between {lowest:g} and {highest:g}", "X", settle)


def or_function(check: Check) -> Check:
    def settle(value: Any) -> Any:
        return value if callable(value) else check.settle(value)

    return Check(f"{check.expects}, or a function", "NAME", settle)


def metrics(*choices: str) -> Check:
    def settle_one(value: Any) -> Metric:
        if isinstance(value, str) and re.fullmatch(r"ndcg@[1-9]\d{0,8}", value.lower()):
            return value.lower()
        return or_function(one_of(*choices)).settle(value)

    def settle(value: Any) -> tuple[Metric, ...]:
        return tuple(dict.fromkeys(map(settle_one, _listed(value))))

    return Check(f"any of {', '.join(choices)}, ndcg@K, or functions", "NAMES", settle)


def _directions(value: Any) -> dict[str, int]:
    _insist(isinstance(value, Mapping), value)
    return {str(name): whole(-1, 1).settle(each) for name, each in value.items()}


def _name_lists(value: Any) -> list[list[str]]:
    _insist(not any(isinstance(each, str) for each in _listed(value)), value)
    return [list(map(str, each)) for each in value]


def _space(value: Any) -> dict[str, Any]:
    for each in _insist(isinstance(value, Mapping) and bool(value), value).values():
        is_range = isinstance(each, tuple) and len(each) >= 2 and each[2:] in ((), ("log",))
        _insist(is_range or (isinstance(each, list) and bool(each)), each)
    return dict(value)


def _functions(value: Any) -> tuple[Callable[..., Any], ...]:
    return tuple(_insist(callable(each), each) for each in _listed(value))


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
CLIENT = Check(
    "a Dask client, or a scheduler's address",
    "ADDRESS",
    lambda value: _insist(
        value != "" if isinstance(value, str) else hasattr(value, "scheduler_info"), value
    ),
)
COLUMN = Check("a column's name, or an array with a value for each row", "NAME", _column)
DIRECTIONS = Check("a dict of 1 (rising) or -1 (falling) by column", "COLUMN=1|-1", _directions)
FLAG = Check("True or False", "", lambda value: bool(_insist(value in (True, False), value)))
FUNCTIONS = Check("functions", "MODULE:NAME", _functions)
MODEL = Check("a model, or its path", "MODEL", lambda value: value)
NAMES = Check("names of columns", "NAMES", lambda value: tuple(map(str, _listed(value))))
NAME_LISTS = Check("lists of names of columns", "NAMES", _name_lists)
PATH = Check("a path", "PATH", lambda value: os.path.expanduser(os.fspath(value)))
SENTINELS = Check("values, or a dict of values by column", "[COLUMN=]VALUES", _sentinels)
SPACE = Check(
    'a dict by parameter of (low, high), (low, high, "log") or a list of choices',
    "NAME=LOW:HIGH[:log]|NAME=A,B",
    _space,
)
SIZE = Check("a size such as 512MB or 2GB", "SIZE", _size)
TEXT = Check("text", "TEXT", lambda value: _insist(isinstance(value, str), value))
