"""The values that the `missing` option declares missing in a column."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ooboost.readers.names import matching_names
from ooboost.readers.source import ReadOptions


@dataclass(frozen=True)
class Sentinels:
    """Each sentinel in every form, since -1 and "-1" must mean the same in every format."""

    numbers: tuple[float, ...] = ()
    texts: tuple[str, ...] = ()
    # Those that are ISO dates, as seconds since the epoch.
    seconds: tuple[float, ...] = ()


def sentinels_by_column(options: ReadOptions, names: Collection[str]) -> dict[str, Sentinels]:
    """The sentinels of each of a table's columns."""
    exempt = {match for name in options.missing_exempt for match in matching_names(name, names)}
    shared = shared_sentinels(options)
    found = {name: Sentinels() if name in exempt else shared for name in names}
    for key, values in options.missing.items():
        for name in matching_names(key, names):
            found[name] = _all_forms([*found[name].texts, *values])
    return found


def shared_sentinels(options: ReadOptions) -> Sentinels:
    """The sentinels of a column that the options do not name."""
    return _all_forms(options.missing.get("*", ()))


def _all_forms(values: Iterable[float | str]) -> Sentinels:
    numbers, texts, seconds = [], [], []
    for value in values:
        texts.append(str(value).strip())
        with contextlib.suppress(ValueError):
            number = float(value)
            numbers.append(number)
            if not isinstance(value, str) and number.is_integer():
                texts.append(str(int(value)))
        with contextlib.suppress(ValueError):
            moment = datetime.datetime.fromisoformat(texts[-1])
            seconds.append(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())
    return Sentinels(tuple(dict.fromkeys(numbers)), tuple(texts), tuple(seconds))
