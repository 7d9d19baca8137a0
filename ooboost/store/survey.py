"""The first pass over training data, which settles its schema and its bins."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ooboost._ext.survey import DistinctValues
from ooboost.errors import DataError, ResourceError
from ooboost.params import Params
from ooboost.progress import logger
from ooboost.readers import Batch, Kind, Sparsity
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources
from ooboost.schema import MAX_CLASSES, Feature, Label, Schema, Target
from ooboost.store.bins import Bins
from ooboost.store.columns import Columns
from ooboost.store.cuts import NumberSurvey, number_survey_memory
from ooboost.store.encoding import levels, numbers
from ooboost.store.levels import COLLECTOR_MEMORY, LevelCollector
from ooboost.store.packing import Occupancy, absent_bins
from ooboost.store.roles import Table

# A feature's name and description, and its share of the arrays that are made for each.
_FEATURE_BYTES = 500


class Survey:
    """Call `add` with every batch, and then `finish`."""

    def __init__(
        self,
        table: Table,
        features: Mapping[str, Kind],
        sparsity: Sparsity,
        params: Params,
        n_threads: int,
    ) -> None:
        assert table.target is not None
        self._table, self._target, self._features = table, table.target, features
        self._sparsity, self._params, self._n_threads = sparsity, params, n_threads
        self._target_kind = table.source.kinds[table.target]
        kinds = {**features, self._target: self._target_kind}
        self._collectors = {name: LevelCollector() for name in kinds if kinds[name] is Kind.TEXT}
        is_numeric = np.array([kind is not Kind.TEXT for kind in features.values()])
        self._dense_numbers = np.flatnonzero(is_numeric & ~sparsity.is_sparse).astype(np.int32)
        names = list(features)
        self._dense_names = [names[feature] for feature in self._dense_numbers]
        least_rows = 0 if table.weight is not None else table.source.n_rows or 0
        self._numbers = NumberSurvey(is_numeric, sparsity, params.max_bins, params.seed, least_rows)
        self._labels = DistinctValues(1, MAX_CLASSES + 1)
        self.n_rows = 0

    def add(self, batch: Batch) -> None:
        dense = [numbers(batch.columns[name]) for name in self._dense_names]
        numeric = Columns(batch.n_rows, dense, self._dense_numbers, batch.sparse)
        self._numbers.add(numeric, self._n_threads)
        for name, collector in self._collectors.items():
            collector.add(levels(batch.columns[name]))
        classes = self._collectors.get(self._target)
        if classes is None:
            labels = [numbers(batch.columns[self._target])]
            self._labels.add(Columns(batch.n_rows, labels, np.zeros(1, np.int32)), 1)
        elif classes.has_overflowed or len(classes) > MAX_CLASSES:
            raise DataError(
                f"The target {self._target!r} has more than {MAX_CLASSES} distinct text labels, "
                "which is too many classes."
            )
        self.n_rows += batch.n_rows

    @property
    def has_many_levels(self) -> bool:
        """Whether the text columns have taken more than `survey_memory` allowed them."""
        return sum(each.memory for each in self._collectors.values()) > COLLECTOR_MEMORY

    def require_level_memory(self, batch_bytes: int, resources: Resources) -> None:
        """Refuses to go on without room for another batch's levels, and for those that stay."""
        release_memory()
        sizes = {name: collector.memory for name, collector in self._collectors.items()}
        if resources.spare_memory() < 6 * batch_bytes + sum(sizes.values()) // 2:
            large = [name for name in sizes if sizes[name] * 4 > max(sizes.values())]
            shown = ", ".join(map(repr, large[:5])) + f" and {len(large) - 5} more" * (
                len(large) > 5
            )
            enough = resources.memory + len(large) * COLLECTOR_MEMORY
            raise ResourceError(
                f"The levels of {shown} do not fit the memory budget. Drop any that are ids or "
                f"free text, or set memory to {enough // MIB}MB."
            )

    def finish(self) -> tuple[Schema, Bins, Occupancy]:
        n_zeros, n_missing = self._numbers.count_blanks()
        cuts, cut_counts = self._numbers.choose_cuts()
        del self._numbers
        features = []
        for index, (name, kind) in enumerate(self._features.items()):
            found = None
            if kind is Kind.TEXT:
                found, n_covered = self._finish_levels(name)
                n_missing[index] = self.n_rows - n_covered
            features.append(Feature(name, kind.value, found))
        target = Target(self._target, self._target_kind.value, self._finish_labels())
        self._collectors.clear()
        bins = Bins(features, cuts, cut_counts)
        is_mostly_zero = np.where(
            self._sparsity.is_sparse, self._sparsity.absent == 0, n_zeros > n_missing
        )
        occupancy = Occupancy(
            has_missing=n_missing > 0,
            usual_bins=absent_bins(bins, is_mostly_zero),
            unusual_shares=1 - np.where(is_mostly_zero, n_zeros, n_missing) / self.n_rows,
        )
        return self._table.schema(features, target, self._params), bins, occupancy

    def _finish_levels(self, name: str) -> tuple[tuple[str, ...], int]:
        collector = self._collectors[name]
        found, n_covered = collector.finish(keep_rare=name == self._target)
        share = n_covered / self.n_rows
        if collector.has_overflowed or (len(found) < len(collector) and share < 0.5):
            logger.warning(
                "Column %r has %s%s levels, and may be an id to drop. Its %s common levels cover "
                "%.0f%% of the rows, and the rest count as missing.",
                *(
                    name,
                    "over " * collector.has_overflowed,
                    f"{len(collector):,}",
                    f"{len(found):,}",
                ),
                100 * share,
            )
        return found, n_covered

    def _finish_labels(self) -> tuple[Label, ...] | None:
        if self._target in self._collectors:
            return self._finish_levels(self._target)[0]
        zero = [0.0] * bool(self._labels.tallies["n_zeros"][0])
        values = np.sort(np.r_[self._labels.values(), zero])
        if len(values) > MAX_CLASSES:
            return None
        if self._target_kind is Kind.BOOLEAN:
            return tuple(map(bool, values))
        is_whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**63
        return tuple(map(int if is_whole else float, values))


def survey_memory(
    kinds: Mapping[str, Kind], sparsity: Sparsity, max_bins: int, n_rows: int | None
) -> int:
    n_text = sum(kind is Kind.TEXT for kind in kinds.values())
    # Room for one id-like column. Most text columns have few levels, and take next to nothing.
    text = COLLECTOR_MEMORY * bool(n_text) + (n_text << 16)
    numeric = number_survey_memory(len(kinds) - n_text, sparsity, max_bins, n_rows)
    return text + numeric + _FEATURE_BYTES * len(kinds)
