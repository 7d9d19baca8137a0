"""What a worker holds of a training job: its rows of each set, binned, and their state."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.boosting.opening import make_extras
from ooboost.boosting.site import open_shards, training_footprint
from ooboost.boosting.starts import StartingMargins
from ooboost.cluster.workplace import Workplace
from ooboost.errors import NoRowsError
from ooboost.growing.grower import Room, count_planes
from ooboost.growing.shard import Histograms, Ids, Shard, Splits
from ooboost.model.ensemble import Ensemble
from ooboost.objectives import Objective
from ooboost.params import Params
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources
from ooboost.store.encoding import levels
from ooboost.store.ingest import Blueprint, Destination, Ingestion, ingest_like
from ooboost.store.levels import LevelCollector
from ooboost.store.roles import Table
from ooboost.store.row_state import Footprint
from ooboost.store.store import Store

# Validation sets are numbered from 1.
TRAINING = 0
_LARGEST_MESSAGE = 64 * MIB


def message_room(resources: Resources, slot_bytes: int, n_senders: int) -> tuple[int, int]:
    """The histograms that a message may have, and the memory to keep free for messages."""
    # Dask may hold a message twice.
    n_copies = 2 * (1 + n_senders)
    n_bytes = min(_LARGEST_MESSAGE, resources.spare_memory() // 4 // n_copies)
    count = max(2, n_bytes // slot_bytes)
    return count, n_copies * count * slot_bytes


@dataclasses.dataclass(frozen=True)
class Reading:
    """A share of a table, and what binning it depends on."""

    table: Table
    params: Params
    earlier: Ensemble | None


class Share:
    """Whatever builds something may be asked twice, since an answer can be lost."""

    def __init__(self, workplace: Workplace) -> None:
        self.workplace = workplace
        # By set. A share may have no row of a validation set.
        self.stores: dict[int, Store] = {}
        self.margins: dict[int, StartingMargins] = {}
        self.shards: dict[int, Shard] = {}
        self._ingestion: Ingestion | None = None
        self._surveys: Any = None
        self._histograms: Any = None
        self._is_rebuilding = False

    def count_rows(self, reading: Reading) -> int:
        """Starts on the training rows."""
        self.close()
        resources = self.workplace.resources(self._is_rebuilding)
        margins = self._start_margins(TRAINING, reading, resources)
        extras = make_extras(reading.earlier, reading.params, resources, margins)
        settings = (reading.params, resources, Destination.temporary(resources), extras)
        self._ingestion = Ingestion(reading.table, *settings)
        try:
            return self._ingestion.count_rows()
        except NoRowsError:
            return 0

    def survey(self, first_row: int, n_rows: int) -> None:
        assert self._ingestion is not None
        self._surveys = self._ingestion.survey(first_row, n_rows)

    def take_summaries(self) -> list[Any]:
        surveys, self._surveys = self._surveys, None
        return [each.summarize() for each in surveys]

    def count_levels(self, collectors: dict[str, LevelCollector]) -> dict[str, LevelCollector]:
        assert self._ingestion is not None
        for batch in self._ingestion.batches("Counting levels"):
            for name, collector in collectors.items():
                collector.add(levels(batch.columns[name]))
        return collectors

    def bin_training_rows(self, reading: Reading, blueprint: Blueprint) -> int:
        if TRAINING not in self.stores:
            if self._ingestion is None and not self.count_rows(reading):
                return 0
            assert self._ingestion is not None
            self.stores[TRAINING], self._ingestion = self._ingestion.write(blueprint), None
        return self.stores[TRAINING].n_rows

    def bin_validation_rows(self, index: int, reading: Reading | None, objective: Objective) -> int:
        if index not in self.stores and reading is not None:
            resources = self.workplace.resources(self._is_rebuilding)
            own = (objective, resources, self._start_margins(index, reading, resources))
            with contextlib.suppress(NoRowsError):
                self.stores[index] = ingest_like(self.stores[TRAINING], reading.table, *own)
        return self.stores[index].n_rows if index in self.stores else 0

    def place(self, index: int, n_before: int, n_after: int) -> None:
        if index in self.stores:
            self.stores[index].n_before, self.stores[index].n_after = n_before, n_after

    def _start_margins(
        self, index: int, reading: Reading, resources: Resources
    ) -> StartingMargins | None:
        if reading.earlier is not None:
            self.margins[index] = StartingMargins(reading.earlier, resources)
        return self.margins.get(index)

    def close_shards(self, is_rebuilding: bool) -> None:
        self.shards, self._histograms, self._is_rebuilding = {}, None, is_rebuilding
        release_memory()

    def open_shards(
        self, indices: list[int], objective: Objective, params: Params, n_folds: int, n_senders: int
    ) -> tuple[Room, Footprint]:
        self.close_shards(is_rebuilding=False)
        resources, indices = self.workplace.resources(), [i for i in indices if i in self.stores]
        stores = [self.stores[index] for index in indices]
        shape = (count_planes(params, objective.n_outputs), len(stores[0].bins.values), 2)
        most_builds, reserved = message_room(resources, 8 * int(np.prod(shape)), n_senders)
        with resources.reserving(reserved):
            # The trees stay with the driver.
            own = dataclasses.replace(params, n_estimators=1)
            plan, shards = open_shards(stores, objective, own, resources, n_folds)
        room = plan.room._replace(n_builds=min(plan.room.n_builds, most_builds))
        self.shards = dict(zip(indices, shards, strict=True))
        self._histograms = np.zeros((room.n_builds, *shape), np.int64)
        return room, training_footprint(stores[0], objective, params, n_folds)

    def sum_nodes(self, splits: Splits, nodes: Ids) -> tuple[Histograms, NDArray[np.int64], int]:
        """Their histograms and rows, and for a root the sum of squares."""
        shard, slots = self.shards[TRAINING], np.arange(len(nodes), dtype=np.int32)
        shard.sum_nodes(splits, nodes, self._histograms, slots)
        squares = shard.sum_squares() if nodes[0] == 0 else 0
        return self._histograms[: len(nodes)], shard.count_rows(nodes), squares

    def close(self) -> None:
        if self._ingestion is not None:
            self._ingestion.__exit__()
        for store in self.stores.values():
            store.close()
        for margins in self.margins.values():
            margins.close()
        self.stores, self.margins, self.shards = {}, {}, {}
        self._ingestion = self._surveys = self._histograms = None
        release_memory()
