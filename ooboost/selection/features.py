"""Feature selection: three tests in turn, each on what the one before has left."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.boosting import recipe
from ooboost.boosting.folds import plan_folds
from ooboost.boosting.job import Job, opening_job
from ooboost.boosting.plan import sum_store
from ooboost.boosting.trials import Judge, train_job
from ooboost.display import clipped, table_lines
from ooboost.draws import Purpose, draw_key
from ooboost.model.ensemble import Ensemble
from ooboost.model.importance import by_splits
from ooboost.model.model import Model
from ooboost.params import SELECT_GROUPS
from ooboost.progress import logger
from ooboost.selection.duplicates import find_duplicates
from ooboost.store.shadows import Shadows

_MOST_ELIMINATIONS = 10
_LEAST_SHADOWS, _MOST_SHADOWS = 24, 256
# A column can be related to the target by chance, and every fit on the same rows would find that.
_PARTS = 3


@dataclass(frozen=True, repr=False)
class Selection:
    """What `select_features` has found."""

    # In the table's order.
    kept: list[str]
    # Each with its reason.
    dropped: dict[str, str]
    # Trained on all the rows with the kept features, if there are any.
    model: Model | None

    def to_json(self) -> str:
        return json.dumps({"kept": self.kept, "dropped": self.dropped})

    def __repr__(self) -> str:
        rows = [*([name, "kept"] for name in self.kept), *self.dropped.items()]
        lines = table_lines(["Feature", "Result"], "<", rows, len(rows))
        return "\n".join([f"Kept {len(self.kept):,} of {len(rows):,} features", "", *lines])


def select_features(data: Any, target: Any = None, **options: Any) -> Selection:
    """Drops the features that add nothing. It takes the Selecting parameters, and training's."""
    with opening_job(data, {"target": target, **options}, SELECT_GROUPS, "select_features") as job:
        return _Selector(job).run()


class _Selector:
    def __init__(self, job: Job) -> None:
        self._asked, self._reasons = job, dict[str, str]()
        self._kept = np.arange(len(job.store.schema.features))

    def run(self) -> Selection:
        job, steps = self._asked.but(callbacks=(), tree_method="hist"), self._asked.params.steps
        if job.params.chooses_rounds and {"unused", "shadows"} & set(steps):
            trial = Judge.by_size(job).choose_depth(recipe.with_recipe(job))
            job = trial.job.but(n_estimators=trial.curve.best_round)
        job = job.but(
            early_stopping_rounds=None,
            metrics=job.params.metrics[-1:] * callable(job.params.objective),
        )
        tests = {"unused": self._unused, "duplicates": self._duplicates, "shadows": self._shadows}
        for name, test in tests.items():
            if name in steps and len(self._kept):
                test(job)
                logger.info("Features left after the test for %s: %d", name, len(self._kept))
        names = self._asked.store.feature_names
        model = Model(train_job(self._asked.with_features(self._kept))) if len(self._kept) else None
        dropped = {name: self._reasons[name] for name in names if name in self._reasons}
        return Selection([names[at] for at in self._kept], dropped, model)

    def _drop(self, reasons: dict[int, str]) -> None:
        """By position among the kept features."""
        features = self._asked.store.schema.features
        self._reasons |= {features[self._kept[at]].name: each for at, each in reasons.items()}
        self._kept = np.delete(self._kept, list(reasons))

    def _unused(self, job: Job) -> None:
        for _ in range(_MOST_ELIMINATIONS):
            (model,) = job.with_features(self._kept).booster().run("Eliminating")
            unused = np.flatnonzero(by_splits(model, "splits") == 0).tolist()
            self._drop(dict.fromkeys(unused, "never split on"))
            if not unused or not len(self._kept):
                return

    def _duplicates(self, job: Job) -> None:
        job = job.with_features(self._kept)
        names, found = job.store.feature_names, find_duplicates(job)
        self._drop({at: f"duplicate of {clipped(names[first])}" for at, first in found.items()})

    def _shadows(self, job: Job) -> None:
        """Shuffles end once their majority is known for every feature."""
        store, n_shuffles = job.with_features(self._kept).store, job.params.n_shuffles
        counts = next(sum_store(store, job.resources, [None]))[1]
        shadows = Shadows(store, counts, min(_MOST_SHADOWS, max(_LEAST_SHADOWS, len(self._kept))))
        wins, needed = np.zeros(len(self._asked.store.positions), int), n_shuffles // 2 + 1
        for done in range(1, n_shuffles + 1):
            key = draw_key(job.params.seed, Purpose.SHADOWS, done)
            own = job.with_features(self._kept).but(seed=key >> 1)
            folding = plan_folds(own.store, own.objective, own.params, _PARTS).last(1)
            with shadows.beside(own.store, key, job.resources) as shadowed:
                (model,) = (
                    dataclasses.replace(own, store=shadowed).booster(folding).run(f"Shuffle {done}")
                )
            wins[self._kept] += _beats_shadows(model, len(self._kept))
            own_wins = wins[self._kept]
            lost = np.flatnonzero(own_wins + n_shuffles - done < needed).tolist()
            self._drop(
                {at: f"beat shuffled copies in {own_wins[at]} of {done} fits" for at in lost}
            )
            if (wins[self._kept] >= needed).all():
                return


def _beats_shadows(model: Ensemble, n_real: int) -> NDArray[np.bool_]:
    """By total gain or by one split's, since noise of many values adds up more small gains."""
    totals, forest = by_splits(model, "gain"), model.forest
    largest = np.zeros_like(totals)
    np.maximum.at(largest, forest.nodes["feature"], forest.statistics["gain"])
    return np.any([each[:n_real] > each[n_real:].max() for each in (totals, largest)], axis=0)
