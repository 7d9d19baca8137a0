"""Cross-validation. The folds are masks over one store, and take turns at each round."""

from __future__ import annotations

import functools
import json
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ooboost.boosting import recipe
from ooboost.boosting.booster import HOLDOUT
from ooboost.boosting.folds import TooFewRowsError, count_parts, plan_folds, unit_of
from ooboost.boosting.job import Job
from ooboost.boosting.opening import opening_job
from ooboost.boosting.trials import Judge, chosen_params
from ooboost.display import spell_out, table_lines
from ooboost.files import PathLike, check_output
from ooboost.model.averaging import average
from ooboost.model.ensemble import Ensemble
from ooboost.model.model import Model
from ooboost.model.results import Results
from ooboost.params import CV_GROUPS
from ooboost.readers import Request
from ooboost.selection.out_of_fold import OutOfFold, open_input

USUAL_FOLDS = 5


class CrossValidation:
    """What `cv` has found. Scores are those of the best round, which all folds share."""

    def __init__(
        self, ensembles: list[Ensemble], split: str, params: dict[str, Any], rows: OutOfFold
    ) -> None:
        self._ensembles, self._rows, first = ensembles, rows, ensembles[0]
        self.split, self.n_rounds, self.stopped_by = split, first.forest.n_rounds, first.stopped_by
        # Those that were chosen, beside the ones that were given.
        self.params = params | {"n_estimators": self.n_rounds}
        # Under "holdout" the mean, and under "fold_1" and so on each fold's.
        self.history = first.history
        self.models = list(map(Model, ensembles))
        folds = [each for name, each in self.history.items() if name != HOLDOUT]
        at, means = self.n_rounds - 1, self.history[HOLDOUT]
        self.scores: dict[str, float] = {metric: values[at] for metric, values in means.items()}
        self.fold_scores = {name: [each[name][at] for each in folds] for name in means}

    @functools.cached_property
    def model(self) -> Model:
        """One model, whose margins are the mean of the folds'."""
        return Model(average(self._ensembles))

    def predict(self, output: str = "response") -> NDArray[Any]:
        """Out-of-fold scores, in the input's order. They are NaN where no fold held a row out."""
        stream = self._rows.stream(self._rows.open_input(False), (), output)
        return Results(self._ensembles[0], output).gather(stream, 0)

    def predict_to(
        self, path: PathLike, keep: str | Sequence[str] = (), output: str = "response"
    ) -> int:
        """Streams the `keep` columns, the fold and the out-of-fold scores to Parquet or CSV."""
        results, table = Results(self._ensembles[0], output), self._rows.open_input(bool(keep))
        keep = results.check_kept(keep, table.source, "fold") if table else []
        stream, target = (
            self._rows.stream(table, keep, output),
            check_output(path, self._rows.files),
        )
        kept = table.source.kept_schema(Request({}, keep)) if table else pa.schema([])
        return results.write(stream, target, str(path), kept.append(pa.field("fold", pa.int8())))

    @property
    def folds(self) -> NDArray[np.int8]:
        """The fold that held out each row, counted from 1, or else 0."""
        stream = self._rows.stream(self._rows.open_input(False), (), "margin")
        return np.concatenate([np.from_dlpack(kept["fold"]) for kept, _ in stream])

    def to_json(self) -> str:
        names = ("split", "n_rounds", "params", "scores", "fold_scores")
        return json.dumps({name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        rows = [
            [
                name,
                *(
                    f"{each:.6g}"
                    for each in (self.scores[name], statistics.pstdev(values), *values)
                ),
            ]
            for name, values in self.fold_scores.items()
        ]
        headings = ["Metric", "Mean", "SD", *(f"Fold {n + 1}" for n in range(len(self.models)))]
        title = f"{len(self.models)} folds ({self.split}), with {spell_out(self.params)}"
        return "\n".join(
            [title, "", *table_lines(headings, ">" * len(headings[1:]), rows, len(rows))]
        )


def cv(data: Any, target: Any = None, **options: Any) -> CrossValidation:
    """Trains and measures a model for each fold. It takes the Folds parameters, and training's."""
    return cross_validate(data, {"target": target, **options})


def cross_validate(
    data: Any, options: dict[str, Any], scores: str | None = None, keep: Sequence[str] = ()
) -> CrossValidation:
    """What `predict_to` is going to be given is checked before any round."""
    with opening_job(data, options, CV_GROUPS, "cv") as asked:
        store, params = asked.store, asked.params
        if scores is not None:
            check_output(scores, [source.path for source in store.sources])
        if keep:
            source = open_input(asked.table, store.path, None, params).source
            for name in keep:
                source.resolve(name)
        n_folds = params.n_folds or USUAL_FOLDS
        n_parts = count_parts(store, asked.objective, params, n_folds)
        folding = plan_folds(store, asked.objective, params, n_parts)
        if folding.n_parts < n_parts:
            raise TooFewRowsError(
                f"{n_folds} folds need {n_parts} distinct {unit_of(folding.split)}s, and there are "
                f"{folding.n_parts}. Lower n_folds."
            )
        job = _with_rounds(asked)
        booster = job.booster(folding)
        ensembles = booster.run("Cross-validating")
        rows = OutOfFold(job, folding.folds, booster.held_out())
        return CrossValidation(ensembles, folding.split, chosen_params(job, asked), rows)


def _with_rounds(job: Job) -> Job:
    """Unless they are given, what `train` would choose, with room to stop on the mean."""
    if not job.params.chooses_rounds or job.store.n_rows < recipe.LEAST_ROWS:
        return job
    judge = Judge.by_size(job.but(n_folds=None))
    final = judge.final_job(judge.choose_depth(recipe.with_recipe(job)))
    patient = recipe.with_patience(
        final.but(early_stopping_rounds=job.params.early_stopping_rounds)
    )
    return patient.but(n_estimators=math.ceil(1.5 * final.params.n_rounds))
