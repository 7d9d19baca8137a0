"""The margins that continued training starts from, which are what scoring the raw rows gives."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import IO, Any, Protocol

import numpy as np

from ooboost.blocks import EXPOSURES, OFFSETS, Block, Floats
from ooboost.errors import DataError
from ooboost.growing.shard import Shard
from ooboost.model.ensemble import Ensemble, Origin
from ooboost.model.inputs import open_for
from ooboost.model.scorer import SUMS, Scorer
from ooboost.model.tree import Forest
from ooboost.params import Params
from ooboost.readers import Kind
from ooboost.resources import Resources, writing_to
from ooboost.store.bins import Bins
from ooboost.store.columns import Columns
from ooboost.store.decoding import DECODING_MEMORY, can_decode, decode
from ooboost.store.encoding import Encoder, Rows, request_rows
from ooboost.store.origins import can_read_again
from ooboost.store.roles import fit_request
from ooboost.store.sources import origin_name
from ooboost.store.store import Store, close_all


def set_origin(shard: Shard, origin: Origin) -> None:
    def fill(blocks: Iterable[Block]) -> None:
        for block in blocks:
            block.margins[:] = origin.margins(block.offsets, block.exposures)

    shard.visit(fill, OFFSETS, EXPOSURES, apart=True)


def features_off_the_cuts(forest: Forest, bins: Bins) -> list[int]:
    """Those with a threshold inside a bin, where nothing says which way a row goes."""
    if bins.implied is not None:
        return []
    splits = forest.nodes[(forest.nodes["left"] != 0) & (forest.nodes["level_bytes"] == 0)]
    lowest = bins.values[bins.find(splits["feature"], splits["threshold"])]
    return np.unique(splits["feature"][lowest != splits["threshold"]]).tolist()


class Margins(Protocol):
    def fill(self, shard: Any) -> None:
        """Gives a shard the margins that its rows start from."""


class StartingMargins:
    """Of one set of rows. It scores them as they pass on their way into bins, or from a store."""

    def __init__(self, earlier: Ensemble, resources: Resources) -> None:
        self._earlier, self._resources = earlier, resources
        self._scorer = Scorer(earlier)
        self._row_bytes = 8 * earlier.objective.n_outputs
        self._file: IO[bytes] | None = None
        self._n_rows = 0
        self.memory = self._scorer.memory_needed("margin", resources.n_threads)

    def add(self, rows: Rows) -> None:
        self._score(rows.columns.select(self._scorer.used), rows.numbers)

    def _score(self, columns: Columns, numbers: Mapping[str, Floats]) -> None:
        self._file = self._file or self._resources.scratch_file()
        with writing_to(self._resources.work_dir):
            self._file.seek(self._n_rows * self._row_bytes)
            for _, margins in self._scorer.slices(
                columns, numbers, SUMS, self._resources.n_threads
            ):
                self._file.write(margins.T.tobytes())
            self._file.flush()
        self._n_rows += columns.n_rows

    def score_store(self, store: Store, own_levels: list[int], params: Params) -> None:
        """For rows that are binned already. The store has the model's schema.

        `own_levels` counts each feature's levels that the store had before it took the model's.
        """
        features, forest = store.schema.features, self._earlier.forest
        unfit = features_off_the_cuts(forest, store.bins) + [
            index
            for index in self._scorer.used.tolist()
            if store.coverage.may_hide(
                int(store.positions[index]), (features[index].levels or ())[own_levels[index] :]
            ).any()
        ]
        if not unfit:
            if can_decode(store) and self._resources.spare_memory() > self.memory + DECODING_MEMORY:
                for columns, numbers in decode(store, self._scorer.used):
                    self._score(columns, numbers)
            return
        if params.booster == "dart":
            raise DataError(
                f"The bins of {features[unfit[0]].name!r} cannot follow the splits of init_model, "
                "as DART's dropouts need them to. Continue on the data itself, or on a store that "
                "was prepared with tree_method='exact'."
            )
        if not can_read_again(store):
            raise DataError(
                f"The bins of {features[unfit[0]].name!r} in {store.path} cannot follow the splits "
                "of init_model, and the store's rows are not all in files that can be read again. "
                "Continue on the data itself."
            )
        table = open_for(store, store.schema, params, {})
        encoder, objective = Encoder(features), self._earlier.objective
        request = request_rows(table, encoder.kinds, Kind(store.schema.target.kind))
        request = fit_request(table.source, request, self.memory, self._resources)
        counts, seen = dict(store.origins), Counter[str]()
        firsts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
        for rows in encoder.rows(table, request, objective, "Scoring"):
            origin = origin_name(rows.origin)
            self._n_rows = firsts[origin] + seen[origin]
            seen[origin] += rows.columns.n_rows
            self.add(rows)
        store.check_sources()
        if seen != Counter(counts):
            raise DataError(f"The files of {store.path} no longer give its rows. Prepare it again.")

    def fill(self, shard: Shard) -> None:
        """Where no row has been scored, the bins can follow the trees."""
        if self._file is None:
            set_origin(shard, self._earlier.origin)
            shard.add_trees(self._earlier.additive)
        else:
            self.copy_to(shard, 0)
            self.close()

    def copy_to(self, shard: Shard, n_before: int) -> None:
        """For a shard whose rows come after so many others."""
        shard.visit(functools.partial(self._read, n_before), apart=True)

    def _read(self, n_before: int, blocks: Iterable[Block]) -> None:
        assert self._file is not None
        for block in blocks:
            start = (block.first_row - n_before) * self._row_bytes
            stored = os.pread(self._file.fileno(), block.margins.nbytes, start)
            block.margins[:] = np.frombuffer(stored).reshape(len(block.labels), -1).T

    def close(self) -> None:
        close_all([self._file] if self._file else [])


@dataclasses.dataclass(frozen=True)
class Start:
    """A model in the training store's schema, and its margins on those rows and each valid set."""

    ensemble: Ensemble
    margins: list[Margins]
