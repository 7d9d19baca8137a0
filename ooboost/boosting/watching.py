"""Measures each round, and decides when to stop early."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ooboost.growing.shard import Shard
from ooboost.metrics import choose_metrics, higher_is_better, measure
from ooboost.model.ensemble import History, cut_history
from ooboost.objectives import Objective
from ooboost.params import Params


class Watcher:
    """Early stopping follows the last metric on the last set, as it does in XGBoost."""

    def __init__(
        self, watched: Mapping[str, Shard], objective: Objective, params: Params, n_threads: int
    ) -> None:
        self._watched, self._objective, self._n_threads = watched, objective, n_threads
        self._patience = params.early_stopping_rounds
        self._metrics = choose_metrics(objective, params.metrics)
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
        for name, metric, value in self._measure():
            if self.history.get(name, {}).get(metric, [])[n_rounds - 1 :] != [value]:
                return False
        while self.n_rounds < n_rounds:
            self._count_round()
        return True

    def end_round(self) -> None:
        self._record(self.n_rounds + 1)
        self._count_round()

    def _measure(self) -> Iterator[tuple[str, str, float]]:
        for name, shard in self._watched.items():
            found = measure(self._metrics, self._objective, shard.blocks, self._n_threads)
            yield from ((name, *each) for each in found.items())

    def _record(self, round_number: int) -> None:
        for name, metric, value in self._measure():
            values = self.history.setdefault(name, {}).setdefault(metric, [])
            values += [None] * (round_number - len(values))
            values[round_number - 1] = value

    def _count_round(self) -> None:
        self.n_rounds += 1
        if self._patience is None or self.best_round == 0 or self._has_improved():
            self.best_round = self.n_rounds

    def _has_improved(self) -> bool:
        metric = self._metrics[-1]
        values = self.history[list(self._watched)[-1]][metric]
        latest, best = values[self.n_rounds - 1], values[self.best_round - 1]
        return bool(latest > best if higher_is_better(metric) else latest < best)

    @property
    def has_run_out_of_patience(self) -> bool:
        return self._patience is not None and self.n_rounds - self.best_round >= self._patience

    def describe(self, round_number: int) -> str:
        return ", ".join(
            f"{name} {metric} {self.history[name][metric][round_number - 1]:.6g}"
            for name in self._watched
            for metric in self._metrics
        )
