"""What an actor may use of its worker."""

from __future__ import annotations

import dataclasses
import weakref
from typing import ClassVar, NamedTuple

import psutil

from ooboost.errors import ResourceError
from ooboost.params import Params
from ooboost.resources import Resources, format_size, free_memory

# At this share of its limit, Dask pauses a worker.
_USABLE_SHARE = 0.8


class Company(NamedTuple):
    """Counts of a job's own actors."""

    on_worker: int
    new_on_worker: int
    on_machine: int


class Workplace:
    _in_this_process: ClassVar[weakref.WeakSet[Workplace]] = weakref.WeakSet()

    def __init__(self, address: str, memory_limit: int) -> None:
        self._address, self._limit = address, memory_limit
        self._resources: Resources | None = None
        self._in_this_process.add(self)

    def settle(self, params: Params, company: Company) -> None:
        self._params, self._company = params, company

    def resources(self, is_rebuilding: bool = False) -> Resources:
        """For a stage. Beside other actors, memory is counted anew, as theirs would count too.

        While a lost share is rebuilt, the surviving ones hold nothing.
        """
        if self._resources is None or len(self._in_this_process) > 1:
            company = self._company
            budget, reason = self._budget(
                company.new_on_worker if is_rebuilding else company.on_worker
            )
            self._resources = Resources(dataclasses.replace(self._params, memory=budget))
            self._resources.reason = reason
        return self._resources

    def leave(self) -> None:
        self._in_this_process.discard(self)

    def _budget(self, n_sharing: int) -> tuple[int, str]:
        """With a sentence on how it came about."""
        asked, worker = self._params.memory, f"The worker {self._address}"
        budget, reason = free_memory() // 2 // self._company.on_machine, ""
        if asked:
            budget = asked // max(1, n_sharing)
            reason = f" {worker} has {n_sharing} shares, and needs that for each." * (n_sharing > 1)
        if self._limit:
            room = int(_USABLE_SHARE * self._limit) - psutil.Process().memory_info().rss
            spare, limit = format_size(max(0, room)), format_size(self._limit)
            has = f"has {spare} to spare within its limit of {limit}"
            if room <= (budget if asked else 0):
                raise ResourceError(f"{worker} {has}. Lower memory, or raise that limit.")
            budget, reason = (
                budget if asked else min(budget, room // 2),
                f"{reason} {worker} {has}.",
            )
        return budget, reason
