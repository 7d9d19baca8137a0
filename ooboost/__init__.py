"""Gradient-boosted trees, trained straight from files larger than memory."""

import importlib
from typing import TYPE_CHECKING, Any

from ooboost.errors import DataError, FormatError, OOBoostError, ParameterError, ResourceError

if TYPE_CHECKING:
    from ooboost.api import Changes, Model, Round, Store, inspect, load, open_store, prepare, train

__all__ = [
    "Changes",
    "DataError",
    "FormatError",
    "Model",
    "OOBoostError",
    "ParameterError",
    "ResourceError",
    "Round",
    "Store",
    "inspect",
    "load",
    "open_store",
    "prepare",
    "train",
]


def __getattr__(name: str) -> Any:
    # NumPy and Arrow load on first use, so that the command line starts at once.
    if name in __all__:
        return getattr(importlib.import_module("ooboost.api"), name)
    raise AttributeError(f"module 'ooboost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
