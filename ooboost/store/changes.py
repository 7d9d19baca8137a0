"""What `append` and `update` report."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ooboost.blocks import Floats
from ooboost.schema import Label
from ooboost.store.encoding import Rows

_NAMES_SHOWN = 5


@dataclass
class Changes:
    # The store's rows afterwards.
    n_rows: int = 0
    # Files, by what became of them.
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    new_classes: list[Label] = field(default_factory=list)
    # By column: the levels that were added, and the new rows whose level could not be.
    new_levels: dict[str, list[str]] = field(default_factory=dict)
    without_level: dict[str, int] = field(default_factory=dict)
    # By column, the new rows beyond the range that the bins were chosen for.
    outside_bins: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        lists = {"Added": self.added, "Replaced": self.replaced, "Dropped": self.dropped}
        lists["Skipped, as in the store already"] = self.skipped
        lists["New classes"] = [str(each) for each in self.new_classes]
        for name, levels in self.new_levels.items():
            lists[f"New levels of {name!r}"] = list(map(repr, levels))
        lines = [f"{title}: {shortened(items)}" for title, items in lists.items() if items]
        counts = {
            "Rows outside the bins, which share the first or last one": self.outside_bins,
            "Rows with a rare level, which counts as missing": self.without_level,
        }
        for title, by_column in counts.items():
            if by_column:
                items = [f"{count:,} in {name!r}" for name, count in by_column.items()]
                lines.append(f"{title}: {shortened(items)}")
        return "\n".join([*(lines or ["Nothing has changed."]), f"Rows: {self.n_rows:,}"])


def shortened(items: list[str]) -> str:
    n_more = len(items) - _NAMES_SHOWN
    return ", ".join(items[:_NAMES_SHOWN]) + f" and {n_more:,} more" * (n_more > 0)


class NoveltyCounter:
    """Counts, by feature, the rows that a store's bins were not made for."""

    memory = 0

    def __init__(self, ranges: Floats) -> None:
        """A feature that had no number has NaN for a range, so every number is outside it."""
        # A store of format version 1 has no ranges at all.
        is_known = not np.isnan(ranges).all()
        self._lowest, self._highest = np.where(is_known, ranges, [-np.inf, np.inf]).T
        self.outside = np.zeros(len(ranges), np.int64)
        self.unseen: dict[str, int] = {}

    def add(self, rows: Rows) -> None:
        columns = rows.columns
        for feature, values in zip(columns.dense_features, columns.dense, strict=True):
            self.outside[feature] += np.count_nonzero(self._is_outside(values, feature))
        if (sparse := columns.sparse) is not None:
            np.add.at(
                self.outside, sparse.columns[self._is_outside(sparse.values, sparse.columns)], 1
            )
        self.unseen = rows.unseen

    def _is_outside(self, values: Floats, features: np.ndarray) -> np.ndarray:
        is_inside = (values >= self._lowest[features]) & (values <= self._highest[features])
        return ~is_inside & (values == values)
