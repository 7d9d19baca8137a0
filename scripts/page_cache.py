"""Keeps a process's files out of the page cache, as a machine with little memory would."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_PIECE = 2 << 20
_LEAST_FILE = 16 << 20
# A piece stays for one to two of these, so reading ahead works and a second sweep finds nothing.
_TICK_SECONDS = 0.1
_mincore = ctypes.CDLL(None).mincore


def disk_speed(path: Path) -> float:
    """In bytes a second, for reading up to 2 GB of the file past the page cache."""
    buffer, n_bytes = mmap.mmap(-1, 16 << 20), 0
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        started = time.perf_counter()
        while n_bytes < 2e9 and (size := file.readinto(buffer)):
            n_bytes += size
    return n_bytes / (time.perf_counter() - started)


class _CachedFile:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        self._bytes = np.frombuffer(mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ), "u1")
        self._cached: set[int] = set()

    def evict_old_pieces(self) -> None:
        """Pages that a process has mapped stay, and count as its resident memory."""
        flag, address, cached = (ctypes.c_uint8 * 1)(), self._bytes.ctypes.data, set()
        for start in range(0, len(self._bytes), _PIECE):
            if start in self._cached:
                os.posix_fadvise(self._file.fileno(), start, _PIECE, os.POSIX_FADV_DONTNEED)
            _mincore(ctypes.c_void_p(address + start), ctypes.c_size_t(1), flag)
            if flag[0] & 1:
                cached.add(start)
        self._cached = cached


@contextlib.contextmanager
def evicting(pid: int, folder: Path) -> Iterator[None]:
    """For the large files in the folder, with the unnamed ones that the process has open there."""
    opened = [each for each in Path(f"/proc/{pid}/fd").iterdir() if _is_in(each, folder)]
    paths = {each.stat().st_ino: each for each in (*opened, *folder.rglob("*"))}
    files = [_CachedFile(each) for each in paths.values() if each.stat().st_size >= _LEAST_FILE]
    is_done = threading.Event()

    def evict() -> None:
        while not is_done.wait(_TICK_SECONDS):
            for file in files:
                file.evict_old_pieces()

    os.sync()
    thread = threading.Thread(target=evict)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


def _is_in(link: Path, folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return link.readlink().is_relative_to(folder.resolve())
    return False
