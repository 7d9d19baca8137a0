"""What an actor may use of its worker."""

from __future__ import annotations

import dataclasses
import weakref
from typing import ClassVar

import psutil

from ooboost.errors import ResourceError
from ooboost.params import Params
from ooboost.resources import Resources, format_size, free_memory

# At this share of its limit, Dask pauses a worker.
_USABLE_SHARE = 0.8


class Workplace:
    _in_this_process: ClassVar[weakref.WeakSet[Workplace]] = weakref.WeakSet()

    def __init__(self, address: str, memory_limit: int) -> None:
        self._address, self._limit = address, memory_limit
        self._resources: Resources | None = None
        self._in_this_process.add(self)

    def settle(self, params: Params, n_on_worker: int, n_on_machine: int) -> None:
        """The counts are of the job's own actors."""
        self._params, self._n_on_worker, self._n_on_machine = params, n_on_worker, n_on_machine

    def resources(self) -> Resources:
        """For a stage. Beside other actors, memory is counted anew, as theirs would count too."""
        if self._resources is None or len(self._in_this_process) > 1:
            self._resources = Resources(dataclasses.replace(self._params, memory=self._budget()))
        return self._resources

    def leave(self) -> None:
        self._in_this_process.discard(self)

    def _budget(self) -> int:
        asked, usual = self._params.memory, free_memory() // 2 // self._n_on_machine
        if self._limit:
            room = int(_USABLE_SHARE * self._limit) - psutil.Process().memory_info().rss
            if room <= (asked or 0) // self._n_on_worker:
                raise ResourceError(
                    f"The worker {self._address} has {format_size(max(0, room))} to spare within "
                    f"its limit of {format_size(self._limit)}. Lower memory, or raise that limit."
                )
            usual = min(usual, room // 2)
        return asked // self._n_on_worker if asked else usual
