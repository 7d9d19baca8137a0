"""The first pass over the features, which settles their levels and their bins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ooboost.errors import ResourceError
from ooboost.params import Params
from ooboost.readers import Batch, Kind, Sparsity
from ooboost.readers.runtime import release_memory
from ooboost.resources import MIB, Resources
from ooboost.schema import Feature
from ooboost.store.bins import Bins
from ooboost.store.columns import Columns
from ooboost.store.coverage import Coverage, hash_levels
from ooboost.store.cuts import NumberSummary, NumberSurvey, number_survey_memory
from ooboost.store.encoding import levels, numbers
from ooboost.store.levels import COLLECTOR_MEMORY, MAX_LEVELS, FoundLevels, LevelCollector
from ooboost.store.packing import Occupancy

# A feature's name and description, and its share of the arrays that are made for each.
_FEATURE_BYTES = 500
_FEW_RARE_LEVELS = 255

Summary = tuple[NumberSummary, dict[str, LevelCollector], int]


class Precedent(NamedTuple):
    """What a model or a store has settled. Its levels keep their codes, and new ones follow."""

    features: Sequence[Feature]
    # A store's: its cuts are kept, and a level that its rows may hide stays missing.
    bins: Bins | None = None
    coverage: Coverage | None = None


class Findings(NamedTuple):
    features: tuple[Feature, ...]
    bins: Bins
    occupancy: Occupancy
    coverage: Coverage
    # Rows with a level that was not kept count as missing.
    n_missing: NDArray[np.int64]
    # By name, what to tell the user of each column that looks like an id.
    suspects: dict[str, str]


class Survey:
    """Call `add` with every batch, and then `finish`. At least `least_rows` must come."""

    def __init__(
        self,
        features: Mapping[str, Kind],
        sparsity: Sparsity,
        params: Params,
        least_rows: int,
        resources: Resources,
        first_row: int | None = None,
    ) -> None:
        """With `first_row`, it sees only a share of the rows, and `least_rows` counts them all."""
        self._features, self._sparsity, self._resources = features, sparsity, resources
        self.collectors = {
            name: LevelCollector() for name, kind in features.items() if kind is Kind.TEXT
        }
        is_numeric = np.array([kind is not Kind.TEXT for kind in features.values()])
        self._dense_numbers = np.flatnonzero(is_numeric & ~sparsity.is_sparse).astype(np.int32)
        names = list(features)
        self._dense_names = [names[feature] for feature in self._dense_numbers]
        self._numbers = NumberSurvey(
            is_numeric, sparsity, params.max_bins, params.seed, least_rows, first_row
        )
        self._keeps_values, self.n_rows = params.tree_method == "exact", 0

    def add(self, batch: Batch) -> None:
        dense = [numbers(batch.columns[name]) for name in self._dense_names]
        numeric = Columns(batch.n_rows, dense, self._dense_numbers, batch.sparse)
        self._numbers.add(numeric, self._resources.n_threads)
        for name, collector in self.collectors.items():
            collector.add(levels(batch.columns[name]))
        self.n_rows += batch.n_rows

    def summarize(self) -> Summary:
        return self._numbers.summarize(), self.collectors, self.n_rows

    def absorb(self, later: Summary) -> None:
        """Shares come in order. A collector that overflows here must count its rows again."""
        numeric, collectors, n_rows = later
        self._numbers.absorb(numeric)
        for name, collector in collectors.items():
            self.collectors[name].absorb(collector)
        self.n_rows += n_rows

    @property
    def has_many_levels(self) -> bool:
        """Whether the text columns have taken more than `survey_memory` allowed them."""
        return sum(each.memory for each in self.collectors.values()) > COLLECTOR_MEMORY

    def require_level_memory(self, batch_bytes: int) -> None:
        """Refuses to go on without room for another batch's levels, and for those that stay."""
        release_memory()
        resources = self._resources
        sizes = {name: collector.memory for name, collector in self.collectors.items()}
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

    def finish(self, precedent: Precedent | None = None) -> Findings:
        n_zeros, n_missing = self._numbers.count_blanks()
        kept = precedent and precedent.bins
        n_threads = self._resources.n_threads
        cuts, cut_counts = (
            (kept.cuts, kept.cut_counts) if kept else self._numbers.choose_cuts(n_threads)
        )
        ranges = self._numbers.ranges()
        some_values = self._numbers.some_values() if self._keeps_values and not kept else None
        del self._numbers
        features, suspects, rare_levels = [], {}, [np.zeros(0, np.uint64)]
        has_lost_levels = np.zeros(len(self._features), bool)
        for index, (name, kind) in enumerate(self._features.items()):
            if kind is not Kind.TEXT:
                features.append(Feature(name, kind.value))
                continue
            collector = self.collectors.pop(name)
            found = collector.finish(keep_rare=False)
            share = found.n_covered / self.n_rows
            if collector.has_overflowed or (found.rare and share < 0.5):
                suspects[name] = (
                    f"has {'over ' * collector.has_overflowed}{len(collector):,} levels, and may "
                    f"be an id to drop. Its {len(found.levels):,} common levels cover "
                    f"{share:.0%} of the rows, and the rest count as missing."
                )
            if precedent is not None:
                found = _follow(precedent, index, found)
            features.append(Feature(name, kind.value, found.levels))
            n_missing[index] = self.n_rows - found.n_covered
            has_lost_levels[index] = collector.has_overflowed
            rare_levels.append(hash_levels(index, found.rare))
        bins = kept.with_levels(features) if kept else Bins(features, cuts, cut_counts)
        if some_values is not None:
            bins.imply(*some_values)
        is_mostly_zero = np.where(
            self._sparsity.is_sparse, self._sparsity.absent == 0, n_zeros > n_missing
        )
        occupancy = Occupancy(
            has_missing=n_missing > 0,
            usual_bins=bins.blank_bins(is_mostly_zero),
            unusual_shares=1 - np.where(is_mostly_zero, n_zeros, n_missing) / self.n_rows,
        )
        coverage = Coverage(ranges, np.concatenate(rare_levels), has_lost_levels)
        return Findings(tuple(features), bins, occupancy, coverage, n_missing, suspects)


def _follow(precedent: Precedent, feature: int, found: FoundLevels) -> FoundLevels:
    old = precedent.features[feature].levels or ()
    known = set(old)
    new, rare = ([each for each in own if each not in known] for own in (found.levels, found.rare))
    refused = []
    if precedent.coverage is not None:
        # In a store, a level that is left out once is left out for good.
        if len(rare) <= _FEW_RARE_LEVELS:
            new, rare = sorted(new + rare), []
        is_hidden = precedent.coverage.may_hide(feature, new)
        refused, new = list(compress(new, is_hidden)), list(compress(new, ~is_hidden))
    room = MAX_LEVELS - len(old)
    refused += new[room:]
    n_covered = 0 if refused else found.n_covered
    return FoundLevels((*old, *new[:room]), n_covered, rare + refused)


def survey_memory(
    kinds: Mapping[str, Kind], sparsity: Sparsity, max_bins: int, n_rows: int | None
) -> int:
    n_text = sum(kind is Kind.TEXT for kind in kinds.values())
    # Room for one id-like column. Most text columns have few levels, and take next to nothing.
    text = COLLECTOR_MEMORY * bool(n_text) + (n_text << 16)
    numeric = number_survey_memory(len(kinds) - n_text, sparsity, max_bins, n_rows)
    return text + numeric + _FEATURE_BYTES * len(kinds)
