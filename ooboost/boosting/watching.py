"""Measures each round, calls the user back, and decides when to stop early."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ooboost.blocks import HELD, Block, Floats, Result, Visit
from ooboost.checks import Metric
from ooboost.errors import ParameterError
from ooboost.growing.shard import Shard
from ooboost.metrics.catalog import higher_is_better, name_of
from ooboost.model.ensemble import History, cut_history
from ooboost.model.model import Model
from ooboost.objectives import Objective
from ooboost.params import ENSEMBLE, Params, settle

# By data set, and then by metric.
Measures = dict[str, dict[str, float]]


@dataclass(slots=True)
class Round:
    """What a callback gets after each round. It may set `learning_rate`, for the rounds to come."""

    # Counted from the model's first, which is 1.
    number: int
    metrics: Measures
    learning_rate: float
    # Gives the model so far.
    model: Callable[[], Model]


def call_back(params: Params, state: Round) -> tuple[float, bool]:
    """The next learning rate, and whether a callback has asked to stop."""
    answers = [bool(callback(state)) for callback in params.callbacks]
    rate = settle({"learning_rate": state.learning_rate}, [ENSEMBLE], "train").learning_rate
    if params.booster == "forest" and rate != 1:
        raise ParameterError("booster='forest' takes no learning_rate.")
    return rate, any(answers)


def view_of(
    shard: Shard,
    objective: Objective,
    intercept: Floats,
    n_rounds: int,
    is_held: bool = False,
    positive_weight: float = 1.0,
) -> Visit:
    """The shard's rows, or those that its fold holds out, with the margins that scoring gives."""
    finish = functools.partial(objective.margins, intercept=intercept, n_rounds=n_rounds)

    def shown(block: Block) -> Block:
        if positive_weight != 1:
            factors = np.where(block.labels == 1, positive_weight, 1.0)
            block = block._replace(
                weights=factors * (1 if block.weights is None else block.weights)
            )
        return block._replace(margins=finish(block.margins))

    def visit(
        work: Callable[[Iterable[Block]], Result], *extras: str, apart: bool = False
    ) -> list[Result]:
        asked = (*extras, *[HELD] * is_held)
        return shard.visit(lambda blocks: work(map(shown, blocks)), *asked, apart=apart)

    return visit


class Watcher:
    """Early stopping follows the last metric on the last set, as it does in XGBoost."""

    def __init__(
        self, measure: Callable[[int], Measures], metrics: Sequence[Metric], patience: int | None
    ) -> None:
        """`measure` is told how many rounds the margins have in them."""
        self._measure, self._metrics, self._patience = measure, metrics, patience
        self._names: list[str] = []
        self.history: History = {}
        # Without early stopping, every round is the best so far.
        self.n_rounds = self.best_round = 0

    def carry_on(self, history: History, n_rounds: int) -> None:
        """From a finished model, which new rounds have to beat on these rows."""
        self.history = cut_history(history, n_rounds)
        self.n_rounds = self.best_round = n_rounds
        if self._patience is not None:
            self._record(n_rounds)

    def resume(self, history: History, n_rounds: int) -> bool:
        """From an earlier run of this job. Says whether the rows measure what they did then."""
        self.history = cut_history(history, n_rounds)
        for name, metric, value in self._measured(n_rounds):
            if self.history.get(name, {}).get(metric, [])[n_rounds - 1 :] != [value]:
                return False
        while self.n_rounds < n_rounds:
            self._count_round()
        return True

    def end_round(self) -> None:
        self._record(self.n_rounds + 1)
        self._count_round()

    def _measured(self, n_rounds: int) -> list[tuple[str, str, float]]:
        found = self._measure(n_rounds)
        self._names = list(found)
        return [(name, *each) for name, by_metric in found.items() for each in by_metric.items()]

    def _record(self, round_number: int) -> None:
        for name, metric, value in self._measured(round_number):
            values = self.history.setdefault(name, {}).setdefault(metric, [])
            values += [None] * (round_number - len(values))
            values[round_number - 1] = value

    def _count_round(self) -> None:
        self.n_rounds += 1
        if self._patience is None or self.best_round == 0 or self._has_improved():
            self.best_round = self.n_rounds

    def _has_improved(self) -> bool:
        metric = self._metrics[-1]
        values = self.history[self._names[-1]][name_of(metric)]
        latest, best = values[self.n_rounds - 1], values[self.best_round - 1]
        return bool(latest > best if higher_is_better(metric) else latest < best)

    @property
    def has_run_out_of_patience(self) -> bool:
        return self._patience is not None and self.n_rounds - self.best_round >= self._patience

    def metrics_of(self, round_number: int) -> Measures:
        names = list(map(name_of, self._metrics))
        return {
            name: {each: self.history[name][each][round_number - 1] for each in names}
            for name in self._names
        }

    def describe(self, round_number: int, hidden: Sequence[str]) -> str:
        return ", ".join(
            f"{name} {metric} {value:.6g}"
            for name, by_metric in self.metrics_of(round_number).items()
            for metric, value in by_metric.items()
            if name not in hidden
        )
