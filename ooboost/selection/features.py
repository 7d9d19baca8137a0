"""Feature selection: three tests in turn, each on what the one before has left."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ooboost.boosting import recipe
from ooboost.boosting.folds import needs_whole_groups, plan_folds
from ooboost.boosting.job import Job
from ooboost.boosting.opening import opening_job
from ooboost.boosting.site import sum_store
from ooboost.boosting.trials import Judge, train_job
from ooboost.display import clipped, table_lines
from ooboost.draws import Purpose, draw_key
from ooboost.model.ensemble import Ensemble
from ooboost.model.importance import by_splits
from ooboost.model.model import Model
from ooboost.params import SELECT_GROUPS
from ooboost.progress import logger
from ooboost.selection.duplicates import find_duplicates
from ooboost.store.bins import Bins
from ooboost.store.shadows import Shadows

_MOST_ELIMINATIONS = 10
# Smaller trees may predict best, and yet miss a feature that only acts with another.
_LEAST_DEPTH = 4
# Noise gains more the more ways there are to split it, so a feature is only compared with the
# shadows of its league. These are the bins from which the second and third begin.
_LEAGUES = (5, 33)
_LEAST_SHADOWS_A_LEAGUE, _MOST_SHADOWS_A_LEAGUE = 20, 100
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
        if job.params.early_stopping_rounds is not None and not job.params.chooses_rounds:
            curve = Judge.by_size(job).try_out(job, "Trying").curve
            job = job.but(n_estimators=curve.best_round, early_stopping_rounds=None)
        self._asked, self._reasons = job, dict[str, str]()
        self._kept = np.arange(len(job.store.schema.features))

    def run(self) -> Selection:
        job, steps = self._asked.but(callbacks=(), tree_method="hist"), self._asked.params.steps
        if job.params.chooses_rounds and {"unused", "shadows"} & set(steps):
            trial = Judge.by_size(job).choose_depth(recipe.with_recipe(job))
            job = trial.job.but(n_estimators=trial.curve.best_round)
            if job.params.max_depth and "max_leaves" not in job.fixed:
                job = job.advised(max_depth=max(_LEAST_DEPTH, job.params.max_depth))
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
        """A third of the fits is enough, as losing a weak feature costs more than keeping noise."""
        store, n_shuffles = job.with_features(self._kept).store, job.params.n_shuffles
        counts = next(sum_store(store, job.site, [None]))[1]
        leagues = np.zeros(len(self._asked.store.positions), int)
        leagues[self._kept] = _find_leagues(store.bins, counts)
        sources = _choose_sources(leagues[self._kept])
        shadows, rivals = Shadows(store, counts, sources.tolist()), leagues[self._kept][sources]
        wins, needed = np.zeros_like(leagues), -(-n_shuffles // 3)
        # No fit is judged on its other rows, and by time the latest would never take part.
        split = "group" if needs_whole_groups(job.objective, job.params) else "random"
        for done in range(1, n_shuffles + 1):
            key = draw_key(job.params.seed, Purpose.SHADOWS, done)
            own = job.with_features(self._kept).but(seed=key >> 1, split=split)
            folding = plan_folds(own.store, own.objective, own.params, _PARTS).only(done)
            with shadows.beside(own.store, key, job.resources) as shadowed:
                (model,) = (
                    dataclasses.replace(own, store=shadowed).booster(folding).run(f"Shuffle {done}")
                )
            wins[self._kept] += _beats_shadows(model, leagues[self._kept], rivals)
            own_wins = wins[self._kept]
            lost = np.flatnonzero(own_wins + n_shuffles - done < needed).tolist()
            self._drop(
                {at: f"beat shuffled copies in {own_wins[at]} of {done} fits" for at in lost}
            )
            if (wins[self._kept] >= needed).all():
                return


def _find_leagues(bins: Bins, counts: NDArray[np.int64]) -> NDArray[np.intp]:
    sizes = np.digitize(np.add.reduceat(counts > 0, bins.starts[:-1], dtype=int), _LEAGUES)
    return sizes + len(_LEAGUES) * bins.is_categorical * (sizes > 0)


def _choose_sources(leagues: NDArray[np.intp]) -> NDArray[np.intp]:
    sources = []
    for members in (np.flatnonzero(leagues == each) for each in np.unique(leagues)):
        count = np.clip(len(members), _LEAST_SHADOWS_A_LEAGUE, _MOST_SHADOWS_A_LEAGUE)
        sources.append(members[np.arange(count) * len(members) // count])
    return np.concatenate(sources)


def _beats_shadows(
    model: Ensemble, leagues: NDArray[np.intp], rivals: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """By total gain. `rivals` has the leagues of the shadows, which come after the features."""
    own, theirs = np.split(by_splits(model, "gain"), [len(leagues)])
    bars = np.zeros(rivals.max() + 1)
    np.maximum.at(bars, rivals, theirs)
    return own > bars[leagues]
