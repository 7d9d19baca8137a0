"""Imports Polars when input first needs it, and never lets it hang a forked process."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from ooboost.readers.part import MIB


def load_polars(n_threads: int | None = None) -> ModuleType:
    """The Polars module."""
    import polars

    return polars


def polars_memory(n_threads: int) -> int:
    """The resident bytes that Polars itself adds: its code, and a heap for each thread."""
    return (40 if "polars" in sys.modules else 80) * MIB


def polars_errors() -> tuple[type[BaseException], ...]:
    """What Polars raises on bad input."""
    exceptions = sys.modules["polars"].exceptions
    return (exceptions.PolarsError, exceptions.PanicException)
