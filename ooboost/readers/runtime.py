"""Controls the threads that a read uses, and the memory that allocators keep."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from ooboost.readers.part import MIB

Item = TypeVar("Item")


@contextlib.contextmanager
def arrow_resources(n_threads: int) -> Iterator[None]:
    """Limits Arrow's threads for the length of a read, and gives its memory back afterwards."""
    pool_threads = pa.cpu_count()
    if 1 < n_threads < pool_threads:
        pa.set_cpu_count(n_threads)
    try:
        yield
    finally:
        if 1 < n_threads < pool_threads:
            pa.set_cpu_count(pool_threads)
        release_memory()


def release_memory() -> None:
    """Has the allocators return what has been freed to the system."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def arrow_memory(n_threads: int) -> int:
    """The resident bytes that Arrow itself adds: its code, and a heap for each thread."""
    # mimalloc, the default, takes huge pages and keeps what other threads free.
    caches = pa.default_memory_pool().backend_name == "mimalloc"
    return (32 + 24 * n_threads if caches else 16 + 6 * n_threads) * MIB


@contextlib.contextmanager
def one_ahead(items: Iterator[Item], enabled: bool) -> Iterator[Iterator[Item]]:
    """The same items, each made in a thread while the one before it is in use."""
    if not enabled:
        yield items
        return

    def fetched(executor: ThreadPoolExecutor) -> Iterator[Item]:
        upcoming = executor.submit(lambda: next(items, None))
        while (item := upcoming.result()) is not None:
            upcoming = executor.submit(lambda: next(items, None))
            yield item
            del item

    with ThreadPoolExecutor(1) as executor:
        yield fetched(executor)
