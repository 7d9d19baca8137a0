"""The exceptions that a user's mistake can raise. Each message is complete on its own."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class OOBoostError(Exception):
    """Base of every error that ooboost raises on purpose."""


class ParameterError(OOBoostError, ValueError):
    """A parameter is unknown, out of range, or in conflict with another."""


class DataError(OOBoostError, ValueError):
    """The input cannot be read, or its values do not suit the job."""


class NoRowsError(DataError):
    """The input has no row that the job can use."""


class FormatError(OOBoostError, ValueError):
    """A model file or a store is damaged, foreign, or from a newer release."""


class ResourceError(OOBoostError, RuntimeError):
    """There is too little memory or disk, or an output cannot be written."""


class RowsLostError(ResourceError):
    """A worker has gone, and its share of the rows with it."""


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that suggests the nearest known name, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ResourceError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f"Install it, or ooboost with its extra [{extra}]."
        ) from None


def insist(holds: object, what: str) -> None:
    """For use inside `reading_archive`."""
    if not holds:
        raise ValueError(f"bad {what}")
