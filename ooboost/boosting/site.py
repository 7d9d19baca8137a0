"""Opens the shards of a job's stores, wherever their rows are."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Result
from ooboost.boosting import plan as planning
from ooboost.boosting.plan import Plan
from ooboost.growing.cpu import CpuShard, Workspace
from ooboost.growing.cuda.device import open_device
from ooboost.growing.cuda.rows import staging_memory
from ooboost.growing.cuda.shard import CudaShard
from ooboost.growing.grower import count_planes
from ooboost.growing.shard import Shard, sum_bins
from ooboost.growing.streamed import StreamedShard
from ooboost.objectives import Loss, Objective
from ooboost.params import Params
from ooboost.resources import Resources
from ooboost.store.drawn_rows import DrawnRows
from ooboost.store.row_state import Footprint, RowState
from ooboost.store.store import Store


def training_footprint(
    store: Store, objective: Objective, params: Params, n_folds: int
) -> Footprint:
    shape = (objective.n_outputs, params.tree_width(objective.n_outputs))
    footprint = Footprint(store.segments, store.is_weighted, *shape, n_folds)
    footprint.n_all_rows += store.n_before + store.n_after
    return footprint


def open_shards(
    stores: Sequence[Store],
    objective: Objective,
    params: Params,
    resources: Resources,
    n_folds: int = 0,
    known_model: int = 0,
) -> tuple[Plan, list[Shard]]:
    """A shard for each store, within one plan. Only the first can grow trees, or have folds."""
    n_outputs = objective.n_outputs
    footprints = [
        training_footprint(stores[0], objective, params, n_folds),
        *(Footprint(each.segments, each.is_weighted, n_outputs, 0) for each in stores[1:]),
    ]
    device = open_device() if params.device == "cuda" else None
    with resources.reserving(staging_memory(footprints[0].page, resources) if device else 0):
        plan = planning.make_plan(stores[0].bins, footprints, params, resources, known_model)
    shards: list[Shard] = []
    growing = Workspace(plan.room.n_builds, count_planes(params, n_outputs), plan.span_bytes)
    for store, footprint, resident in zip(stores, footprints, plan.resident_bytes, strict=True):
        state = RowState(store, footprint, resident, plan.window_bytes, resources)
        state.load_labels(objective)
        if shards:
            shards.append(CpuShard(state, Workspace(), resources))
        elif device is not None:
            budget = params.device_memory or device.free_memory() * 4 // 5
            shards.append(CudaShard(state, growing, resources, device, budget))
        elif plan.is_streamed:
            drawn = None
            if plan.drawn_bytes is not None:
                drawn = DrawnRows(state, params.subsample, plan.drawn_bytes, resources)
            shards.append(StreamedShard(state, drawn, growing, resources))
        else:
            shards.append(CpuShard(state, growing, resources))
    return plan, shards


class Site:
    """Where a job's rows are. This one is the process itself, which cannot lose them."""

    may_lose_rows = False

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        # For work that is done where the rows are.
        self.n_threads = resources.n_threads

    def open_shards(
        self,
        stores: Sequence[Store],
        objective: Objective,
        params: Params,
        n_folds: int = 0,
        known_model: int = 0,
    ) -> tuple[Plan, list[Shard]]:
        return open_shards(stores, objective, params, self._resources, n_folds, known_model)

    def surviving(
        self, work: Callable[[], Result], restore: Callable[[], object] = lambda: None
    ) -> Result:
        """If rows are lost, it bins them again, has `restore` open shards, and repeats the work."""
        return work()


def sum_store(store: Store, site: Site, keys: Iterable[int | None]) -> Iterator[NDArray[np.int64]]:
    """What `sum_bins` gives for each key."""
    target = dataclasses.replace(store.schema.target, kind="number")
    objective, params = Objective(Loss.squared_error, target), Params(max_depth=1)
    _, (shard,) = site.open_shards([store], objective, params)
    histograms = np.empty((1, 1, len(store.bins.values), 2), np.int64)
    return (sum_bins(shard, histograms, key) for key in keys)
