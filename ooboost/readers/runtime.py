"""Controls the threads that a read uses, and the memory that allocators keep."""

from __future__ import annotations

import contextlib
import ctypes
import queue
import sys
import threading
from collections.abc import Iterator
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

    # Ctrl-C can strike while a Future's lock is held, and then its worker waits for ever.
    # SimpleQueue has no lock on the Python side.
    wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
    made: queue.SimpleQueue[Item | BaseException | None] = queue.SimpleQueue()

    def make() -> None:
        while wanted.get():
            try:
                made.put(next(items, None))
            except BaseException as error:
                made.put(error)

    def fetched() -> Iterator[Item]:
        wanted.put(True)
        while (item := made.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            wanted.put(True)
            yield item
            del item

    worker = threading.Thread(target=make, daemon=True)
    try:
        worker.start()
        yield fetched()
    finally:
        wanted.put(False)
        if worker.is_alive():
            worker.join()
