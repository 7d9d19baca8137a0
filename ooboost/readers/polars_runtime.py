"""Imports Polars when input first needs it, and never lets it hang a forked process."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from types import ModuleType

from ooboost.errors import ResourceError
from ooboost.readers.part import MIB

_THREADS_VARIABLE = "POLARS_MAX_THREADS"
_PROBE_SECONDS = 2.0
_starting = threading.Lock()
_forked_after_import = _has_answered = False


def load_polars(n_threads: int | None = None) -> ModuleType:
    """The Polars module. Its pool has `n_threads` threads if this call is what starts it."""
    with _starting:
        if "polars" not in sys.modules:
            return _start_polars(n_threads)
    # Unlike a look at sys.modules, this waits for another thread that is importing it.
    polars = importlib.import_module("polars")
    if _may_be_forked() and not _pool_answers(polars):
        raise ResourceError(
            "Polars cannot run in a process that was forked after using it, and CSV files, "
            "`where` and Polars frames need it. Start the process with "
            "multiprocessing.get_context('spawn')."
        )
    return polars


def polars_errors() -> tuple[type[BaseException], ...]:
    """What Polars raises on bad input."""
    exceptions = sys.modules["polars"].exceptions
    return (exceptions.PolarsError, exceptions.PanicException)


def polars_memory(n_threads: int) -> int:
    """The resident bytes that Polars itself adds: its code, and a heap for each thread."""
    if "polars" in sys.modules:
        return (28 + 3 * load_polars().thread_pool_size()) * MIB
    return (56 + 3 * n_threads) * MIB


def _start_polars(n_threads: int | None) -> ModuleType:
    sets_threads = n_threads is not None and _THREADS_VARIABLE not in os.environ
    if sets_threads:
        os.environ[_THREADS_VARIABLE] = str(n_threads)
    try:
        import polars

        _use_pools(polars)
    finally:
        if sets_threads:
            del os.environ[_THREADS_VARIABLE]
    return polars


def _use_pools(polars: ModuleType) -> None:
    polars.read_csv(b"a\n1\n")
    polars.thread_pool_size()


def _may_be_forked() -> bool:
    # The hook below misses a fork that came before this module was imported.
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = multiprocessing is not None and multiprocessing.parent_process() is not None
    is_copy = is_child and sys.modules["multiprocessing"].get_start_method(True) != "spawn"
    return _forked_after_import or is_copy


def _pool_answers(polars: ModuleType) -> bool:
    """A fork copies Polars' pool without its threads, and only a trial shows if it had started."""
    global _has_answered
    if not _has_answered:
        probe = threading.Thread(target=_use_pools, args=[polars], daemon=True)
        probe.start()
        probe.join(_PROBE_SECONDS)
        _has_answered = not probe.is_alive()
    return _has_answered


def _note_fork() -> None:
    global _forked_after_import, _has_answered, _starting
    _forked_after_import, _has_answered = "polars" in sys.modules, False
    _starting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
