"""The first pass over training data, which settles its schema and its bins."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ooboost._ext.survey import DistinctValues
from ooboost.errors import DataError, ResourceError
from ooboost.objectives import Floats
from ooboost.params import Params
from ooboost.progress import logger
from ooboost.readers import Batch, Kind
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources
from ooboost.schema import MAX_CLASSES, Feature, Label, Schema, Target
from ooboost.store.bins import Bins, choose_cuts
from ooboost.store.encoding import levels, numbers
from ooboost.store.layout import Layout, pack_layout
from ooboost.store.levels import COLLECTOR_MEMORY, LevelCollector
from ooboost.store.roles import Table
from ooboost.store.sample import RowSample, sample_memory


class Survey:
    """Call `add` with every batch, and then `finish`."""

    def __init__(
        self, table: Table, kinds: Mapping[str, Kind], params: Params, n_threads: int
    ) -> None:
        """`kinds` lists the features, then the target, then any weight."""
        assert table.target is not None
        self._table, self._target, self._kinds = table, table.target, kinds
        self._params, self._n_threads = params, n_threads
        self._features = [name for name in kinds if name not in (table.target, table.weight)]
        self._numeric = [name for name in self._features if kinds[name] is not Kind.TEXT]
        self._collectors = {name: LevelCollector() for name in kinds if kinds[name] is Kind.TEXT}
        self._distinct = DistinctValues(len(self._numeric), params.max_bins + 1)
        self._labels = DistinctValues(1, MAX_CLASSES + 1)
        least_rows = 0 if table.weight is not None else table.source.n_rows or 0
        self._sample = RowSample(len(self._numeric), params.max_bins, params.seed, least_rows)
        self.n_rows = 0

    def add(self, batch: Batch) -> None:
        numeric = [numbers(batch.columns[name]) for name in self._numeric]
        self._distinct.add(numeric, batch.n_rows, self._n_threads)
        self._sample.add(numeric, batch.n_rows)
        for name, collector in self._collectors.items():
            collector.add(levels(batch.columns[name]))
        classes = self._collectors.get(self._target)
        if classes is None:
            self._labels.add([numbers(batch.columns[self._target])], batch.n_rows, 1)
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

    def finish(self) -> tuple[Schema, Bins, Layout]:
        features, has_missing = [], []
        cuts: list[Floats | None] = []
        numeric_index = {name: index for index, name in enumerate(self._numeric)}
        for name in self._features:
            if name in self._collectors:
                found, share = self._finish_levels(name)
                features.append(Feature(name, Kind.TEXT.value, found))
                cuts.append(None)
                has_missing.append(share < 1)
            else:
                features.append(Feature(name, self._kinds[name].value))
                cuts.append(self._cuts(numeric_index[name]))
                has_missing.append(self._distinct.has_missing(numeric_index[name]))
        del self._sample
        target = Target(self._target, self._kinds[self._target].value, self._finish_labels())
        schema = self._table.schema(features, target, self._params)
        bins = Bins(features, cuts)
        self._collectors.clear()
        return schema, bins, pack_layout(bins, has_missing)

    def _cuts(self, index: int) -> Floats:
        distinct, infinities = self._distinct.values(index), self._distinct.infinities(index)
        has_few = len(distinct) + sum(infinities) <= self._params.max_bins
        sample = distinct if has_few else self._sample.column(index)
        return choose_cuts(distinct, sample, infinities, self._params.max_bins)

    def _finish_levels(self, name: str) -> tuple[tuple[str, ...], float]:
        collector = self._collectors[name]
        found, share = collector.finish(keep_rare=name == self._target)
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
        return found, share

    def _finish_labels(self) -> tuple[Label, ...] | None:
        if self._target in self._collectors:
            return self._finish_levels(self._target)[0]
        values = self._labels.values(0)
        if len(values) > MAX_CLASSES:
            return None
        if self._kinds[self._target] is Kind.BOOLEAN:
            return tuple(map(bool, values))
        is_whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**63
        return tuple(map(int if is_whole else float, values))


def survey_memory(kinds: Mapping[str, Kind], max_bins: int, n_rows: int | None) -> int:
    n_text = sum(kind is Kind.TEXT for kind in kinds.values())
    n_numeric = len(kinds) - n_text
    # Room for one id-like column. Most text columns have few levels, and take next to nothing.
    text = COLLECTOR_MEMORY * bool(n_text)
    tables = n_numeric * 8 * 2 ** (8 * max_bins + 7).bit_length()
    return sample_memory(n_numeric, max_bins, n_rows) + tables + text + (n_text << 16)
