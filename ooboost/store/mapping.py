"""A memory mapping, of which only a fixed front part stays resident."""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
import weakref
from typing import IO, Any

import numpy as np

from ooboost.resources import MIB, Resources, writing_to

# A fault may map the whole huge page around it, so this much on each side can come along.
FAULT_SPAN = 2 * MIB


class Mapping:
    """Keeping the front suits a cyclic scan, in which whatever was used last is needed latest."""

    def __init__(self, memory: Any, resident_bytes: int, file: IO[bytes] | None = None) -> None:
        self._memory = memory
        self._resident = resident_bytes // FAULT_SPAN * FAULT_SPAN
        if resident_bytes >= len(memory):
            self._resident = len(memory)
        elif file is not None:
            self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
            if sys.platform == "linux":
                os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        self.bytes = np.frombuffer(memory, np.uint8)
        self.address = self.bytes.ctypes.data

    @classmethod
    def of_file(cls, file: IO[bytes], resident_bytes: int) -> Mapping:
        return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), resident_bytes, file)

    @classmethod
    def scratch(cls, n_bytes: int, resident_bytes: int, resources: Resources) -> Mapping:
        """Zeros to write on. What never leaves memory gets no file, and so is never written out."""
        if resident_bytes >= n_bytes:
            return cls(np.zeros(n_bytes, np.uint8), n_bytes)
        with resources.scratch_file() as file, writing_to(resources.work_dir):
            # A full disk under a mapping would kill the process, so the space is claimed now.
            _claim_space(file, n_bytes)
            return cls(mmap.mmap(file.fileno(), n_bytes), resident_bytes, file)

    def is_resident(self, stop: int) -> bool:
        return stop <= self._resident

    def fetch(self, start: int, stop: int) -> None:
        """Reads into the page cache, which is not the process's memory.

        Unlike advice to read ahead, a read that goes nowhere has the kernel use large pages. Those
        cost a tenth as much to fill, map and free.
        """
        if self.is_resident(stop):
            return
        start = max(start, self._resident)
        if sys.platform != "linux":
            start -= start % mmap.PAGESIZE
            self._memory.madvise(mmap.MADV_WILLNEED, start, stop - start)
            return
        # It only saves time, and some file systems refuse it.
        with contextlib.suppress(OSError), open(os.devnull, "wb", buffering=0) as nowhere:
            while size := os.sendfile(nowhere.fileno(), self._descriptor, start, stop - start):
                start += size

    def release(self, start: int, stop: int) -> None:
        """Unmaps pages. What was written to them stays in the file."""
        if not self.is_resident(min(stop + FAULT_SPAN, len(self._memory))):
            start = max(self._resident, (start // FAULT_SPAN - 1) * FAULT_SPAN)
            self._memory.madvise(mmap.MADV_DONTNEED, start, stop + 2 * FAULT_SPAN - start)


def _claim_space(file: IO[bytes], n_bytes: int) -> None:
    if sys.platform == "linux":
        os.posix_fallocate(file.fileno(), 0, n_bytes)
    else:
        file.writelines(bytes(min(MIB, n_bytes - done)) for done in range(0, n_bytes, MIB))
        file.flush()
