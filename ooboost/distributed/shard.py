"""The shard whose answers are the sums of the workers' own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.blocks import Block, Floats, Fold, Result
from ooboost.cluster.crew import Crew
from ooboost.distributed.share import Share
from ooboost.growing.fixed_point import FixedPoint, Spreads, merge_spreads
from ooboost.growing.shard import Ending, Histograms, Ids, Planes, Recipe, RowCounts, Sample, Splits
from ooboost.model.tree import Forest


class ClusterShard:
    """Implements `Shard`, apart from exact splits. A call without an answer goes with the next."""

    has_cheap_sweeps = False

    def __init__(self, crew: Crew, index: int, n_rows: int) -> None:
        self._crew, self._index, self.n_rows, self.is_masked = crew, index, n_rows, False
        self._counts, self._is_finished = RowCounts(), False

    def _step(self, method: str, *arguments: Any, **options: Any) -> Callable[[Share], Any]:
        call = methodcaller(method, *arguments, **options)
        return functools.partial(_on_shard, self._index, call)

    def visit(
        self, work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        return list(self._crew.ask(self._step("visit", work, *extras, apart=apart)))

    def turn_to(self, fold: Fold) -> None:
        self._crew.defer(self._step("turn_to", fold))
        self.is_masked = True

    def compute_gradients(self, recipe: Recipe, sample: Sample) -> Spreads:
        return self._crew.ask(self._step("compute_gradients", recipe, sample), _merge_spreads)

    def start_tree(self, planes: Planes, fixed: FixedPoint) -> None:
        self._crew.defer(self._step("start_tree", planes, fixed))
        self._is_finished = False

    def estimate_sides(self, splits: Splits) -> Floats:
        return self._crew.ask(self._step("estimate_sides", splits))

    def sum_nodes(self, splits: Splits, nodes: Ids, histograms: Histograms, slots: Ids) -> None:
        step = methodcaller("sum_nodes", splits, nodes)
        histograms[slots], counts, self._squares = self._crew.ask(step, _add_sums)
        self._counts.record(splits, nodes, counts)

    def sum_squares(self) -> int:
        return int(self._squares)

    def finish_tree(self, ending: Ending, values: Floats, marks: bool) -> None:
        self._crew.defer(self._step("finish_tree", ending, values, marks))
        self._is_finished = True

    def add_trees(self, forest: Forest) -> None:
        self._crew.defer(self._step("add_trees", forest))

    def count_rows(self, nodes: Ids) -> NDArray[np.int64]:
        if self._is_finished:
            return self._crew.ask(self._step("count_rows", nodes))
        return self._counts[nodes]


def _on_shard(index: int, call: Callable[[Any], Any], share: Share) -> Any:
    """Only a validation set can be absent, and that answers nothing but visits."""
    return call(share.shards[index]) if index in share.shards else []


def _merge_spreads(first: Spreads, second: Spreads) -> Spreads:
    return merge_spreads(np.stack([first, second]))


def _add_sums(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return np.add(first[0], second[0], out=first[0]), first[1] + second[1], first[2] + second[2]
