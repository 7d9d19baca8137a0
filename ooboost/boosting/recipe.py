"""The settings of a model that chooses its own rounds. scripts/defaults.py measures them."""

from __future__ import annotations

import math
from typing import Any

from ooboost.boosting.booster import Curve
from ooboost.boosting.job import Job

# With fewer rows, a holdout says too little.
LEAST_ROWS = 100
# Trials start in the middle, and go on in whichever direction is better.
DEPTHS, FIRST_DEPTH = (2, 4, 6, 9, 12), 6
# A smaller share of the rows is held out as they grow: (from this many rows, parts, folds).
_HOLDOUTS = ((1_000_000, 10, 1), (30_000, 5, 1), (10_000, 5, 2), (0, 5, 3))
# They bound the model's size, at 64 bytes a node, and the time to score it.
_MOST_NODES, _MOST_ROUNDS = 600_000, 2000
_MOST_ROUNDS_AT_OWN_RATE = 10_000


def count_folds(n_rows: int, care: float) -> tuple[int, int]:
    """The parts to deal the rows into, and how many of them to hold out in turn."""
    _, n_parts, n_folds = next(each for each in _HOLDOUTS if n_rows >= each[0])
    return n_parts, min(n_parts, round(n_folds * care)) if n_parts == 5 else n_folds


def with_recipe(job: Job) -> Job:
    """For trials, which learn fast."""
    rate = 0.1 if job.store.n_rows < 100_000 else 0.2
    job = job.advised(learning_rate=rate, colsample_bynode=0.5, reg_lambda=3.0, subsample=0.8)
    return with_patience(job)


def with_patience(job: Job) -> Job:
    rate = job.params.learning_rate
    most = _MOST_ROUNDS_AT_OWN_RATE if "learning_rate" in job.fixed else _MOST_ROUNDS // 2
    job = job.but(n_estimators=most)
    return job.advised(early_stopping_rounds=min(500, max(15, round(3 / rate))))


def slow_down(job: Job, curve: Curve, more_rows: float, care: float = 1.0) -> dict[str, Any]:
    """The rate and rounds that go as far as the trial did, in smaller steps.

    `more_rows` is the ratio of all rows to the trial's, since more rows bear more rounds.
    """
    n_rounds, rate = curve.best_round * more_rows**0.5, job.params.learning_rate
    if "learning_rate" in job.fixed:
        return {"n_estimators": round(n_rounds), "learning_rate": rate}
    most = min(_MOST_ROUNDS * care, _MOST_NODES / max(1.0, curve.nodes_a_round))
    wanted = care * (4 if job.store.n_rows < 100_000 else 2)
    own_rate = float(f"{rate / max(1.0, min(wanted, most / n_rounds)):.2g}")
    return {"n_estimators": math.ceil(n_rounds * rate / own_rate), "learning_rate": own_rate}
