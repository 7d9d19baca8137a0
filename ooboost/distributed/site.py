"""The driver's view of rows that workers hold, and what it takes to bin any share again."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

from ooboost.blocks import Result
from ooboost.boosting import plan as planning
from ooboost.boosting.plan import Plan
from ooboost.boosting.site import Site
from ooboost.cluster import crew as crews
from ooboost.cluster.crew import Crew, Step
from ooboost.distributed.shard import ClusterShard
from ooboost.distributed.share import Share, message_room
from ooboost.errors import DataError
from ooboost.growing.grower import count_planes
from ooboost.objectives import Objective
from ooboost.params import Params
from ooboost.resources import Resources
from ooboost.store.ingest import Blueprint
from ooboost.store.sources import Fingerprint
from ooboost.store.store import Store


def for_workers(params: Params) -> Params:
    """Without what only the driver needs, which may be large or impossible to pickle."""
    has_valid = None if params.valid is None else True
    return dataclasses.replace(params, valid=has_valid, callbacks=(), init_model=None, client=None)


class ClusterStore(Store):
    """One set of rows. It has no segments of its own."""

    def __init__(
        self,
        site: ClusterSite,
        index: int,
        blueprint: Blueprint,
        n_rows: int,
        sources: Sequence[Fingerprint],
    ) -> None:
        super().__init__(blueprint.schema, blueprint.bins, blueprint.coverage, [], {}, {}, sources)
        self._site, self.index, self._n_rows = site, index, n_rows

    @property
    def n_rows(self) -> int:
        return self._n_rows

    def gather(self, work: Callable[[Store], Result]) -> list[Result]:
        return list(self._site.ask(functools.partial(_on_store, self.index, work)))


class ClusterMargins:
    """The workers keep theirs, since a loss makes the job start from them again."""

    def __init__(self, crew: Crew, index: int) -> None:
        self._crew, self._index = crew, index

    def fill(self, shard: Any) -> None:
        self._crew.defer(functools.partial(_fill_margins, self._index))


class ClusterSite(Site):
    may_lose_rows = True

    def __init__(self, crew: Crew, resources: Resources) -> None:
        super().__init__(resources)
        self.crew, self.n_threads = crew, crew.n_threads
        self._stores: list[ClusterStore] = []
        # What each share has been asked to build, with its answer. Asked again, it does nothing.
        self._builds: list[tuple[Sequence[Step], list[Any]]] = []
        self._is_guarded = False

    def surviving(
        self, work: Callable[[], Result], restore: Callable[[], object] = lambda: None
    ) -> Result:
        # Rows can only be restored from the outermost work, whose shards a loss has spoiled.
        if self._is_guarded:
            return work()
        self._is_guarded = True
        try:
            return self.crew.surviving(work, functools.partial(self._build_again, restore))
        finally:
            self._is_guarded = False

    @property
    def n_stores(self) -> int:
        return len(self._stores)

    def ask(self, step: Step) -> Any:
        return self.surviving(lambda: self.crew.ask(step))

    def add_store(
        self, steps: Sequence[Step], blueprint: Blueprint, sources: Sequence[Fingerprint]
    ) -> ClusterStore:
        """Each share's step bins its rows of the next set, and counts them."""
        index, counts = len(self._stores), self._build(steps)
        self._build(
            [
                methodcaller("place", index, sum(counts[:at]), sum(counts[at + 1 :]))
                for at in range(len(counts))
            ]
        )
        store = ClusterStore(self, index, blueprint, sum(counts), sources)
        store.check_sources()
        self._stores.append(store)
        return store

    def _build(self, steps: Sequence[Step]) -> list[Any]:
        answers = self.surviving(lambda: self.crew.ask_each(dict(enumerate(steps))))
        self._builds.append((steps, answers))
        return answers

    def _build_again(self, restore: Callable[[], object]) -> None:
        closing = methodcaller("close_shards", bool(self._builds))
        self.crew.ask_each(dict.fromkeys(range(len(self.crew)), closing))
        for steps, answers in self._builds:
            if self.crew.ask_each(dict(enumerate(steps))) != answers:
                raise DataError("The files no longer give the rows that they did.")
        for store in self._stores:
            store.check_sources()
        restore()

    def open_shards(
        self,
        stores: Sequence[Any],
        objective: Objective,
        params: Params,
        n_folds: int = 0,
        known_model: int = 0,
    ) -> tuple[Plan, list[Any]]:
        crew, resources, bins = self.crew, self._resources, stores[0].bins
        n_senders = min(len(crew), crews.FAN_IN)
        job = ([store.index for store in stores], objective, for_workers(params), n_folds)
        opening = methodcaller("open_shards", *job, n_senders * (len(crew) > n_senders))
        rooms, footprints = zip(*crew.ask(lambda share: [opening(share)]), strict=True)
        slot_bytes = 16 * count_planes(params, objective.n_outputs) * len(bins.values)
        most_builds, reserved = message_room(resources, slot_bytes, n_senders)
        with resources.reserving(reserved):
            empty = footprints[0].without_rows()
            plan = planning.make_plan(bins, [empty], params, resources, known_model)
        room = plan.room._replace(
            n_builds=min(most_builds, *(each.n_builds for each in (plan.room, *rooms))),
            n_nodes=min(each.n_nodes for each in (plan.room, *rooms)),
        )
        shards = [ClusterShard(crew, store.index, store.n_rows) for store in stores]
        return dataclasses.replace(plan, room=room), shards


def _on_store(index: int, work: Callable[[Store], Result], share: Share) -> list[Result]:
    return [work(share.stores[index])] if index in share.stores else []


def _fill_margins(index: int, share: Share) -> None:
    if index in share.shards:
        share.margins[index].copy_to(share.shards[index], share.stores[index].n_before)
