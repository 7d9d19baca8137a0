"""Measures each round, calls the user back, and decides when to stop early."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ooboost.blocks import Block, Floats, Result
from ooboost.checks import Metric
from ooboost.errors import ParameterError
from ooboost.growing.shard import Shard
from ooboost.metrics.catalog import higher_is_better, name_of
from ooboost.metrics.measuring import measure
from ooboost.model.ensemble import History, cut_history
from ooboost.model.model import Model
from ooboost.objectives import Objective
from ooboost.params import ENSEMBLE, Params, settle


@dataclass(slots=True)
class Round:
    """What a callback gets after each round. It may set `learning_rate`, for the rounds to come."""

    # Counted from the model's first, which is 1.
    number: int
    # By data set, and then by metric.
    metrics: dict[str, dict[str, float]]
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


class Watcher:
    """Early stopping follows the last metric on the last set, as it does in XGBoost."""

    def __init__(
        self,
        watched: Mapping[str, Shard],
        metrics: Sequence[Metric],
        objective: Objective,
        intercept: Floats,
        patience: int | None,
        n_threads: int,
    ) -> None:
        self._watched, self._metrics, self._objective = watched, metrics, objective
        self._intercept, self._patience, self._n_threads = intercept, patience, n_threads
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
        for name, metric, value in self._measure(n_rounds):
            if self.history.get(name, {}).get(metric, [])[n_rounds - 1 :] != [value]:
                return False
        while self.n_rounds < n_rounds:
            self._count_round()
        return True

    def end_round(self) -> None:
        self._record(self.n_rounds + 1)
        self._count_round()

    def _measure(self, n_rounds: int) -> Iterator[tuple[str, str, float]]:
        objective = self._objective
        finish = functools.partial(objective.margins, intercept=self._intercept, n_rounds=n_rounds)

        def visit(
            shard: Shard,
            work: Callable[[Iterable[Block]], Result],
            *extras: str,
            apart: bool = False,
        ) -> list[Result]:
            return shard.visit(
                lambda blocks: work(each._replace(margins=finish(each.margins)) for each in blocks),
                *extras,
                apart=apart,
            )

        for name, shard in self._watched.items():
            own = functools.partial(visit, shard)
            found = measure(self._metrics, objective, own, self._n_threads)
            yield from ((name, *each) for each in found.items())

    def _record(self, round_number: int) -> None:
        for name, metric, value in self._measure(round_number):
            values = self.history.setdefault(name, {}).setdefault(metric, [])
            values += [None] * (round_number - len(values))
            values[round_number - 1] = value

    def _count_round(self) -> None:
        self.n_rounds += 1
        if self._patience is None or self.best_round == 0 or self._has_improved():
            self.best_round = self.n_rounds

    def _has_improved(self) -> bool:
        metric = self._metrics[-1]
        values = self.history[list(self._watched)[-1]][name_of(metric)]
        latest, best = values[self.n_rounds - 1], values[self.best_round - 1]
        return bool(latest > best if higher_is_better(metric) else latest < best)

    @property
    def has_run_out_of_patience(self) -> bool:
        return self._patience is not None and self.n_rounds - self.best_round >= self._patience

    def metrics_of(self, round_number: int) -> dict[str, dict[str, float]]:
        names = list(map(name_of, self._metrics))
        return {
            name: {each: self.history[name][each][round_number - 1] for each in names}
            for name in self._watched
        }

    def describe(self, round_number: int) -> str:
        return ", ".join(
            f"{name} {metric} {value:.6g}"
            for name, by_metric in self.metrics_of(round_number).items()
            for metric, value in by_metric.items()
        )
