"""Measures each round, and decides when to stop early."""

from __future__ import annotations

from collections.abc import Mapping

from ooboost.growing.shard import Shard
from ooboost.metrics import choose_metrics, higher_is_better, measure
from ooboost.model.ensemble import History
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
        self.history: History = {name: {each: [] for each in self._metrics} for name in watched}
        self._n_rounds = 0
        # Without early stopping, every round is the best so far.
        self.best_round = 0

    def end_round(self) -> None:
        self._n_rounds += 1
        for name, shard in self._watched.items():
            found = measure(self._metrics, self._objective, shard.blocks, self._n_threads)
            for metric, value in found.items():
                self.history[name][metric].append(value)
        if self._patience is None or self._n_rounds == 1 or self._has_improved():
            self.best_round = self._n_rounds

    def _has_improved(self) -> bool:
        metric = self._metrics[-1]
        values = list(self.history.values())[-1][metric]
        latest, best = values[-1], values[self.best_round - 1]
        return latest > best if higher_is_better(metric) else latest < best

    @property
    def has_run_out_of_patience(self) -> bool:
        return self._patience is not None and self._n_rounds - self.best_round >= self._patience

    def describe(self, round_number: int) -> str:
        return ", ".join(
            f"{name} {metric} {values[round_number - 1]:.6g}"
            for name, by_metric in self.history.items()
            for metric, values in by_metric.items()
        )
