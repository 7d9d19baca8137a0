"""Holds a stream of arrays for a second pass: in memory while they fit, and then on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ooboost.resources import Resources, writing_to

Arrays = Sequence[NDArray[Any]]

_ARRAY_OVERHEAD = 256


class Spool(contextlib.AbstractContextManager["Spool"]):
    """Without `may_spill`, it lets go of everything once it overflows, and `is_whole` is False."""

    def __init__(self, allowance: int, resources: Resources, may_spill: bool = True) -> None:
        self._allowance, self._resources, self._may_spill = allowance, resources, may_spill
        self._held: list[Arrays] = []
        self._file: IO[bytes] | None = None
        self._spilled_counts: list[int] = []
        self.is_whole = True

    def add(self, arrays: Arrays) -> None:
        self._allowance -= sum(array.nbytes + _ARRAY_OVERHEAD for array in arrays)
        if self._allowance >= 0:
            self._held.append(arrays)
        elif self._may_spill:
            self._file = self._file or self._resources.scratch_file()
            with writing_to(self._resources.work_dir):
                for array in arrays:
                    self._file.write(f"{array.dtype.str:4}{len(array):12}".encode())
                    self._file.write(np.ascontiguousarray(array).data)
            self._spilled_counts.append(len(arrays))
        else:
            self._held, self.is_whole = [], False

    def __iter__(self) -> Iterator[Arrays]:
        yield from self._held
        if self._file is not None:
            with writing_to(self._resources.work_dir):
                self._file.seek(0)
            for count in self._spilled_counts:
                yield [_read_array(self._file) for _ in range(count)]

    def __exit__(self, *_: object) -> None:
        self._held = []
        if self._file is not None:
            with contextlib.suppress(OSError):  # Flushing what nobody will read may fail.
                self._file.close()


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    header = file.read(16).decode()
    dtype = np.dtype(header[:4].strip())
    return np.frombuffer(file.read(int(header[4:]) * dtype.itemsize), dtype)
