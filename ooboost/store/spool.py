"""Holds a stream of batches for a second pass: in memory while they fit, and then on disk."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

from ooboost.resources import Resources, writing_to
from ooboost.store.store import close_all

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """Without `may_spill`, it lets go of everything once it overflows, and `is_whole` is False."""

    def __init__(self, allowance: int, resources: Resources, may_spill: bool = True) -> None:
        self._allowance, self._resources, self._may_spill = allowance, resources, may_spill
        self._held: list[Item] = []
        # It has no name, so nothing but this object's own pickles can be in it.
        self._file: IO[bytes] | None = None
        self._n_spilled = 0
        self.is_whole = True

    def add(self, item: Item, n_bytes: int) -> None:
        self._held.append(item)
        self._allowance -= n_bytes
        if self._allowance < 0:
            self.stop_holding()

    def stop_holding(self) -> None:
        """Frees the memory that it has taken, and takes no more."""
        self._allowance = -1
        self.is_whole = self._may_spill
        if self._may_spill:
            self._file = self._file or self._resources.scratch_file()
            with writing_to(self._resources.work_dir):
                for item in self._held:
                    pickle.dump(item, self._file, protocol=5)
                self._file.flush()
            self._n_spilled += len(self._held)
        self._held = []

    def __iter__(self) -> Iterator[Item]:
        yield from self._held
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._n_spilled):
                yield pickle.load(self._file)

    def __enter__(self) -> Spool[Item]:
        return self

    def __exit__(self, *_: object) -> None:
        self._held = []
        if self._file is not None:
            close_all([self._file])
