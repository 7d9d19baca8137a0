"""The settings of a model that chooses its own rounds. scripts/defaults.py measures them."""

from __future__ import annotations

import math
from typing import Any

from ooboost.boosting.booster import Curve
from ooboost.boosting.job import Job

# With fewer rows, a holdout says too little.
LEAST_ROWS = 100
# Trials start inside these, and go on in whichever direction is better.
DEPTHS = (2, 4, 6, 9, 12)
_SMALL, _LARGE = 10_000, 1_000_000
# A smaller share of the rows is held out as they grow: (from this many rows, parts, folds).
_HOLDOUTS = ((_LARGE, 10, 1), (_SMALL, 5, 1), (3000, 5, 2), (0, 5, 3))
_MOST_TRIAL_ROUNDS, _MOST_ROUNDS_AT_OWN_RATE = 600, 10_000
# A model takes this many rounds for each of its trial's, which always lowers the loss a little.
_SMALLER_STEPS = 6
# Unless its trial had more. They bound its size, at 64 bytes a node, and the time to score it.
_MOST_NODES, _MOST_ROUNDS = 600_000, 800
# A gain below this share, of both the loss and its fall so far, is not worth more rounds or depth.
_LEAST_GAIN = 0.001


def count_folds(n_rows: int, care: float) -> tuple[int, int]:
    """The parts to deal the rows into, and how many of them to hold out in turn."""
    _, n_parts, n_folds = next(each for each in _HOLDOUTS if n_rows >= each[0])
    return n_parts, min(n_parts, round(n_folds * care)) if n_parts == 5 else n_folds


def with_recipe(job: Job) -> Job:
    """For trials, which learn fast."""
    n_rows, n_features = job.store.n_rows, len(job.store.schema.features)
    job = job.advised(
        learning_rate=0.15 if n_rows < _SMALL else 0.2 if n_rows < _LARGE else 0.3,
        # Among many classes, most hessians are soon tiny.
        reg_lambda=1.0 if job.objective.n_outputs > 1 else 3.0,
        min_child_weight=0.1,
        subsample=0.8 if n_rows < _SMALL else 1.0,
        # With few features, a tree that lacked some could never find their interactions.
        colsample_bytree=0.7 if n_features >= 8 else 1.0,
        colsample_bynode=0.7,
    )
    return with_patience(job)


def with_patience(job: Job) -> Job:
    most = _MOST_ROUNDS_AT_OWN_RATE if "learning_rate" in job.fixed else _MOST_TRIAL_ROUNDS
    patience = min(500, max(15, round(3 / job.params.learning_rate)))
    return job.but(n_estimators=most).advised(early_stopping_rounds=patience)


def first_depth(job: Job) -> int:
    return 6 if job.store.n_rows < _LARGE else 9


def is_brief(job: Job, curve: Curve) -> bool:
    """A trial that soon overfits hints at smaller trees."""
    return curve.best_round * job.params.learning_rate < 12


def is_gain(first: float, before: float, after: float) -> bool:
    """Of a loss that was `first` after one round."""
    return before - after > _LEAST_GAIN * min(abs(before), first - before)


def slow_down(job: Job, curve: Curve, more_rows: float, care: float = 1.0) -> dict[str, Any]:
    """The rate and rounds that go as far as the trial did, in smaller steps.

    `more_rows` is the ratio of all rows to the trial's, since more rows bear more rounds.
    """
    n_rounds, rate = curve.best_round * more_rows**0.5, job.params.learning_rate
    if "learning_rate" in job.fixed:
        return {"n_estimators": round(n_rounds), "learning_rate": rate}
    most = min(_MOST_ROUNDS * care, _MOST_NODES / max(1.0, curve.nodes_a_round))
    wanted = care * _SMALLER_STEPS / (1 if job.store.n_rows < _LARGE else 2)
    own_rate = float(f"{rate / max(1.0, min(wanted, most / n_rounds)):.2g}")
    return {"n_estimators": math.ceil(n_rounds * rate / own_rate), "learning_rate": own_rate}
